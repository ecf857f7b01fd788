/* Symbolic derivatives of scalar formulas. */
#ifndef WEFT_GRAPH_DERIVATIVE_H
#define WEFT_GRAPH_DERIVATIVE_H

#include "graph/expr.h"

/* Appends seed * d(result)/d(variable), all three being terms, and returns that term. Roundings
 * count as the identity. At a tie, min and max pass all to their first argument. */
int weft_expr_derive(weft_expr *expr, int result, int variable, int seed);

#endif
