/* `glu_backward`: from x [...,2F] and dy [...,F], the gradients of both channels of each pair. */
#ifndef WEFT_GRAPH_OPS_GLU_BACKWARD_H
#define WEFT_GRAPH_OPS_GLU_BACKWARD_H

#include "graph/op.h"

enum { WEFT_GLU_BACKWARD_X, WEFT_GLU_BACKWARD_DY };

/* The formula's operands. With -inf as one channel's mask and 0 as the other's, it gives the
 * other's gradient. Kernels apply it twice with constant masks, and the compiler merges what is
 * common. */
enum {
    WEFT_GLU_GATE,
    WEFT_GLU_UP,
    WEFT_GLU_DY,
    WEFT_GLU_GATE_MASK,
    WEFT_GLU_UP_MASK,
    WEFT_GLU_VALUE_MASK, /* Only `with_value`: lets the gate's own result through. */
    WEFT_GLU_OPERANDS,
};

/* `gate` is the forward formula, over the first two operands. */
weft_attr weft_gate_gradient_formula(weft_graph *graph, const weft_expr *gate, bool with_value);
weft_value weft_graph_glu_backward(weft_graph *graph, weft_value x, weft_value dy,
                                   const weft_expr *gate, weft_pairing pairing);

typedef struct weft_glu_backward {
    int64_t rows, width; /* Of dy. */
    weft_dtype dtype;
    bool interleaved;
    const weft_expr *formula;
} weft_glu_backward;

weft_glu_backward weft_call_glu_backward(const weft_call *call);

#endif
