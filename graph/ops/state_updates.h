/* `add_to_state`, with which autodiff adds a gradient to a state. */
#ifndef WEFT_GRAPH_OPS_STATE_UPDATES_H
#define WEFT_GRAPH_OPS_STATE_UPDATES_H

#include "graph/op.h"

/* The next version of the f32 `state`, plus the elements of `x`. If the scalar `keep` is
 * given and is 0, it starts from zeros, whatever it held. */
weft_value weft_graph_add_to_state(weft_graph *graph, weft_value state, weft_value x,
                                   weft_value keep);

#endif
