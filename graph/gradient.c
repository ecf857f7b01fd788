#include "graph/gradient.h"

#include "graph/derivative.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/sum.h"

#include <string.h>

const char *weft_gradient_subject(const char *name) {
    size_t length = strlen(WEFT_GRADIENT_PREFIX);
    return strncmp(name, WEFT_GRADIENT_PREFIX, length) == 0 ? name + length : NULL;
}

int weft_formula_read(weft_formula *formula, weft_value value) {
    int operand = 0;
    while (operand < WEFT_MAX_INPUTS - 1 && formula->operands[operand] &&
           formula->operands[operand] != value)
        operand++;
    formula->operands[operand] = value;
    return weft_expr_input(&formula->expr, operand);
}

/* Only what `result` needs, ending with it. Notes an error if that is more than a node holds. */
static weft_formula extract(const weft_formula *whole, int result, int most_operands) {
    bool needed[WEFT_MAX_TERMS] = {0};
    int moved[WEFT_MAX_TERMS] = {0};
    needed[result] = true;
    for (int at = result; at >= 0; at--) {
        const weft_term *term = &whole->expr.terms[at];
        for (int side = 0; needed[at] && side < weft_term_arity(term); side++)
            needed[side ? term->b : term->a] = true;
    }
    weft_formula part = {.graph = whole->graph};
    for (int at = 0; at <= result; at++) {
        const weft_term *term = &whole->expr.terms[at];
        if (needed[at])
            moved[at] = term->kind == WEFT_TERM_INPUT
                            ? weft_formula_read(&part, whole->operands[term->a])
                            : weft_expr_copy_term(&part.expr, term, moved);
    }
    if (whole->expr.overflowed || part.operands[most_operands])
        weft_graph_note(whole->graph, WEFT_FAIL(WEFT_E_UNSUPPORTED, "its formula is too long"));
    return part;
}

weft_value weft_formula_map(const weft_formula *formula, int result, weft_dtype dtype) {
    weft_graph *graph = formula->graph;
    weft_formula part = extract(formula, result, WEFT_MAX_FUSED_INPUTS);
    if (part.expr.count == 1 && weft_type_of(graph, part.operands[0])->dtype == dtype)
        return part.operands[0];
    weft_node node = weft_node_of(&weft_op_fused_elementwise);
    memcpy(node.in, part.operands, sizeof node.in);
    node.attrs[WEFT_FUSED_FORMULA] = weft_graph_keep_formula(graph, &part.expr);
    node.attrs[WEFT_FUSED_DTYPE] = weft_attr_of(dtype);
    return weft_graph_add_node(graph, node);
}

weft_value weft_formula_sum_to(const weft_formula *formula, int result, weft_type shape) {
    weft_formula part = extract(formula, result, WEFT_MAX_SUMMANDS);
    weft_summand summand = {.formula = &part.expr};
    memcpy(summand.operands, part.operands, sizeof summand.operands);
    return weft_graph_sum_to(formula->graph, summand, shape);
}

weft_value weft_graph_convert(weft_graph *graph, weft_value value, weft_dtype dtype) {
    weft_formula formula = {.graph = graph};
    return weft_formula_map(&formula, weft_formula_read(&formula, value), dtype);
}

weft_value weft_graph_reshape(weft_graph *graph, weft_value value, weft_type shape) {
    weft_arg dims = {"shape", WEFT_ARG_INTS, shape.rank, .list = shape.dims};
    return WEFT_APPLY(graph, "reshape", WEFT_IN("x", value), dims);
}

static weft_value operand_gradient(const weft_gradient *gradient, int port) {
    const weft_node *node = &gradient->node;
    weft_formula formula = {.graph = gradient->graph};
    int terms[WEFT_MAX_INPUTS] = {0}, count = 0;
    /* Each port is a variable of its own, even if two hold one value. */
    for (; count < WEFT_MAX_FUSED_INPUTS && node->in[count]; count++) {
        formula.operands[count] = node->in[count];
        terms[count] = weft_expr_input(&formula.expr, count);
    }
    formula.operands[count] = gradient->dy[0];
    int dy = weft_expr_input(&formula.expr, count);
    int y = node->op->formula(node, &formula.expr, terms);
    int dx = weft_expr_derive(&formula.expr, y, terms[port], dy);
    if (formula.expr.terms[dx].kind == WEFT_TERM_CONSTANT)
        return WEFT_NO_VALUE;
    weft_type x = *weft_type_of(gradient->graph, node->in[port]);
    return weft_same_shape(&x, weft_type_of(gradient->graph, node->out[0]))
               ? weft_formula_map(&formula, dx, x.dtype)
               : weft_formula_sum_to(&formula, dx, x);
}

void weft_formula_gradient(weft_gradient *gradient) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (gradient->wanted[port])
            gradient->dx[port] = operand_gradient(gradient, port);
}
