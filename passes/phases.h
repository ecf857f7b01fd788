/* The two phases of a graph with gradients, which a caller may run apart. */
#ifndef WEFT_PASSES_PHASES_H
#define WEFT_PASSES_PHASES_H

#include "graph/graph.h"

bool weft_has_seeds(const weft_graph *graph);

/* Whether the graph has seeds, and no state whose updates would tie the phases together. An amax
 * history belongs to one phase. */
bool weft_has_phases(const weft_graph *graph);

/* Per output: whether it is a gradient. Free the array. */
weft_status weft_find_gradient_outputs(const weft_graph *graph, bool **out);

/* Moves the nodes that only gradients need behind all others, and counts those others. Without
 * phases that is every node. A second call moves nothing. */
weft_status weft_order_phases(weft_graph *graph, size_t *forward_count);

/* Makes node `order[i]` the i-th. Each node that moves is an edit. */
weft_status weft_reorder_nodes(weft_graph *graph, const int32_t *order);

#endif
