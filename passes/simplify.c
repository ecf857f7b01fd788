/* simplify: drops dead nodes and no-ops, folds constants, and merges equal nodes. */
#include "base/table.h"
#include "graph/alike.h"
#include "graph/ops/elementwise.h"
#include "passes/pass.h"

#include <math.h>

/* The input that the node merely passes on, if any. */
static weft_value passed_through(const weft_graph *graph, const weft_node *node) {
    if (weft_is_state(graph, node->in[0]) || weft_is_state(graph, node->in[1]))
        return WEFT_NO_VALUE; /* The result is a snapshot. */
    if (node->op->is_identity && node->op->is_identity(node, weft_type_of(graph, node->in[0]),
                                                       weft_type_of(graph, node->out[0])))
        return node->in[0];
    double factor = 0;
    for (int port = 0; port < 2 && node->op == &weft_op_mul; port++)
        if (weft_is_constant(graph, node->in[port], &factor) && factor == 1)
            return node->in[1 - port];
    return WEFT_NO_VALUE;
}

/* A new constant for a formula of constants. */
static weft_value folded(weft_graph *graph, const weft_node *node) {
    if (!node->in[0] || !weft_is_pointwise(graph, node))
        return WEFT_NO_VALUE;
    weft_expr expr = {0};
    double operands[WEFT_MAX_INPUTS] = {0};
    int terms[WEFT_MAX_INPUTS] = {0};
    for (int port = 0; port < WEFT_MAX_INPUTS && node->in[port]; port++) {
        if (!weft_is_constant(graph, node->in[port], &operands[port]))
            return WEFT_NO_VALUE;
        terms[port] = weft_expr_input(&expr, port);
    }
    weft_expr_finish(&expr, node->op->formula(node, &expr, terms));
    weft_dtype dtype = weft_type_of(graph, node->out[0])->dtype;
    double value = weft_round_to(dtype, weft_expr_evaluate(&expr, operands));
    if (!isfinite(value))
        return WEFT_NO_VALUE;
    return WEFT_APPLY(graph, "constant", WEFT_FLOAT("value", value),
                      WEFT_TEXT("dtype", weft_dtype_name(dtype)));
}

/* Bytes that are equal exactly when two nodes compute the same. */
static void describe(const weft_node *node, weft_text *key) {
    key->count = 0;
    weft_text_append(key, node->op->name, strlen(node->op->name) + 1);
    weft_text_append(key, (const char *)node->in, sizeof node->in);
    for (int i = 0; i < WEFT_MAX_ATTRS && node->op->attrs[i].name; i++) {
        const weft_attr *attr = &node->attrs[i];
        weft_text_append(key, attr->given && node->op->attrs[i].derived ? "g" : "-", 1);
        weft_describe_attr(attr, key);
    }
}

static weft_status merge_with_twin(weft_graph *graph, size_t index, weft_table *seen,
                                   weft_text *key) {
    weft_node node = graph->nodes.items[index];
    describe(&node, key);
    if (key->failed)
        return weft_out_of_memory();
    int64_t twin = weft_table_get(seen, key->items, key->count);
    if (twin < 0)
        return weft_table_put(seen, key->items, key->count, (int64_t)index);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (node.out[port])
            weft_graph_replace(graph, node.out[port], weft_graph_want(graph, (size_t)twin, port));
    return WEFT_OK;
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass, (void)target;
    weft_status status = WEFT_OK;
    weft_table seen = {0};
    weft_text key = {0};
    /* The count grows as constants are folded, so that those are merged too. */
    for (size_t i = 0; i < graph->nodes.count && !graph->error; i++) {
        weft_node *node = &graph->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            node->in[port] = weft_graph_current(graph, node->in[port]);
        weft_value result = node->out[0], simpler = passed_through(graph, node);
        simpler = simpler ? simpler : folded(graph, node);
        if (simpler)
            weft_graph_replace(graph, result, simpler);
        else
            WEFT_TRY(merge_with_twin(graph, i, &seen, &key));
    }
    WEFT_TRY(weft_graph_tidy(graph));
done:
    weft_table_release(&seen);
    weft_text_release(&key);
    return status;
}

const weft_pass weft_pass_simplify = {.name = "simplify", .run = run};

static weft_status run_with_gradients(const weft_pass *pass, weft_graph *graph,
                                      const weft_pass_target *target) {
    return target->gradients ? run(pass, graph, target) : WEFT_OK;
}

const weft_pass weft_pass_simplify_backward = {.name = "simplify-backward",
                                               .run = run_with_gradients};
