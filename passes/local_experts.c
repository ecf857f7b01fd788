/* local-experts: rewrites the expert layers that were not fused so that each rank sorts only its
 * own tokens, or the slots of its own experts. Between a `moe_permute` and its `moe_unpermute` the
 * order of the rows does not show, as long as every node works row by row. Whatever else reads
 * those rows still gets the global ones. On one rank the two orders are the same, and the gain is a
 * gradient that scatters nothing.
 */
#include "graph/gradient.h"
#include "graph/ops/checks.h"
#include "passes/expert_tables.h"
#include "passes/pass.h"

/* Per value of the old graph that holds permuted rows. */
typedef struct permuted {
    weft_value origin; /* The `moe_permute`'s own rows. */
    weft_value local;  /* The same rows in each rank's order. */
} permuted;

typedef struct localizer {
    weft_graph *graph;
    permuted *values;
    const weft_pass_target *target;
} localizer;

static bool works_along_features(const weft_graph *graph, const weft_node *node) {
    if (node->op != &weft_op_slice && node->op != &weft_op_concat)
        return false;
    int64_t axis = node->attrs[weft_op_attr(node->op, "axis")].integer;
    return weft_axis_of(weft_type_of(graph, node->in[0]), axis) == 1;
}

/* Whether each row of the result needs only that row of `lead`, and of inputs permuted like it. */
static bool is_row_wise(const localizer *l, const weft_node *node, int lead) {
    const weft_op *op = node->op;
    int features = op->inputs[lead].feature_axes;
    if (op->shard ? !works_along_features(l->graph, node) : features != 0 && features != 1)
        return false;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        int axes = op->inputs[port].feature_axes;
        bool lacks_rows = axes == WEFT_WHOLE ||
                          weft_type_of(l->graph, node->in[port])->rank - axes < 2 - features;
        weft_value origin = l->values[node->in[port]].origin;
        if (origin ? origin != l->values[node->in[lead]].origin || axes != features : !lacks_rows)
            return false;
    }
    return !node->out[1] && op->outputs[0].feature_axes == features &&
           weft_type_of(l->graph, node->out[0])->rank == 2;
}

static void add_local(localizer *l, const weft_node *old, weft_value origin, weft_node node) {
    node.label = weft_node_label(l->graph, old);
    l->values[old->out[0]] = (permuted){origin, weft_graph_add_node(l->graph, node)};
}

static void localize_permute(localizer *l, const weft_node *permute) {
    weft_expert_tables tables = weft_graph_expert_tables(l->graph, *permute, l->target);
    weft_node node = weft_node_of(&weft_op_moe_spread);
    node.in[WEFT_SPREAD_X] = permute->in[WEFT_PERMUTE_X];
    node.in[WEFT_SPREAD_ROWS] = tables.rows;
    node.in[WEFT_SPREAD_SLOTS] = tables.slots;
    add_local(l, permute, permute->out[WEFT_PERMUTE_Y], node);
}

static void localize_reader(localizer *l, const weft_node *old, int lead) {
    weft_graph *graph = l->graph;
    permuted x = l->values[old->in[lead]];
    weft_node permute = *weft_producer(graph, x.origin), node = *old;
    weft_expert_tables tables = weft_graph_expert_tables(graph, permute, l->target);
    if (old->op == &weft_op_grouped_matmul && lead == WEFT_GROUPED_X &&
        old->in[WEFT_GROUPED_COUNTS] == permute.out[WEFT_PERMUTE_COUNTS] &&
        !l->values[old->in[WEFT_GROUPED_BIAS]].origin) {
        add_local(l, old, x.origin, weft_expert_product(graph, old, x.local, tables));
    } else if (old->op == &weft_op_moe_unpermute && lead == WEFT_COMBINE_X &&
               old->in[WEFT_COMBINE_ROWS] == permute.out[WEFT_PERMUTE_ROWS]) {
        node.op = &weft_op_moe_combine;
        node.label = weft_node_label(graph, old);
        node.in[WEFT_COMBINE_X] = x.local;
        node.in[WEFT_COMBINE_ROWS] = tables.rows;
        weft_graph_replace(graph, old->out[0], weft_graph_add_node(graph, node));
    } else if (is_row_wise(l, old, lead)) {
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            if (l->values[old->in[port]].origin)
                node.in[port] = l->values[old->in[port]].local;
        if (old->op->shard)
            node.attrs[weft_op_attr(node.op, "axis")] = weft_attr_of(-1);
        add_local(l, old, x.origin, node);
    }
}

/* Whether the node is a `moe_permute` that some `moe_unpermute` undoes. */
static bool starts_layer(const weft_graph *graph, const weft_node *permute) {
    for (size_t i = 0; i < graph->nodes.count && weft_is_local_permute(graph, permute); i++) {
        const weft_node *node = &graph->nodes.items[i];
        if (node->op == &weft_op_moe_unpermute &&
            node->in[WEFT_COMBINE_ROWS] == permute->out[WEFT_PERMUTE_ROWS])
            return true;
    }
    return false;
}

static void localize(localizer *l, weft_node node) {
    int lead = 0;
    while (lead < WEFT_MAX_INPUTS && !l->values[node.in[lead]].origin)
        lead++;
    if (starts_layer(l->graph, &node))
        localize_permute(l, &node);
    else if (lead < WEFT_MAX_INPUTS)
        localize_reader(l, &node, lead);
    weft_value y = node.out[0], local = l->values[y].local;
    l->graph->label = weft_node_label(l->graph, &node);
    if (local && l->target->ranks == 1)
        weft_graph_replace(l->graph, y,
                           weft_graph_reshape(l->graph, local, *weft_type_of(l->graph, y)));
}

/* A `moe_permute` that is left only for its tables needs the indices, but no tokens. */
static weft_status drop_idle_permutes(weft_graph *graph, const weft_pass_target *target) {
    int32_t *uses = NULL;
    WEFT_RETURN_IF(weft_graph_tidy(graph));
    WEFT_RETURN_IF(weft_graph_count_uses(graph, &uses));
    for (size_t i = 0, count = graph->nodes.count; i < count; i++) {
        weft_node node = graph->nodes.items[i];
        if (node.op != &weft_op_moe_permute || uses[node.out[WEFT_PERMUTE_Y]])
            continue;
        weft_value rows = node.out[WEFT_PERMUTE_ROWS], counts = node.out[WEFT_PERMUTE_COUNTS];
        weft_expert_tables tables = weft_graph_global_tables(graph, node, target);
        if (rows)
            weft_graph_replace(graph, rows, tables.rows);
        if (counts)
            weft_graph_replace(graph, counts, tables.counts);
    }
    free(uses);
    return WEFT_OK;
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    weft_status status = WEFT_OK;
    localizer l = {.graph = graph, .target = target};
    bool permutes = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
        permutes |= graph->nodes.items[i].op == &weft_op_moe_permute;
    if (!permutes)
        return WEFT_OK;
    WEFT_ALLOC(l.values, graph->values.count);
    for (size_t i = 0, count = graph->nodes.count; i < count && !graph->error; i++)
        localize(&l, graph->nodes.items[i]);
    WEFT_TRY(drop_idle_permutes(graph, target));
done:
    free(l.values);
    return status;
}

const weft_pass weft_pass_local_experts = {.name = "local-experts", .run = run};
