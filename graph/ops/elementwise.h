/* The elementwise operators that passes make. */
#ifndef WEFT_GRAPH_OPS_ELEMENTWISE_H
#define WEFT_GRAPH_OPS_ELEMENTWISE_H

#include "graph/op.h"

enum { WEFT_CONSTANT_VALUE, WEFT_CONSTANT_DTYPE };

/* `fused_elementwise` applies a formula to its inputs, which broadcast. */
enum { WEFT_FUSED_FORMULA, WEFT_FUSED_DTYPE };
enum { WEFT_MAX_FUSED_INPUTS = 8 };

/* The term `a`, rounded as a float dtype would hold it. */
static inline int weft_expr_round(weft_expr *expr, int a, weft_dtype dtype) {
    if (dtype == WEFT_F32)
        return a;
    return weft_expr_unary(expr, dtype == WEFT_F16 ? WEFT_TERM_ROUND_F16 : WEFT_TERM_ROUND_BF16, a);
}

/* Whether a `constant` makes the value. If so, gives its number as its dtype holds it. */
bool weft_is_constant(const weft_graph *graph, weft_value value, double *number);

/* Whether the node's operands all broadcast against its output, so that it can join a fusion. */
bool weft_is_pointwise(const weft_graph *graph, const weft_node *node);

#endif
