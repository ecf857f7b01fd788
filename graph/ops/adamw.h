/* `adamw`, as kernels see it. */
#ifndef WEFT_GRAPH_OPS_ADAMW_H
#define WEFT_GRAPH_OPS_ADAMW_H

#include "graph/op.h"

enum { WEFT_ADAMW_STATE, WEFT_ADAMW_GRADIENT, WEFT_ADAMW_SCHEDULE, WEFT_ADAMW_SQUARED_NORM };
enum { WEFT_ADAMW_NEXT, WEFT_ADAMW_WEIGHTS };

/* The state's three rows, each `count` long, are the weights and their two moments. The schedule
 * is the rate, the factors that undo each moment's bias, and a factor for the gradient. */
typedef struct weft_adamw {
    int64_t count;
    double beta1, beta2, eps, weight_decay;
    double clip_norm;         /* Infinite for none. */
    weft_dtype weights_dtype; /* WEFT_DTYPE_NONE unless that output is wanted. */
} weft_adamw;

#define WEFT_CLIP_EPS 1e-6

weft_adamw weft_call_adamw(const weft_call *call);

#endif
