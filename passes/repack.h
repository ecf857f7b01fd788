/* A second try at a memory plan that has left holes. */
#ifndef WEFT_PASSES_REPACK_H
#define WEFT_PASSES_REPACK_H

#include "graph/graph.h"

/* A value is in use from node `first` to node `last`, both included. */
typedef struct weft_life {
    weft_value value;
    size_t first, last;
    int64_t bytes, offset;
} weft_life;

/* Places the largest values first, each in the lowest hole that lasts its life. While the arena
 * exceeds `goal` bytes, it tries again with the value that did not fit placed first. The graph
 * keeps the smallest plan, its own included. Reorders `lives`. */
weft_status weft_repack(weft_graph *graph, weft_life *lives, size_t count, int64_t goal);

#endif
