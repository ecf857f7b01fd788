/* fuse-moe: turns permute, product, gate, product and unpermute into a sort and two products. The
 * first reads tokens through the sort's tables and applies the gate; the second weighs its rows and
 * adds them up by token. A layer whose rows anything else reads is left alone. */
#include "passes/expert_tables.h"
#include "passes/pass.h"

/* Copies, which stay valid while the graph grows. */
typedef struct layer {
    weft_node permute, up, gate, down, unpermute;
} layer;

/* Copies the node that makes the first input of `reader`, if it is an `op` that no other reads. */
static bool take_producer(const weft_graph *graph, const int32_t *uses, const weft_node *reader,
                          const weft_op *op, weft_node *out) {
    const weft_node *node = weft_producer(graph, reader->in[0]);
    if (!node || node->op != op || uses[reader->in[0]] != 1)
        return false;
    *out = *node;
    return true;
}

static bool match(const weft_graph *graph, const int32_t *uses, const weft_node *last, layer *l) {
    if (last->op != &weft_op_moe_unpermute ||
        !take_producer(graph, uses, last, &weft_op_grouped_matmul, &l->down) ||
        !take_producer(graph, uses, &l->down, &weft_op_glu, &l->gate) ||
        !take_producer(graph, uses, &l->gate, &weft_op_grouped_matmul, &l->up) ||
        !take_producer(graph, uses, &l->up, &weft_op_moe_permute, &l->permute))
        return false;
    l->unpermute = *last;
    weft_value counts = l->permute.out[WEFT_PERMUTE_COUNTS];
    return weft_is_local_permute(graph, &l->permute) && l->up.in[WEFT_GROUPED_COUNTS] == counts &&
           l->down.in[WEFT_GROUPED_COUNTS] == counts &&
           last->in[WEFT_COMBINE_ROWS] == l->permute.out[WEFT_PERMUTE_ROWS];
}

static void rewrite(weft_graph *graph, const layer *l, const weft_pass_target *target) {
    weft_expert_tables tables = weft_graph_expert_tables(graph, l->permute, target);
    weft_expr gate = {0};
    int pair[2] = {weft_expr_input(&gate, WEFT_EPILOGUE_PRODUCT)};
    pair[1] = weft_expr_input(&gate, WEFT_EPILOGUE_UP);
    weft_expr_finish(&gate, l->gate.op->formula(&l->gate, &gate, pair));

    weft_node up = weft_expert_product(graph, &l->up, l->permute.in[WEFT_PERMUTE_X], tables);
    up.attrs[WEFT_GROUPED_GATHERS] = weft_attr_of(true);
    up.attrs[WEFT_GROUPED_PAIRING] = weft_attr_of(l->gate.op->pairing(&l->gate));
    up.attrs[WEFT_GROUPED_EPILOGUE] = weft_graph_keep_formula(graph, &gate);
    weft_value hidden = weft_graph_add_node(graph, up);

    weft_node down = weft_expert_product(graph, &l->down, hidden, tables);
    down.in[WEFT_GROUPED_WEIGHTS] = l->unpermute.in[WEFT_COMBINE_WEIGHTS];
    down.attrs[WEFT_GROUPED_COMBINES] = weft_attr_of(true);
    weft_graph_replace(graph, l->unpermute.out[0], weft_graph_add_node(graph, down));
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    int32_t *uses = NULL;
    WEFT_RETURN_IF(weft_graph_count_uses(graph, &uses));
    layer found;
    for (size_t i = 0, count = graph->nodes.count; i < count; i++)
        if (match(graph, uses, &graph->nodes.items[i], &found))
            rewrite(graph, &found, target);
    free(uses);
    return WEFT_OK;
}

const weft_pass weft_pass_fuse_moe = {.name = "fuse-moe", .run = run};
