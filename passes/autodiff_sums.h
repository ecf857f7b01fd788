/* Adds up what the readers of each value give to its gradient. */
#ifndef WEFT_PASSES_AUTODIFF_SUMS_H
#define WEFT_PASSES_AUTODIFF_SUMS_H

#include "graph/graph.h"

/* Starts as zeros. */
typedef struct weft_gradient_sum {
    weft_value total;            /* In f32 from the second part on. */
    WEFT_ARRAY(weft_value) pads; /* The parts from slices, which wait to be joined. */
} weft_gradient_sum;

void weft_gradient_sum_add(weft_graph *graph, weft_gradient_sum *sum, weft_value part);

/* The sum in `dtype`, or WEFT_NO_VALUE if it has no part. */
weft_value weft_gradient_sum_finish(weft_graph *graph, weft_gradient_sum *sum, weft_dtype dtype);

#endif
