/* Weights that ranks share out while at rest. Each visit to a layer gathers them anew, so a whole
 * copy never lives from the forward pass to the backward one. */
#ifndef WEFT_PASSES_RESTING_WEIGHTS_H
#define WEFT_PASSES_RESTING_WEIGHTS_H

#include "graph/graph.h"

/* A zeroed one can be released. */
typedef struct weft_resting_weights {
    weft_graph *graph;
    struct weft_resting *values; /* Of the graph as it was at first. */
    size_t count;
    const char *label; /* Of the latest node. */
    int64_t visit;
} weft_resting_weights;

/* Call it before any node is placed. */
weft_status weft_find_resting_weights(weft_graph *graph, weft_resting_weights *out);
void weft_resting_weights_release(weft_resting_weights *weights);

/* Whether a value is such a weight, or is computed from one alone. Its node then needs no place:
 * every reader gets a copy of it. */
bool weft_is_resting(const weft_resting_weights *weights, weft_value value);

/* The whole of a resting value, for a node with the graph's present label. Others stay as they are.
 * Errors are noted in the graph. */
weft_value weft_gather_resting(weft_resting_weights *weights, weft_value value);

/* Notes that the walk has come to a node with that label. */
void weft_resting_weights_visit(weft_resting_weights *weights, const char *label);

#endif
