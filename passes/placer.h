/* Copies of values in other placements, each made once. */
#ifndef WEFT_PASSES_PLACER_H
#define WEFT_PASSES_PLACER_H

#include "graph/graph.h"

typedef struct weft_placer {
    weft_graph *graph;
    WEFT_ARRAY(weft_value) next; /* Per value: the next in the list of its copies. */
} weft_placer;

/* `value` in that placement. An absent value stays absent. Errors are noted in the graph. */
weft_value weft_place(weft_placer *placer, weft_value value, weft_placement placement);

/* Records that `copy`, which is in no list yet, holds the same as `value`. */
void weft_placer_remember(weft_placer *placer, weft_value value, weft_value copy);

#endif
