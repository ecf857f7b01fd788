#include "graph/ops/checks.h"
#include "graph/ops/rowwise.h"

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *ids = &in[WEFT_EMBEDDING_IDS], *table = &in[WEFT_EMBEDDING_TABLE];
    WEFT_RETURN_IF(weft_check_index(node, in, WEFT_EMBEDDING_IDS));
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_EMBEDDING_TABLE, 2, 2));
    WEFT_EXPECT(ids->rank < WEFT_MAX_RANK, WEFT_E_SHAPE, "input \"ids\" has too many axes");
    out[0] = weft_leading(ids, ids->rank, table->dtype);
    out[0].dims[out[0].rank++] = weft_width(table);
    return WEFT_OK;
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
        int64_t id = weft_load_int(ids->dtype, buffers->in[WEFT_EMBEDDING_IDS], token);
        if (id < 0 || id >= table->dims[0]) {
            *buffers->fault = (weft_fault){1, id};
            continue;
        }
        for (int64_t i = 0; i < width; i++)
            weft_store(table->dtype, buffers->out[0], token * width + i,
                       weft_load(table->dtype, buffers->in[WEFT_EMBEDDING_TABLE], id * width + i));
    }
    return WEFT_OK;
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE, "input \"ids\" holds %lld, outside the table's %lld rows",
                     (long long)index, (long long)call->in[WEFT_EMBEDDING_TABLE].dims[0]);
}

const weft_op weft_op_embedding = {
    .name = "embedding",
    .inputs = {{.name = "ids"}, {.name = "table", .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .infer = infer,
    .cost = cost,
    .reference = reference,
    .explain_fault = explain_fault,
};
