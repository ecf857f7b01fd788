/* Finds the nodes that do the same work on other values, as those of equal layers do. */
#ifndef WEFT_GRAPH_ALIKE_H
#define WEFT_GRAPH_ALIKE_H

#include "graph/graph.h"

/* For each node of a bound graph, the first that has the same operator, attributes, types and
 * placements; or else itself. Free the array. */
weft_status weft_graph_find_alike(const weft_graph *graph, size_t **out);

#endif
