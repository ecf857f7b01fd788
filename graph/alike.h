/* Finds the nodes that do the same work on other values, as those of equal layers do. */
#ifndef WEFT_GRAPH_ALIKE_H
#define WEFT_GRAPH_ALIKE_H

#include "graph/graph.h"

/* Appends an attribute's value to a hash key, but not whether it was given. */
void weft_describe_attr(const weft_attr *attr, weft_text *key);

/* For each node of a bound graph, the first that has the same operator, attributes, types and
 * placements; or else itself. Free the array. */
weft_status weft_graph_find_alike(const weft_graph *graph, size_t **out);

#endif
