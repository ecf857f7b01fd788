/* `moe_unpermute` and `moe_combine`, which add rows up by token, and `moe_spread`, which goes the
 * other way. Each direction is the other's gradient. */
#include "graph/ops/checks.h"
#include "graph/ops/glu_backward.h"
#include "graph/ops/moe_node.h"
#include "graph/ops/moe_sharing.h"
#include "graph/ops/rowwise.h"

#include <math.h>
#include <string.h>

/* Ports that all three have. */
enum { X = WEFT_COMBINE_X, ROWS = WEFT_COMBINE_ROWS, WEIGHTS = WEFT_COMBINE_WEIGHTS };

static weft_status check_operands(const weft_node *node, const weft_type *in) {
    bool is_matrix = node->op == &weft_op_moe_unpermute;
    WEFT_RETURN_IF(weft_check_float(node, in, X, is_matrix ? 2 : 1, is_matrix ? 2 : WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_slots(node, in, ROWS));
    return weft_check_type(node, in, WEIGHTS, weft_leading(&in[ROWS], in[ROWS].rank, WEFT_F32));
}

static weft_status infer_combine(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(check_operands(node, in));
    weft_dtype dtype = weft_lists_own_rows(&in[ROWS]) ? WEFT_F32 : in[X].dtype;
    return weft_type_by_table(&in[ROWS], true, dtype, weft_width(&in[X]), out);
}

static weft_status infer_spread(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *rows = &in[ROWS];
    const weft_type *order = in[WEFT_SPREAD_SLOTS].dtype ? &in[WEFT_SPREAD_SLOTS] : rows;
    bool by_token = !node->attrs[WEFT_SPREAD_BY_ROW].integer;
    WEFT_RETURN_IF(check_operands(node, in));
    WEFT_RETURN_IF(weft_check_by_table(node, in, X, order, by_token, in[X].dtype));
    WEFT_RETURN_IF(weft_check_by_table(node, in, WEFT_SPREAD_DY, rows, true, in[X].dtype));
    WEFT_RETURN_IF(weft_check_by_table(node, in, WEFT_SPREAD_SLOTS, rows, true, WEFT_I32));
    out[WEFT_SPREAD_DOTS] = weft_leading(rows, rows->rank, WEFT_F32);
    out[WEFT_SPREAD_IDS] = *rows;
    int64_t width = weft_width(&in[X]) * (node->attrs[WEFT_SPREAD_PAIRING].integer ? 2 : 1);
    return weft_type_by_table(order, false, in[X].dtype, width, &out[WEFT_SPREAD_Y]);
}

static void shard_combine(weft_sharding *sharding) {
    if (!weft_shard_own_rows(sharding, ROWS, 1U << X, 0))
        weft_shard_by_table(sharding, ROWS);
}

static void shard_spread(weft_sharding *sharding) {
    unsigned sorted = 1U << WEFT_SPREAD_SLOTS | 1U << WEFT_SPREAD_PARTNER |
                      (sharding->node->attrs[WEFT_SPREAD_BY_ROW].integer ? 1U << X : 0);
    if (weft_shard_own_rows(sharding, ROWS, sorted, 1U << WEFT_SPREAD_Y))
        return;
    weft_shard_by_table(sharding, ROWS);
    if (!sharding->in[WEFT_SPREAD_SLOTS].dtype) /* The rows are global. */
        sharding->want[WEFT_SPREAD_PARTNER] = (weft_placement){0};
}

weft_row_move weft_call_row_move(const weft_call *call) {
    const weft_type *table = &call->in[ROWS]; /* Or the indices of `moe_permute`. */
    const weft_op *op = call->node->op;
    bool combines = op == &weft_op_moe_unpermute || op == &weft_op_moe_combine;
    const weft_type *rows = &call->in[combines ? X : WEFT_SPREAD_PARTNER];
    const weft_type *order =
        call->in[WEFT_SPREAD_SLOTS].dtype ? &call->in[WEFT_SPREAD_SLOTS] : table;
    weft_row_move job = {
        .tokens = weft_rows(table),
        .top_k = weft_width(table),
        .rows = rows->dtype ? weft_rows(rows) : weft_elements(order),
        .filled_rows = weft_elements(order),
        .width = weft_width(&call->in[X]),
        .bias_width = call->in[WEFT_SPREAD_DY].dtype ? weft_width(&call->in[WEFT_SPREAD_DY]) : 0,
        .dtype = call->in[X].dtype};
    if (op == &weft_op_moe_spread) {
        job.by_row = call->node->attrs[WEFT_SPREAD_BY_ROW].integer;
        job.pairing = (weft_pairing)call->node->attrs[WEFT_SPREAD_PAIRING].integer;
        job.formula = call->node->attrs[WEFT_SPREAD_FORMULA].expr;
    }
    if (weft_lists_own_rows(table) && job.by_row) /* Only the products of a fused layer read y. */
        job.filled_rows = 0;
    if (weft_lists_own_rows(table) && job.bias_width)
        job.first_expert = weft_call_held_experts(call, call->global_in[WEFT_SPREAD_BIAS]).first;
    return job;
}

static void combine_gradient(weft_gradient *g) {
    weft_graph *graph = g->graph;
    const weft_node *sort = weft_producer(graph, g->node.in[ROWS]);
    int64_t rows = weft_rows(weft_type_of(graph, g->node.in[X]));
    weft_node node = weft_node_of(&weft_op_moe_spread);
    node.in[X] = g->dy[0];
    node.in[ROWS] = g->node.in[ROWS];
    node.in[WEIGHTS] = g->node.in[WEIGHTS];
    node.in[WEFT_SPREAD_PARTNER] = g->wanted[WEIGHTS] ? g->node.in[X] : WEFT_NO_VALUE;
    bool is_permutation = g->node.op == &weft_op_moe_combine && sort;
    if (is_permutation)
        node.in[WEFT_SPREAD_SLOTS] = sort->out[WEFT_SORT_SLOTS];
    else
        node.in[WEFT_SPREAD_PARTNER] = g->node.in[X];
    size_t index = graph->nodes.count;
    g->dx[X] = weft_graph_add_node(graph, node);
    if (g->wanted[WEIGHTS])
        g->dx[WEIGHTS] = weft_graph_want(graph, index, WEFT_SPREAD_DOTS);
    if (is_permutation)
        return;
    node = weft_node_of(&weft_op_embedding_backward);
    node.in[WEFT_EMBEDDING_IDS] = weft_graph_want(graph, index, WEFT_SPREAD_IDS);
    node.in[WEFT_EMBEDDING_DY] = g->dx[X];
    node.attrs[0] = weft_attr_of(rows);
    g->dx[X] = rows ? weft_graph_add_node(graph, node) : WEFT_NO_VALUE;
}

/* Forward graphs spread only bare tokens. */
static void spread_gradient(weft_gradient *g) {
    weft_node node = {.op = &weft_op_moe_combine,
                      .in = {[X] = g->dy[WEFT_SPREAD_Y], [ROWS] = g->node.in[ROWS]}};
    g->dx[X] = weft_graph_add_node(g->graph, node);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    weft_row_move job = weft_call_row_move(call);
    int64_t sharers = weft_lists_own_rows(&call->in[ROWS]) ? call->ranks : 1;
    return (weft_cost){2 * weft_ceil_div(job.tokens * job.top_k, sharers) *
                           (job.width + job.bias_width),
                       weft_call_bytes(call)};
}

/* The row of a slot, or -1. */
static int64_t row_of(const weft_row_move *job, const weft_buffers *buffers, int64_t slot) {
    int64_t row = weft_load_int(WEFT_I32, buffers->in[ROWS], slot);
    if (row >= -1 && row < job->rows)
        return row;
    *buffers->fault = (weft_fault){1, row};
    return -1;
}

static double weight_of(const weft_buffers *buffers, int64_t slot) {
    return buffers->in[WEIGHTS] ? weft_load(WEFT_F32, buffers->in[WEIGHTS], slot) : 1;
}

static weft_status combine_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_row_move job = weft_call_row_move(call);
    for (int64_t token = 0; token < job.tokens; token++)
        for (int64_t i = 0; i < job.width; i++) {
            double sum = 0;
            for (int64_t slot = token * job.top_k; slot < (token + 1) * job.top_k; slot++) {
                int64_t row = row_of(&job, buffers, slot);
                if (row >= 0)
                    sum += weight_of(buffers, slot) *
                           weft_load(job.dtype, buffers->in[X], row * job.width + i);
            }
            weft_store(call->out[0].dtype, buffers->out[0], token * job.width + i, sum);
        }
    return WEFT_OK;
}

/* Stores column i of a row of y, or its pair. Returns what stands for the partner in the dots. */
static double spread_element(const weft_row_move *job, const weft_buffers *buffers, int64_t row,
                             int64_t to, int64_t i, double weighted) {
    const void *partner = buffers->in[WEFT_SPREAD_PARTNER];
    if (!job->pairing) {
        weft_store(job->dtype, buffers->out[WEFT_SPREAD_Y], to * job->width + i, weighted);
        return partner ? weft_load(job->dtype, partner, row * job->width + i) : 0;
    }
    bool halves = job->pairing == WEFT_HALVES;
    int64_t gate = 2 * row * job->width + (halves ? i : 2 * i);
    int64_t at[] = {gate, gate + (halves ? job->width : 1)};
    double result = 0;
    for (int side = 0; side < 3; side++) {
        double operands[WEFT_GLU_OPERANDS] = {weft_load(job->dtype, partner, at[0]),
                                              weft_load(job->dtype, partner, at[1]),
                                              weighted,
                                              -INFINITY,
                                              -INFINITY,
                                              -INFINITY};
        operands[WEFT_GLU_GATE_MASK + side] = 0;
        result = weft_expr_evaluate(job->formula, operands);
        if (side < 2)
            weft_store(job->dtype, buffers->out[WEFT_SPREAD_Y], at[side], result);
    }
    return result;
}

static weft_status spread_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_row_move job = weft_call_row_move(call);
    const void *const *in = buffers->in;
    const int32_t *indices = in[WEFT_SPREAD_INDICES];
    for (int port = WEFT_SPREAD_Y; port <= WEFT_SPREAD_IDS; port++)
        if (weft_type_bytes(&call->out[port]))
            memset(buffers->out[port], 0, (size_t)weft_type_bytes(&call->out[port]));
    for (int64_t slot = 0; slot < job.tokens * job.top_k; slot++) {
        int64_t row = row_of(&job, buffers, slot), token = slot / job.top_k;
        if (row < 0)
            continue;
        int64_t from = job.by_row ? row : token, to = in[WEFT_SPREAD_SLOTS] ? row : slot;
        double dot = 0;
        for (int64_t i = 0; i < job.width; i++) {
            double x = weft_load(job.dtype, in[X], from * job.width + i);
            dot += x * spread_element(&job, buffers, row, to, i, weight_of(buffers, slot) * x);
        }
        for (int64_t i = 0; i < job.bias_width; i++)
            dot += weft_load(job.dtype, in[WEFT_SPREAD_DY], token * job.bias_width + i) *
                   weft_load(job.dtype, in[WEFT_SPREAD_BIAS],
                             (indices[slot] - job.first_expert) * job.bias_width + i);
        if (buffers->out[WEFT_SPREAD_DOTS])
            weft_store(WEFT_F32, buffers->out[WEFT_SPREAD_DOTS], slot, dot);
        if (buffers->out[WEFT_SPREAD_IDS])
            weft_store(WEFT_I32, buffers->out[WEFT_SPREAD_IDS], slot, (double)row);
    }
    return WEFT_OK;
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE, "input \"rows\" holds %lld, but there are %lld rows",
                     (long long)index, (long long)weft_call_row_move(call).rows);
}

static weft_index_range index_range(const weft_call *call) {
    return (weft_index_range){.limit = weft_rows(&call->in[WEFT_COMBINE_X]), .takes_none = true};
}

const weft_op weft_op_moe_unpermute = {
    .name = "moe_unpermute",
    .inputs = {{.name = "x", .feature_axes = WEFT_WHOLE},
               {.name = "rows", .feature_axes = 1},
               {.name = "weights", .feature_axes = 1}},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .infer = infer_combine,
    .gradient = combine_gradient,
    .cost = cost,
    .reference = combine_reference,
    .explain_fault = explain_fault,
    .index_range = index_range,
};

const weft_op weft_op_moe_combine = {
    .name = "moe_combine",
    .inputs = {{.name = "x"}, {.name = "rows"}, {.name = "weights", .optional = true}},
    .outputs = {{.name = "y"}},
    .internal = true,
    .infer = infer_combine,
    .shard = shard_combine,
    .shard_rewrite = weft_return_to_tokens,
    .gradient = combine_gradient,
    .cost = cost,
    .reference = combine_reference,
    .explain_fault = explain_fault,
};

#define EXTRA(label, axes) \
    {.name = (label), .optional = true, .feature_axes = (axes), .no_gradient = true}

const weft_op weft_op_moe_spread = {
    .name = "moe_spread",
    .inputs = {{.name = "x"},
               {.name = "rows"},
               EXTRA("weights", 0),
               EXTRA("slots", 0),
               EXTRA("partner", 0),
               EXTRA("dy", 0),
               EXTRA("bias", WEFT_WHOLE),
               EXTRA("indices", 0)},
    .outputs = {{.name = "y"}, {.name = "dots", .no_gradient = true}, {.name = "ids"}},
    .attrs = {[WEFT_SPREAD_BY_ROW] = {.name = "by_row", .kind = WEFT_ATTR_FLAG},
              [WEFT_SPREAD_PAIRING] = {.name = "pairing",
                                       .kind = WEFT_ATTR_CHOICE,
                                       .choices = weft_pairing_names},
              [WEFT_SPREAD_FORMULA] = {.name = "formula", .kind = WEFT_ATTR_EXPR}},
    .internal = true,
    .infer = infer_spread,
    .shard = shard_spread,
    .gradient = spread_gradient,
    .cost = cost,
    .reference = spread_reference,
    .explain_fault = explain_fault,
};
