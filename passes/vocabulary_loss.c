/* The cross entropy of logits that are split by class. Placing its nodes all-reduces three f32 per
 * token: the largest logit, the sum of exponentials, and the target's logit. */
#include "graph/gradient.h"
#include "graph/graph.h"
#include "graph/ops/cross_entropy.h"
#include "graph/ops/sum.h"
#include "passes/vocabulary.h"

#include <string.h>

/* A gathered input in the shape of a partial result would pass for the subject of a gradient. */
static weft_value everywhere(weft_graph *graph, weft_value value) {
    return value && !weft_is_state(graph, value)
               ? WEFT_APPLY(graph, "place_like", WEFT_IN("x", value))
               : value;
}

/* `op` with the first inputs and the attributes of a loss. */
static weft_node on_inputs_of(weft_graph *graph, const weft_op *op, const weft_node *loss,
                              int ports) {
    weft_node node = weft_node_of(op);
    memcpy(node.in, loss->in, (size_t)ports * sizeof *node.in);
    node.in[WEFT_LOSS_TARGETS] = everywhere(graph, node.in[WEFT_LOSS_TARGETS]);
    node.in[WEFT_LOSS_MASK] = everywhere(graph, node.in[WEFT_LOSS_MASK]);
    node.attrs[WEFT_LOSS_IGNORE_INDEX] = loss->attrs[WEFT_LOSS_IGNORE_INDEX];
    if (loss->op == &weft_op_linear_cross_entropy)
        node.attrs[WEFT_LINEAR_LOSS_SCALE] = loss->attrs[WEFT_LINEAR_LOSS_SCALE];
    return node;
}

static weft_row_statistics add_statistics(weft_graph *graph, weft_node node) {
    size_t index = graph->nodes.count;
    weft_row_statistics rows = {.top = weft_graph_add_node(graph, node)};
    rows.picked = weft_graph_want(graph, index, WEFT_CLASS_PICKED);
    rows.weight = weft_graph_want(graph, index, WEFT_CLASS_WEIGHT);
    weft_value own_total = weft_graph_want(graph, index, WEFT_CLASS_TOTAL);
    rows.total = WEFT_APPLY(graph, "rescale_total", WEFT_IN("total", own_total),
                            WEFT_IN("own_top", rows.top), WEFT_IN("top", rows.top));
    return rows;
}

static bool scores_alike(const weft_node *a, const weft_node *b) {
    return memcmp(a->in, b->in, WEFT_LOSS_SEED * sizeof *a->in) == 0 &&
           a->attrs[WEFT_LOSS_IGNORE_INDEX].integer == b->attrs[WEFT_LOSS_IGNORE_INDEX].integer;
}

static weft_row_statistics statistics_of(weft_graph *graph, const weft_node *loss,
                                         weft_known_statistics *known) {
    for (size_t i = 0; i < known->count; i++)
        if (scores_alike(&known->items[i].loss, loss))
            return known->items[i];
    weft_row_statistics rows =
        add_statistics(graph, on_inputs_of(graph, &weft_op_class_statistics, loss, WEFT_LOSS_SEED));
    rows.loss = *loss;
    weft_graph_note(graph, WEFT_PUSH(known, rows));
    return rows;
}

static weft_value token_losses(weft_graph *graph, const weft_row_statistics *rows) {
    weft_formula f = {.graph = graph};
    int top = weft_formula_read(&f, rows->top), total = weft_formula_read(&f, rows->total);
    int loss = weft_expr_binary(&f.expr, WEFT_TERM_SUB, top, weft_formula_read(&f, rows->picked));
    loss = weft_expr_binary(&f.expr, WEFT_TERM_ADD, loss,
                            weft_expr_unary(&f.expr, WEFT_TERM_LOG, total));
    loss = weft_expr_binary(&f.expr, WEFT_TERM_MUL, loss, weft_formula_read(&f, rows->weight));
    return weft_formula_map(&f, loss, WEFT_F32);
}

static weft_value sum_of(weft_graph *graph, weft_value terms) {
    return weft_graph_sum_to(graph, (weft_summand){.operands = {terms}}, (weft_type){0});
}

static void replace_loss(weft_graph *graph, const weft_node *node,
                         const weft_row_statistics *rows) {
    int64_t reduction = node->attrs[WEFT_LOSS_REDUCTION].integer;
    weft_value loss = token_losses(graph, rows), weight = rows->weight;
    if (reduction != WEFT_REDUCE_NONE) {
        loss = sum_of(graph, loss);
        weight = sum_of(graph, weight);
    }
    if (reduction == WEFT_REDUCE_MEAN)
        loss = WEFT_APPLY(graph, "ratio", WEFT_IN("a", loss), WEFT_IN("b", weight));
    weft_graph_replace(graph, node->out[WEFT_LOSS_LOSS], loss);
    if (node->out[WEFT_LOSS_WEIGHT])
        weft_graph_replace(graph, node->out[WEFT_LOSS_WEIGHT], weight);
}

static void split_fused(weft_graph *graph, const weft_node *node) {
    const weft_value *gradients = &node->out[WEFT_LINEAR_LOSS_DX];
    bool differentiates =
        gradients[WEFT_CLASS_DX] || gradients[WEFT_CLASS_DW] || gradients[WEFT_CLASS_DBIAS];
    weft_node half =
        on_inputs_of(graph, &weft_op_linear_class_statistics, node, WEFT_LINEAR_LOSS_TOP);
    half.attrs[WEFT_LINEAR_LOSS_ROUNDS] = (weft_attr){differentiates, differentiates};
    size_t index = graph->nodes.count;
    weft_row_statistics rows = add_statistics(graph, half);
    replace_loss(graph, node, &rows);
    if (!differentiates)
        return;

    half.op = &weft_op_linear_class_gradient;
    half.attrs[WEFT_LINEAR_LOSS_WANTS_DX] = weft_attr_of(gradients[WEFT_CLASS_DX] != WEFT_NO_VALUE);
    half.in[WEFT_LINEAR_LOSS_TOP] = rows.top;
    half.in[WEFT_LINEAR_LOSS_TOTAL] = rows.total;
    /* Keeping the logits saves a product, but only one chunk's may exist at a time. */
    const weft_type *x = weft_type_of(graph, node->in[WEFT_LINEAR_LOSS_X]);
    if (weft_rows(x) <= weft_chunk_rows(weft_width(x)))
        half.in[WEFT_LINEAR_LOSS_LOGITS] = weft_graph_want(graph, index, WEFT_CLASS_LOGITS);
    index = graph->nodes.count;
    weft_graph_add_node(graph, half);
    for (int port = WEFT_CLASS_DX; port <= WEFT_CLASS_DBIAS; port++)
        if (gradients[port])
            weft_graph_replace(graph, gradients[port], weft_graph_want(graph, index, port));
}

void weft_split_loss(weft_graph *graph, weft_node node, weft_known_statistics *known) {
    if (node.op == &weft_op_linear_cross_entropy) {
        split_fused(graph, &node);
        return;
    }
    weft_row_statistics rows = statistics_of(graph, &node, known);
    if (node.op == &weft_op_cross_entropy) {
        replace_loss(graph, &node, &rows);
        return;
    }
    weft_value whole = node.out[0];
    node.in[WEFT_LOSS_TOP] = rows.top;
    node.in[WEFT_LOSS_TOTAL] = rows.total;
    weft_graph_replace(graph, whole, weft_graph_add_node(graph, node));
}
