/* What gradient rules are made of. */
#ifndef WEFT_GRAPH_GRADIENT_H
#define WEFT_GRAPH_GRADIENT_H

#include "graph/builder.h"

/* Seeds and gradients are named after their values, behind this. */
#define WEFT_GRADIENT_PREFIX "grad."

/* The name behind the prefix, or null if there is no prefix. */
const char *weft_gradient_subject(const char *name);

/* A formula in the making, over values that broadcast. Start from `{.graph = graph}`. */
typedef struct weft_formula {
    weft_graph *graph;
    weft_expr expr;
    weft_value operands[WEFT_MAX_INPUTS];
} weft_formula;

/* The term that reads `value`. */
int weft_formula_read(weft_formula *formula, weft_value value);

/* These add a node for the term `result`, which reads only the values that it needs. The formula
 * can be used again. The sum is in f32, and undoes broadcasting to the dims of `shape`. */
weft_value weft_formula_map(const weft_formula *formula, int result, weft_dtype dtype);
weft_value weft_formula_sum_to(const weft_formula *formula, int result, weft_type shape);

/* The value in another float dtype, placed as it is. */
weft_value weft_graph_convert(weft_graph *graph, weft_value value, weft_dtype dtype);

weft_value weft_graph_reshape(weft_graph *graph, weft_value value, weft_type shape);

/* The gradient rule of any operator whose formula has operands that broadcast. */
void weft_formula_gradient(weft_gradient *gradient);

#endif
