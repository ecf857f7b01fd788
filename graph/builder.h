/* What the builder's own files, the file reader and passes need beyond the public calls. */
#ifndef WEFT_GRAPH_BUILDER_H
#define WEFT_GRAPH_BUILDER_H

#include "graph/graph.h"

/* Declares an input, parameter or state. `info` has all but the dims. */
weft_value weft_graph_add_source(weft_graph *graph, weft_value_info info, const int64_t *shape);

/* Text that lives as long as the graph. Null, with an error noted, on failure. */
__attribute__((format(printf, 2, 3))) const char *weft_graph_format(weft_graph *graph,
                                                                    const char *format, ...);

void weft_graph_name(weft_graph *graph, weft_value value, const char *name);

/* Refuses one more of `what`, but not from a pass: the limits are for what users give. */
weft_status weft_check_room(const weft_graph *graph, size_t count, size_t limit, const char *what);
weft_status weft_check_value(const weft_graph *graph, int64_t value);

/* With `wildcard`, a dim may be reshape's -1. */
weft_status weft_check_shape(const weft_graph *graph, const int64_t *shape, int64_t rank,
                             bool wildcard);

#endif
