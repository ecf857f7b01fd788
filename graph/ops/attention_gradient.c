/* Where an lse is -inf, the row's other values and its seeds may be NaN, so every formula here ends
 * in a mask. */
#include "graph/ops/attention_gradient.h"

#include "graph/gradient.h"
#include "graph/ops/attention.h"
#include "graph/ops/sum.h"
#include "graph/ops/zeros.h"

#include <string.h>

static int masked(weft_formula *f, int term, weft_value lse) {
    return weft_expr_binary(&f->expr, WEFT_TERM_MASK, term, weft_formula_read(f, lse));
}

static int times(weft_formula *f, int term, weft_value value) {
    return weft_expr_binary(&f->expr, WEFT_TERM_MUL, term, weft_formula_read(f, value));
}

static int difference(weft_formula *f, weft_value a, weft_value b) {
    int first = weft_formula_read(f, a);
    return weft_expr_binary(&f->expr, WEFT_TERM_SUB, first, weft_formula_read(f, b));
}

static weft_value sum_rows(weft_graph *graph, weft_summand summand) {
    int rank = weft_type_of(graph, summand.operands[0])->rank;
    return weft_graph_sum(graph, summand, 1U << (rank - 1));
}

weft_value weft_attention_delta(const weft_gradient *gradient, weft_value lse) {
    weft_value dout = gradient->dy[WEFT_ATTENTION_OUT], dlse = gradient->dy[WEFT_ATTENTION_LSE];
    weft_summand product = {{dout, gradient->node.out[WEFT_ATTENTION_OUT]}};
    weft_formula f = {.graph = gradient->graph};
    int delta =
        dout ? weft_formula_read(&f, sum_rows(f.graph, product)) : weft_expr_constant(&f.expr, 0);
    if (dlse)
        delta = weft_expr_binary(&f.expr, WEFT_TERM_SUB, delta, weft_formula_read(&f, dlse));
    return weft_formula_map(&f, masked(&f, delta, lse), WEFT_F32);
}

/* The formula above reads the terms that it has, and then the lse. */
weft_delta_parts weft_attention_delta_parts(const weft_graph *graph, const weft_node *backward) {
    int32_t formula = weft_info(graph, backward->in[WEFT_BACKWARD_DELTA])->producer;
    const weft_value *read = graph->nodes.items[formula].in;
    const weft_node *first = weft_producer(graph, read[0]);
    weft_delta_parts parts = {0};
    if (first && first->op == &weft_op_sum && first->in[0] == backward->in[WEFT_BACKWARD_DOUT])
        parts.product = *read++;
    if (read[1])
        parts.dlse = *read;
    return parts;
}

static weft_value sink_gradient(weft_graph *graph, weft_value sink, weft_value lse,
                                weft_value delta) {
    weft_formula f = {.graph = graph};
    int weight = weft_expr_unary(&f.expr, WEFT_TERM_EXP, difference(&f, sink, lse));
    int part = weft_expr_scale(&f.expr, times(&f, weight, delta), -1);
    return weft_formula_sum_to(&f, masked(&f, part, lse), *weft_type_of(graph, sink));
}

/* The sink is in the lse already, so the backward node needs no more of it. */
static weft_node backward_node(const weft_node *forward) {
    weft_node node = {.op = &weft_op_attention_backward};
    memcpy(node.in, forward->in, sizeof node.in);
    memcpy(node.attrs, forward->attrs, sizeof node.attrs);
    node.in[WEFT_ATTENTION_SINK] = WEFT_NO_VALUE;
    node.attrs[WEFT_ATTENTION_SOFTMAX] = (weft_attr){.integer = WEFT_VANILLA};
    /* Ranks add up their parts of the shared keys' gradients. */
    if (node.attrs[WEFT_ATTENTION_SHARED_KV].integer)
        node.attrs[WEFT_ATTENTION_F32_KEYS] = weft_attr_of(true);
    return node;
}

void weft_attention_gradient(weft_gradient *gradient) {
    static const int inputs[] = {[WEFT_BACKWARD_DQ] = WEFT_ATTENTION_Q,
                                 [WEFT_BACKWARD_DK] = WEFT_ATTENTION_K,
                                 [WEFT_BACKWARD_DV] = WEFT_ATTENTION_V,
                                 [WEFT_BACKWARD_DBIAS] = WEFT_ATTENTION_BIAS};
    weft_graph *graph = gradient->graph;
    const weft_node *forward = &gradient->node;
    weft_value lse = weft_graph_want(graph, gradient->index, WEFT_ATTENTION_LSE);
    weft_value delta = weft_attention_delta(gradient, lse), dout = gradient->dy[WEFT_ATTENTION_OUT];
    if (gradient->wanted[WEFT_ATTENTION_SINK])
        gradient->dx[WEFT_ATTENTION_SINK] =
            sink_gradient(graph, forward->in[WEFT_ATTENTION_SINK], lse, delta);

    weft_node node = backward_node(forward);
    weft_dtype dtype = weft_type_of(graph, forward->in[WEFT_ATTENTION_Q])->dtype;
    node.in[WEFT_BACKWARD_DOUT] = dout ? weft_graph_convert(graph, dout, dtype)
                                       : weft_graph_zeros(graph, forward->out[0], dtype);
    node.in[WEFT_BACKWARD_LSE] = lse;
    node.in[WEFT_BACKWARD_DELTA] = delta;
    size_t index = graph->nodes.count;
    weft_graph_add_node(graph, node);
    for (int port = 0; port < (int)WEFT_COUNT(inputs); port++)
        if (gradient->wanted[inputs[port]])
            gradient->dx[inputs[port]] = weft_graph_want(graph, index, port);
}

/* exp(own - lse), without the merged lse. */
static int part_weight(weft_formula *f, weft_value own, weft_value other) {
    return weft_expr_unary(&f->expr, WEFT_TERM_SIGMOID, difference(f, own, other));
}

static weft_value as_column(weft_graph *graph, weft_value lse) {
    weft_type shape = *weft_type_of(graph, lse);
    shape.dims[shape.rank++] = 1;
    return weft_graph_reshape(graph, lse, shape);
}

static weft_value part_out_gradient(weft_graph *graph, weft_value dout, weft_value own,
                                    weft_value other) {
    weft_formula f = {.graph = graph};
    own = as_column(graph, own);
    int part = times(&f, part_weight(&f, own, as_column(graph, other)), dout);
    return weft_formula_map(&f, masked(&f, part, own), weft_type_of(graph, dout)->dtype);
}

/* dout . (out_a - out_b). The rounded `out` would lose more in out_a - out = w_b (out_a - out_b).
 */
static weft_value lead_of_a(const weft_gradient *gradient) {
    const weft_value *in = gradient->node.in;
    weft_expr expr = {0};
    int dout = weft_expr_input(&expr, 0), a = weft_expr_input(&expr, 1);
    int lead = weft_expr_binary(&expr, WEFT_TERM_SUB, a, weft_expr_input(&expr, 2));
    weft_expr_binary(&expr, WEFT_TERM_MUL, dout, lead);
    return sum_rows(gradient->graph, (weft_summand){{gradient->dy[WEFT_ATTENTION_OUT],
                                                     in[WEFT_MERGE_OUT_A], in[WEFT_MERGE_OUT_B]},
                                                    &expr});
}

static weft_value part_lse_gradient(const weft_gradient *gradient, weft_value lead, double sign,
                                    weft_value own, weft_value other) {
    weft_formula f = {.graph = gradient->graph};
    weft_value dlse = gradient->dy[WEFT_ATTENTION_LSE];
    int total = dlse ? weft_formula_read(&f, dlse) : weft_expr_constant(&f.expr, 0);
    if (lead) {
        int pull = weft_expr_scale(&f.expr, times(&f, part_weight(&f, other, own), lead), sign);
        total = weft_expr_binary(&f.expr, WEFT_TERM_ADD, total, masked(&f, pull, other));
    }
    total = weft_expr_binary(&f.expr, WEFT_TERM_MUL, total, part_weight(&f, own, other));
    return weft_formula_map(&f, masked(&f, total, own), WEFT_F32);
}

/* What is not wanted is dead, and the pass drops it. */
void weft_merge_gradient(weft_gradient *gradient) {
    weft_value a = gradient->node.in[WEFT_MERGE_LSE_A], b = gradient->node.in[WEFT_MERGE_LSE_B];
    weft_value dout = gradient->dy[WEFT_ATTENTION_OUT], lead = WEFT_NO_VALUE;
    if (dout) {
        gradient->dx[WEFT_MERGE_OUT_A] = part_out_gradient(gradient->graph, dout, a, b);
        gradient->dx[WEFT_MERGE_OUT_B] = part_out_gradient(gradient->graph, dout, b, a);
        lead = lead_of_a(gradient);
    }
    gradient->dx[WEFT_MERGE_LSE_A] = part_lse_gradient(gradient, lead, 1, a, b);
    gradient->dx[WEFT_MERGE_LSE_B] = part_lse_gradient(gradient, lead, -1, b, a);
}
