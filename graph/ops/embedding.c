#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/rowwise.h"
#include "graph/sharding.h"

static bool is_split(const weft_node *node) {
    return node->attrs[weft_op_attr(node->op, "split")].integer;
}

void weft_split_table(weft_node *node) {
    node->attrs[weft_op_attr(node->op, "split")] = weft_attr_of(true);
}

weft_table_rows weft_call_table_rows(const weft_call *call) {
    const weft_type *table = call->node->op == &weft_op_embedding
                                 ? call->global_in[WEFT_EMBEDDING_TABLE]
                                 : call->global_out[0];
    weft_share share = weft_share_of(table, 0, call->rank, call->ranks);
    return (weft_table_rows){share.start[0], weft_share_size(&share), share.total};
}

/* The token's row among this rank's, or -1. */
static int64_t own_row(const weft_call *call, const weft_buffers *buffers, int64_t token) {
    weft_table_rows rows = weft_call_table_rows(call);
    int64_t id =
        weft_load_int(call->in[WEFT_EMBEDDING_IDS].dtype, buffers->in[WEFT_EMBEDDING_IDS], token);
    if (id < 0 || id >= rows.total)
        *buffers->fault = (weft_fault){1, id};
    return id >= rows.first && id < rows.first + rows.count ? id - rows.first : -1;
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *ids = &in[WEFT_EMBEDDING_IDS], *table = &in[WEFT_EMBEDDING_TABLE];
    WEFT_RETURN_IF(weft_check_index(node, in, WEFT_EMBEDDING_IDS));
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_EMBEDDING_TABLE, 2, 2));
    WEFT_EXPECT(ids->rank < WEFT_MAX_RANK, WEFT_E_SHAPE, "input \"ids\" has too many axes");
    out[0] = weft_leading(ids, ids->rank, is_split(node) ? WEFT_F32 : table->dtype);
    out[0].dims[out[0].rank++] = weft_width(table);
    return WEFT_OK;
}

static void shard(weft_sharding *sharding) {
    if (!is_split(sharding->node)) {
        weft_shard_tokens(sharding);
    } else if (sharding->node->op == &weft_op_embedding) {
        sharding->want[WEFT_EMBEDDING_TABLE] = weft_by_class(0);
        sharding->result[0].spread = WEFT_PARTIAL_SUM;
    } else {
        sharding->result[0] = weft_by_class(0);
    }
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){.bytes = weft_type_bytes(&call->in[WEFT_EMBEDDING_IDS]) +
                                2 * weft_type_bytes(&call->out[0])};
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    const weft_type *ids = &call->in[WEFT_EMBEDDING_IDS], *table = &call->in[WEFT_EMBEDDING_TABLE];
    int64_t width = weft_width(table);
    for (int64_t token = 0; token < weft_elements(ids); token++) {
        int64_t row = own_row(call, buffers, token);
        const void *rows = buffers->in[WEFT_EMBEDDING_TABLE];
        for (int64_t i = 0; i < width; i++)
            weft_store(call->out[0].dtype, buffers->out[0], token * width + i,
                       row < 0 ? 0 : weft_load(table->dtype, rows, row * width + i));
    }
    return WEFT_OK;
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE, "input \"ids\" holds %lld, outside the table's %lld rows",
                     (long long)index, (long long)weft_call_table_rows(call).total);
}

static weft_index_range index_range(const weft_call *call) {
    return (weft_index_range){.limit = weft_call_table_rows(call).total};
}

static void gradient(weft_gradient *g) {
    weft_node node = weft_node_of(&weft_op_embedding_backward);
    node.in[WEFT_EMBEDDING_IDS] = g->node.in[WEFT_EMBEDDING_IDS];
    node.in[WEFT_EMBEDDING_DY] = g->dy[0];
    node.attrs[0] = weft_attr_of(weft_type_of(g->graph, g->node.in[WEFT_EMBEDDING_TABLE])->dims[0]);
    g->dx[WEFT_EMBEDDING_TABLE] = weft_graph_add_node(g->graph, node);
}

#define SPLIT {.name = "split", .kind = WEFT_ATTR_FLAG, .internal = true}

const weft_op weft_op_embedding = {
    .name = "embedding",
    .inputs = {{.name = "ids"}, {.name = "table", .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .attrs = {SPLIT},
    .infer = infer,
    .shard = shard,
    .gradient = gradient,
    .cost = cost,
    .reference = reference,
    .explain_fault = explain_fault,
    .index_range = index_range,
};

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *ids = &in[WEFT_EMBEDDING_IDS], *dy = &in[WEFT_EMBEDDING_DY];
    WEFT_RETURN_IF(weft_check_index(node, in, WEFT_EMBEDDING_IDS));
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_EMBEDDING_DY, 1, WEFT_MAX_RANK));
    out[0] =
        (weft_type){.dtype = WEFT_F32, .rank = 2, .dims = {node->attrs[0].integer, weft_width(dy)}};
    return weft_check_type(node, in, WEFT_EMBEDDING_IDS,
                           weft_leading(dy, dy->rank - 1, ids->dtype));
}

static weft_cost backward_cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){weft_elements(&call->in[WEFT_EMBEDDING_DY]), weft_call_bytes(call)};
}

static weft_status backward_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    const weft_type *ids = &call->in[WEFT_EMBEDDING_IDS], *dy = &call->in[WEFT_EMBEDDING_DY];
    int64_t width = weft_width(dy), count = weft_elements(&call->out[0]);
    double *sums = NULL;
    WEFT_ALLOC(sums, (size_t)count);
    for (int64_t token = 0; token < weft_elements(ids); token++) {
        int64_t row = own_row(call, buffers, token);
        for (int64_t i = 0; i < width && row >= 0; i++)
            sums[row * width + i] +=
                weft_load(dy->dtype, buffers->in[WEFT_EMBEDDING_DY], token * width + i);
    }
    weft_store_output(call, buffers, 0, sums);
done:
    free(sums);
    return status;
}

const weft_op weft_op_embedding_backward = {
    .name = "embedding_backward",
    .inputs = {{.name = "ids"}, {.name = "dy", .feature_axes = 1}},
    .outputs = {{.name = "dtable", .feature_axes = WEFT_WHOLE}},
    .attrs = {{.name = "rows", .kind = WEFT_ATTR_INT, .required = true}, SPLIT},
    .internal = true,
    .infer = infer_backward,
    .shard = shard,
    .cost = backward_cost,
    .reference = backward_reference,
    .explain_fault = explain_fault,
};
