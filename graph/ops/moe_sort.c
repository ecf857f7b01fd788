/* `moe_sort`, which orders slots by expert; `moe_permute`, which also copies their tokens; and the
 * rules for ports that go with a table of slots. */
#include "graph/ops/checks.h"
#include "graph/ops/moe_node.h"
#include "graph/ops/moe_sharing.h"
#include "graph/sharding.h"

/* Kernels keep a counter for each expert, and index them in 32 bits. */
enum { MOST_EXPERTS = 1 << 20 };

weft_status weft_check_slots(const weft_node *node, const weft_type *in, int port) {
    const char *name = node->op->inputs[port].name;
    WEFT_EXPECT(in[port].dtype == WEFT_I32 && in[port].rank >= 1, WEFT_E_SHAPE,
                "input \"%s\" is %s, but must be i32 with at least 1 axis", name,
                weft_name_type(&in[port]).text);
    WEFT_EXPECT(weft_elements(&in[port]) <= INT32_MAX, WEFT_E_RANGE,
                "input \"%s\" is %s, which has more slots than i32 can number", name,
                weft_name_type(&in[port]).text);
    return WEFT_OK;
}

weft_status weft_type_by_table(const weft_type *table, bool by_token, weft_dtype dtype,
                               int64_t width, weft_type *out) {
    *out = weft_leading(table, table->rank - by_token, dtype);
    WEFT_EXPECT(out->rank < WEFT_MAX_RANK, WEFT_E_SHAPE, "%s has too many axes",
                weft_name_type(table).text);
    out->dims[out->rank++] = width;
    return WEFT_OK;
}

weft_status weft_check_by_table(const weft_node *node, const weft_type *in, int port,
                                const weft_type *table, bool by_token, weft_dtype dtype) {
    weft_type due;
    WEFT_RETURN_IF(weft_type_by_table(table, by_token, dtype, weft_width(&in[port]), &due));
    return weft_check_type(node, in, port, due);
}

bool weft_shard_by_table(weft_sharding *sharding, int table) {
    const weft_op *op = sharding->node->op;
    weft_placement tokens = sharding->in[table].placement;
    if (tokens.spread != WEFT_SPLIT || tokens.axis == sharding->in[table].rank - 1)
        return false;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (op->inputs[port].feature_axes != WEFT_WHOLE)
            sharding->want[port] = tokens;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        sharding->result[port] = op->outputs[port].feature_axes == WEFT_WHOLE
                                     ? (weft_placement){.spread = WEFT_PARTIAL_SUM}
                                     : tokens;
    return true;
}

static int indices_port(const weft_node *node) {
    return node->op == &weft_op_moe_permute ? WEFT_PERMUTE_INDICES : 0;
}

static weft_status infer_sort(const weft_node *node, const weft_type *in, weft_type *out) {
    int64_t experts = node->attrs[WEFT_SORT_EXPERTS].integer;
    WEFT_RETURN_IF(weft_check_slots(node, in, indices_port(node)));
    WEFT_EXPECT(experts >= 0 && experts <= MOST_EXPERTS, WEFT_E_RANGE,
                "attribute \"experts\" is %lld, but must be from 0 to %d", (long long)experts,
                MOST_EXPERTS);
    out[WEFT_SORT_SLOTS] = out[WEFT_SORT_ROWS] = in[indices_port(node)];
    out[WEFT_SORT_COUNTS] = weft_vector(WEFT_I32, experts);
    int64_t ranks = node->attrs[WEFT_SORT_RANKS].integer;
    if (ranks)
        out[WEFT_SORT_SLOTS].dims[in[0].rank - 1] = ranks * node->attrs[WEFT_SORT_PER_RANK].integer;
    return WEFT_OK;
}

static weft_status infer_permute(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *x = &in[WEFT_PERMUTE_X], *indices = &in[WEFT_PERMUTE_INDICES];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_PERMUTE_X, 1, WEFT_MAX_RANK));
    WEFT_RETURN_IF(infer_sort(node, in, out));
    out[WEFT_PERMUTE_Y] =
        (weft_type){.dtype = x->dtype, .rank = 2, .dims = {weft_elements(indices), weft_width(x)}};
    return weft_check_by_table(node, in, WEFT_PERMUTE_INDICES, x, true, WEFT_I32);
}

static void shard_sort(weft_sharding *sharding) {
    const weft_attr *attrs = sharding->node->attrs;
    if (weft_keeps_to_own_experts(sharding->node)) {
        sharding->result[WEFT_SORT_SLOTS] =
            (weft_placement){WEFT_SPLIT, sharding->in[0].rank - 1, WEFT_CONTIGUOUS};
        sharding->result[WEFT_SORT_COUNTS] = weft_by_expert();
        sharding->result[WEFT_SORT_ROWS].spread = WEFT_PARTIAL_MAX;
    } else if (!attrs[WEFT_SORT_GLOBAL].integer && !attrs[WEFT_SORT_RANKS].integer) {
        weft_shard_tokens(sharding);
    }
}

/* Whether an output is by token, slot or expert although the node reads sorted rows. */
static bool undoes_sort(const weft_node *node, int port) {
    const weft_op *op = node->op;
    return op == &weft_op_moe_combine || op->outputs[port].feature_axes == WEFT_WHOLE ||
           (op == &weft_op_expert_matmul && node->attrs[WEFT_GROUPED_COMBINES].integer) ||
           (op == &weft_op_moe_spread && port == WEFT_SPREAD_DOTS);
}

weft_status weft_find_sorted_values(const weft_graph *graph, bool **out) {
    bool *sorted = *out = weft_zeroed(graph->values.count, sizeof *sorted);
    if (!sorted)
        return weft_out_of_memory();
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        bool in_order = node->op == &weft_op_moe_sort && !node->attrs[WEFT_SORT_GLOBAL].integer;
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            in_order |= sorted[node->in[port]];
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            sorted[node->out[port]] = node->out[port] && in_order && !undoes_sort(node, port);
    }
    return WEFT_OK;
}

weft_sort weft_call_sort(const weft_call *call) {
    int port = indices_port(call->node);
    bool permutes = call->node->op == &weft_op_moe_permute;
    weft_type counts = weft_vector(WEFT_I32, call->node->attrs[WEFT_SORT_EXPERTS].integer);
    counts.placement = call->node->target;
    weft_held_experts held = weft_call_held_experts(call, &counts);
    return (weft_sort){.slots = weft_elements(&call->in[port]),
                       .rows =
                           weft_elements(permutes ? &call->in[port] : &call->out[WEFT_SORT_SLOTS]),
                       .experts = held.count,
                       .first_expert = held.first,
                       .all_experts = held.total,
                       .indices_port = port,
                       .permutes = permutes};
}

weft_sort_tables weft_call_sort_tables(const weft_call *call) {
    weft_sort job = weft_call_sort(call);
    int64_t bytes = job.slots * (int64_t)sizeof(int32_t), slots_bytes = job.permutes ? bytes : 0;
    if (call->out[WEFT_SORT_ROWS].dtype)
        return (weft_sort_tables){.scratch_bytes = slots_bytes};
    return (weft_sort_tables){true, slots_bytes, slots_bytes + bytes};
}

static void permute_gradient(weft_gradient *g) {
    weft_node node = weft_node_of(&weft_op_moe_combine);
    node.in[WEFT_COMBINE_X] = g->dy[WEFT_PERMUTE_Y];
    node.in[WEFT_COMBINE_ROWS] = weft_graph_want(g->graph, g->index, WEFT_PERMUTE_ROWS);
    g->dx[WEFT_PERMUTE_X] = weft_graph_add_node(g->graph, node);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){.bytes = weft_call_bytes(call)};
}

/* Fills row `row` of the first output. A slot of -1 stands for none. */
static void fill_row(const weft_call *call, const weft_buffers *buffers, int64_t row,
                     int32_t slot) {
    if (call->node->op == &weft_op_moe_sort) {
        ((int32_t *)buffers->out[WEFT_SORT_SLOTS])[row] = slot;
        return;
    }
    weft_row_move job = weft_call_row_move(call);
    for (int64_t i = 0; i < job.width; i++)
        weft_store(job.dtype, buffers->out[WEFT_PERMUTE_Y], row * job.width + i,
                   slot < 0 ? 0
                            : weft_load(job.dtype, buffers->in[WEFT_PERMUTE_X],
                                        slot / job.top_k * job.width + i));
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_sort job = weft_call_sort(call);
    const int32_t *indices = buffers->in[job.indices_port];
    int32_t *counts = buffers->out[WEFT_SORT_COUNTS], *rows = buffers->out[WEFT_SORT_ROWS], row = 0;
    for (int32_t slot = 0; slot < job.slots; slot++) {
        if (indices[slot] < -1 || indices[slot] >= job.all_experts)
            *buffers->fault = (weft_fault){1, indices[slot]};
        if (rows)
            rows[slot] = -1;
    }
    for (int64_t expert = 0; expert < job.experts; expert++) {
        int32_t first = row;
        for (int32_t slot = 0; slot < job.slots; slot++) {
            if (indices[slot] != job.first_expert + expert)
                continue;
            if (rows)
                rows[slot] = row;
            fill_row(call, buffers, row++, slot);
        }
        if (counts)
            counts[expert] = row - first;
    }
    while (row < job.rows)
        fill_row(call, buffers, row++, -1);
    return WEFT_OK;
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE, "input \"indices\" holds %lld, but there are %lld experts",
                     (long long)index, (long long)weft_call_sort(call).all_experts);
}

static weft_index_range index_range(const weft_call *call) {
    return (weft_index_range){.limit = call->node->attrs[WEFT_SORT_EXPERTS].integer,
                              .takes_none = true};
}

#define EXPERTS [WEFT_SORT_EXPERTS] = {.name = "experts", .kind = WEFT_ATTR_INT, .required = true}

/* All its ports are global. The passes fuse-moe and local-experts keep tokens on their ranks. */
const weft_op weft_op_moe_permute = {
    .name = "moe_permute",
    .inputs = {{.name = "x", .feature_axes = WEFT_WHOLE},
               {.name = "indices", .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "y"}, {.name = "counts"}, {.name = "rows"}},
    .attrs = {EXPERTS},
    .infer = infer_permute,
    .gradient = permute_gradient,
    .cost = cost,
    .reference = reference,
    .explain_fault = explain_fault,
    .index_range = index_range,
};

const weft_op weft_op_moe_sort = {
    .name = "moe_sort",
    .inputs = {{.name = "indices", .feature_axes = 1}},
    .outputs = {{.name = "slots", .feature_axes = 1},
                {.name = "counts", .feature_axes = WEFT_WHOLE},
                {.name = "rows", .feature_axes = 1}},
    .attrs = {EXPERTS, [WEFT_SORT_GLOBAL] = {.name = "global", .kind = WEFT_ATTR_FLAG},
              [WEFT_SORT_RANKS] = {.name = "ranks", .kind = WEFT_ATTR_INT},
              [WEFT_SORT_PER_RANK] = {.name = "per_rank", .kind = WEFT_ATTR_INT}},
    .internal = true,
    .infer = infer_sort,
    .shard = shard_sort,
    .cost = cost,
    .reference = reference,
    .explain_fault = explain_fault,
};
