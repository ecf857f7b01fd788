#include "graph/ops/sparse_rules.h"

#include "graph/gradient.h"
#include "graph/ops/attention_gradient.h"
#include "graph/ops/zeros.h"

#include <string.h>

/* The backward node gives both in one tensor. */
static void split_sink_gradients(weft_gradient *gradient, weft_value both) {
    weft_graph *graph = gradient->graph;
    int64_t seam = weft_width(weft_type_of(graph, gradient->node.in[WEFT_SPARSE_SINK_K]));
    gradient->dx[WEFT_SPARSE_SINK_K] =
        WEFT_APPLY(graph, "slice", WEFT_IN("x", both), WEFT_INT("end", seam));
    gradient->dx[WEFT_SPARSE_SINK_V] =
        WEFT_APPLY(graph, "slice", WEFT_IN("x", both), WEFT_INT("start", seam));
}

void weft_sparse_gradient(weft_gradient *gradient) {
    weft_graph *graph = gradient->graph;
    const weft_node *forward = &gradient->node;
    if (forward->in[WEFT_SPARSE_TABLE]) {
        weft_graph_note(graph, weft_node_wrap(WEFT_FAIL(WEFT_E_UNSUPPORTED,
                                                        "no gradient flows through a paged cache"),
                                              graph, forward));
        return;
    }
    weft_node node = {.op = &weft_op_sparse_attention_backward};
    memcpy(node.in, forward->in, sizeof node.in);
    memcpy(node.attrs, forward->attrs, sizeof node.attrs);
    weft_dtype dtype = weft_type_of(graph, forward->in[WEFT_SPARSE_Q])->dtype;
    weft_value lse = weft_graph_want(graph, gradient->index, WEFT_SPARSE_LSE);
    weft_value dout = gradient->dy[WEFT_SPARSE_OUT];
    node.in[WEFT_SPARSE_IN_LSE] = lse;
    node.in[WEFT_SPARSE_DELTA] = weft_attention_delta(gradient, lse);
    node.in[WEFT_SPARSE_DOUT] = dout ? dout : weft_graph_zeros(graph, forward->out[0], dtype);
    if (gradient->dy[WEFT_SPARSE_SLOTS_LSE]) {
        node.in[WEFT_SPARSE_IN_SLOTS_LSE] = forward->out[WEFT_SPARSE_SLOTS_LSE];
        node.in[WEFT_SPARSE_DSLOTS_LSE] = gradient->dy[WEFT_SPARSE_SLOTS_LSE];
    }
    size_t index = graph->nodes.count;
    gradient->dx[WEFT_SPARSE_Q] = weft_graph_add_node(graph, node);
    if (gradient->wanted[WEFT_SPARSE_K])
        gradient->dx[WEFT_SPARSE_K] = weft_graph_want(graph, index, WEFT_SPARSE_DK);
    if (gradient->wanted[WEFT_SPARSE_V])
        gradient->dx[WEFT_SPARSE_V] = weft_graph_want(graph, index, WEFT_SPARSE_DV);
    if (gradient->wanted[WEFT_SPARSE_SINK_K] || gradient->wanted[WEFT_SPARSE_SINK_V])
        split_sink_gradients(gradient, weft_graph_want(graph, index, WEFT_SPARSE_DSINKS));
}

void weft_kl_gradient(weft_gradient *gradient) {
    weft_value unit = weft_graph_want(gradient->graph, gradient->index, WEFT_KL_DSCORES);
    gradient->dx[WEFT_KL_SCORES] = WEFT_APPLY(gradient->graph, "mul", WEFT_IN("a", unit),
                                              WEFT_IN("b", gradient->dy[WEFT_KL_LOSS]));
}
