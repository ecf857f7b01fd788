/* The gradient rule of the grouped products. Nothing as wide as a token is stored for each row. */
#include "graph/gradient.h"
#include "graph/ops/glu_backward.h"
#include "graph/ops/moe_node.h"
#include "graph/ops/zeros.h"

enum { X = WEFT_GROUPED_X, W = WEFT_GROUPED_W, BIAS = WEFT_GROUPED_BIAS };
enum { SLOTS = WEFT_GROUPED_SLOTS, WEIGHTS = WEFT_GROUPED_WEIGHTS };

static bool has_flag(const weft_node *node, int attr) {
    return node->op == &weft_op_expert_matmul && node->attrs[attr].integer;
}

/* A node of `op` over the same groups as `product`. */
static weft_node over_groups(const weft_op *op, const weft_node *product, weft_value x) {
    weft_node node = weft_node_of(op);
    node.in[X] = x;
    node.in[WEFT_GROUPED_COUNTS] = product->in[WEFT_GROUPED_COUNTS];
    node.in[SLOTS] = product->in[SLOTS];
    node.in[WEFT_GROUPED_SLOT_ROWS] = product->in[WEFT_GROUPED_SLOT_ROWS];
    return node;
}

/* Multiplies sorted rows by their routing weights. */
static weft_node weighing(const weft_node *product, weft_value rows) {
    weft_node node = weft_node_of(&weft_op_moe_spread);
    node.in[WEFT_SPREAD_X] = rows;
    node.in[WEFT_SPREAD_ROWS] = product->in[WEFT_GROUPED_SLOT_ROWS];
    node.in[WEFT_SPREAD_SLOTS] = product->in[SLOTS];
    node.in[WEFT_SPREAD_WEIGHTS] = product->in[WEIGHTS];
    node.attrs[WEFT_SPREAD_BY_ROW] = weft_attr_of(true);
    return node;
}

/* From [heads, rows, columns] to the stored matrix, with zeros in the rows that were not used. */
static weft_value among_head_rows(const weft_gradient *g, weft_value dw) {
    weft_graph *graph = g->graph;
    weft_type w = *weft_type_of(graph, g->node.in[W]), used = *weft_type_of(graph, dw);
    int64_t before = g->node.attrs[WEFT_HEAD_FIRST_ROW].integer;
    int64_t after = w.dims[0] / weft_max(used.dims[0], 1) - before - used.dims[1];
    if (before)
        dw =
            WEFT_APPLY(graph, "concat", WEFT_IN("a", weft_graph_zeros_beside(graph, dw, 1, before)),
                       WEFT_IN("b", dw), WEFT_INT("axis", 1));
    if (after)
        dw = WEFT_APPLY(graph, "concat", WEFT_IN("a", dw),
                        WEFT_IN("b", weft_graph_zeros_beside(graph, dw, 1, after)),
                        WEFT_INT("axis", 1));
    return weft_graph_reshape(graph, dw, w);
}

static weft_value weight_gradient(const weft_gradient *g, weft_value dy) {
    const weft_node *product = &g->node;
    weft_value x = product->in[X];
    if (product->in[WEIGHTS])
        x = weft_graph_add_node(g->graph, weighing(product, x));
    bool transposed = product->attrs[WEFT_GROUPED_LAYOUT].integer;
    weft_node node = over_groups(&weft_op_grouped_weight_gradient, product, transposed ? x : dy);
    node.in[W] = transposed ? dy : x;
    bool x_by_token = has_flag(product, WEFT_GROUPED_GATHERS);
    bool dy_by_token = has_flag(product, WEFT_GROUPED_COMBINES);
    node.attrs[WEFT_GROUPED_GATHERS] = weft_attr_of(transposed ? x_by_token : dy_by_token);
    node.attrs[WEFT_GROUPED_GATHERS_RIGHT] = weft_attr_of(transposed ? dy_by_token : x_by_token);
    weft_value dw = weft_graph_add_node(g->graph, node);
    return product->op == &weft_op_head_linear ? among_head_rows(g, dw) : dw;
}

static weft_value bias_gradient(const weft_gradient *g, weft_value dy) {
    weft_node node = over_groups(&weft_op_grouped_bias_gradient, &g->node, dy);
    node.in[WEIGHTS] = g->node.in[WEIGHTS];
    node.attrs[WEFT_GROUPED_GATHERS] = weft_attr_of(has_flag(&g->node, WEFT_GROUPED_COMBINES));
    return weft_graph_add_node(g->graph, node);
}

/* dy through the transposed matrices, without the routing weights. */
static weft_value reversed(const weft_gradient *g, weft_value dy) {
    const weft_node *product = &g->node;
    weft_node node = over_groups(product->op, product, dy);
    node.in[W] = product->in[W];
    node.attrs[WEFT_GROUPED_LAYOUT] = weft_attr_of(!product->attrs[WEFT_GROUPED_LAYOUT].integer);
    if (product->op == &weft_op_head_linear) {
        node.attrs[WEFT_HEAD_FIRST_ROW] = product->attrs[WEFT_HEAD_FIRST_ROW];
        node.attrs[WEFT_HEAD_ROWS] = product->attrs[WEFT_HEAD_ROWS];
    } else if (product->op == &weft_op_expert_matmul) {
        node.attrs[WEFT_GROUPED_GATHERS] = product->attrs[WEFT_GROUPED_COMBINES];
        node.attrs[WEFT_GROUPED_COMBINES] = product->attrs[WEFT_GROUPED_GATHERS];
    }
    return weft_graph_add_node(g->graph, node);
}

/* A weight's gradient is dy . (W x + bias) = (W^T dy) . x + dy . bias, so the forward pass need not
 * keep its products. */
static void weigh_input_gradient(weft_gradient *g, weft_value dy) {
    const weft_node *product = &g->node, *sort = weft_producer(g->graph, product->in[SLOTS]);
    weft_node node = weighing(product, g->dx[X]);
    if (g->wanted[WEIGHTS])
        node.in[WEFT_SPREAD_PARTNER] = product->in[X];
    if (g->wanted[WEIGHTS] && product->in[BIAS]) {
        node.in[WEFT_SPREAD_DY] = dy;
        node.in[WEFT_SPREAD_BIAS] = product->in[BIAS];
        node.in[WEFT_SPREAD_INDICES] = sort->in[0];
    }
    size_t index = g->graph->nodes.count;
    g->dx[X] = weft_graph_add_node(g->graph, node);
    if (g->wanted[WEIGHTS])
        g->dx[WEIGHTS] = weft_graph_want(g->graph, index, WEFT_SPREAD_DOTS);
}

/* The gradient of the products ahead of the gate. In a fused layer dy has just been weighed, and
 * one pass over the rows can take both steps. */
static weft_value through_gate(const weft_gradient *g, weft_value dy) {
    weft_graph *graph = g->graph;
    weft_value products = weft_graph_want(graph, g->index, WEFT_GROUPED_PRODUCTS);
    const weft_expr *gate = g->node.attrs[WEFT_GROUPED_EPILOGUE].expr;
    weft_attr pairing = g->node.attrs[WEFT_GROUPED_PAIRING];
    const weft_node *maker = weft_producer(graph, dy);
    if (!maker || maker->op != &weft_op_moe_spread || !maker->attrs[WEFT_SPREAD_BY_ROW].integer)
        return weft_graph_glu_backward(graph, products, dy, gate, (weft_pairing)pairing.integer);
    weft_node node = *maker;
    node.in[WEFT_SPREAD_PARTNER] = products;
    node.attrs[WEFT_SPREAD_PAIRING] = pairing;
    node.attrs[WEFT_SPREAD_FORMULA] = weft_gate_gradient_formula(graph, gate, true);
    size_t index = graph->nodes.count;
    dy = weft_graph_add_node(graph, node);
    if (node.out[WEFT_SPREAD_DOTS])
        weft_graph_replace(graph, node.out[WEFT_SPREAD_DOTS],
                           weft_graph_want(graph, index, WEFT_SPREAD_DOTS));
    return dy;
}

void weft_grouped_gradient(weft_gradient *g) {
    const weft_node *product = &g->node;
    weft_value dy = g->dy[WEFT_GROUPED_Y];
    if (has_flag(product, WEFT_GROUPED_PAIRING))
        dy = through_gate(g, dy);
    if (g->wanted[W])
        g->dx[W] = weight_gradient(g, dy);
    if (g->wanted[BIAS])
        g->dx[BIAS] = bias_gradient(g, dy);
    if (!g->wanted[X] && !g->wanted[WEIGHTS])
        return;
    g->dx[X] = reversed(g, dy);
    if (product->in[WEIGHTS])
        weigh_input_gradient(g, dy);
}
