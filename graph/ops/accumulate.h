#ifndef WEFT_GRAPH_OPS_ACCUMULATE_H
#define WEFT_GRAPH_OPS_ACCUMULATE_H

#include "graph/op.h"

/* total + part in `dtype`, or the larger if they are partial maxima. Either may be absent. */
weft_value weft_graph_accumulate(weft_graph *graph, weft_value total, weft_value part,
                                 weft_dtype dtype);

#endif
