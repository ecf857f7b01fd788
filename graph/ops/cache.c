/* The paged KV cache, and `cache_append`. */
#include "graph/ops/cache.h"

#include "graph/ops/checks.h"

enum { SLOT_AXIS = 2 };

weft_status weft_check_paging(const weft_node *node, const weft_type *in, int cache_port,
                              int token_port, int table_port) {
    const weft_type *tokens = &in[token_port], *table = &in[table_port];
    weft_type due = {.dtype = WEFT_I32, .rank = 2, .dims = {tokens->dims[0], weft_width(table)}};
    WEFT_RETURN_IF(weft_check_type(node, in, table_port, due));
    int64_t page_size = in[cache_port].dims[SLOT_AXIS];
    WEFT_EXPECT(page_size > 0, WEFT_E_SHAPE, "the cache's pages have no slots");
    WEFT_EXPECT(weft_width(table) <= ((int64_t)1 << 30) / page_size, WEFT_E_RANGE,
                "input \"page_table\" covers more than 2^30 positions");
    return weft_check_type(node, in, table_port + 1, weft_leading(tokens, 2, WEFT_I32));
}

bool weft_is_dealt_out(const weft_type *cache) {
    return weft_same_placement(cache->placement,
                               (weft_placement){WEFT_SPLIT, SLOT_AXIS, WEFT_CONTIGUOUS});
}

weft_paging weft_call_paging(const weft_call *call, int cache_port, int table_port) {
    weft_share slots = weft_call_share(call, cache_port, SLOT_AXIS);
    return (weft_paging){.pages = call->in[cache_port].dims[0],
                         .table_width = weft_width(&call->in[table_port]),
                         .page_size = slots.total,
                         .first_slot = slots.start[0],
                         .slot_count = slots.count[0] + slots.count[1]};
}

bool weft_check_position(const weft_paging *paging, int64_t position, weft_fault *fault) {
    if (position < paging->table_width * paging->page_size)
        return true;
    *fault = (weft_fault){1, position};
    return false;
}

int64_t weft_cache_row(const weft_paging *paging, const void *table, int64_t heads,
                       int64_t sequence, int64_t position, int64_t head, weft_fault *fault) {
    if (position < 0 || !weft_check_position(paging, position, fault))
        return -1;
    int64_t page = weft_load_int(WEFT_I32, table,
                                 sequence * paging->table_width + position / paging->page_size);
    if (page < 0 || page >= paging->pages) {
        *fault = (weft_fault){1, position};
        return -1;
    }
    int64_t slot = position % paging->page_size - paging->first_slot;
    return slot >= 0 && slot < paging->slot_count
               ? (page * heads + head) * paging->slot_count + slot
               : -1;
}

weft_status weft_explain_paging_fault(const weft_call *call, int64_t index) {
    (void)call;
    return WEFT_FAIL(WEFT_E_RANGE, "input \"page_table\" gives position %lld no page of the cache",
                     (long long)index);
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *cache = &in[WEFT_APPEND_CACHE];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_APPEND_CACHE, 4, 4));
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_APPEND_X, 4, 4));
    WEFT_EXPECT(cache->placement.spread != WEFT_SPLIT || weft_is_dealt_out(cache),
                WEFT_E_UNSUPPORTED, "the \"split_axis\" of a cache must be %d", SLOT_AXIS);
    weft_type due = weft_leading(&in[WEFT_APPEND_X], 4, cache->dtype);
    due.dims[2] = cache->dims[1];
    due.dims[3] = cache->dims[3];
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_APPEND_X, due));
    out[0] = *cache;
    return weft_check_paging(node, in, WEFT_APPEND_CACHE, WEFT_APPEND_X, WEFT_APPEND_TABLE);
}

static void shard(weft_sharding *sharding) {
    const weft_type *cache = &sharding->in[WEFT_APPEND_CACHE];
    if (weft_is_dealt_out(cache))
        sharding->want[WEFT_APPEND_CACHE] = sharding->result[0] = cache->placement;
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    weft_paging paging = weft_call_paging(call, WEFT_APPEND_CACHE, WEFT_APPEND_TABLE);
    int64_t bytes = weft_type_bytes(&call->in[WEFT_APPEND_X]);
    return (weft_cost){.bytes = 2 * bytes * paging.slot_count / paging.page_size};
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    const weft_type *x = &call->in[WEFT_APPEND_X];
    weft_paging paging = weft_call_paging(call, WEFT_APPEND_CACHE, WEFT_APPEND_TABLE);
    int64_t heads = x->dims[2], width = x->dims[3];
    for (int64_t from = 0; from < weft_rows(x); from++) {
        int64_t token = from / heads;
        int64_t position = weft_load_int(WEFT_I32, buffers->in[WEFT_APPEND_POSITIONS], token);
        int64_t to = weft_cache_row(&paging, buffers->in[WEFT_APPEND_TABLE], heads,
                                    token / x->dims[1], position, from % heads, buffers->fault);
        for (int64_t c = 0; to >= 0 && c < width; c++)
            weft_store(x->dtype, buffers->out[0], to * width + c,
                       weft_load(x->dtype, buffers->in[WEFT_APPEND_X], from * width + c));
    }
    return WEFT_OK;
}

const weft_op weft_op_cache_append = {
    .name = "cache_append",
    .inputs = {{.name = "cache"}, {.name = "x"}, {.name = "page_table"}, {.name = "positions"}},
    .outputs = {{.name = "y"}},
    .updates_state = true,
    .infer = infer,
    .shard = shard,
    .cost = cost,
    .reference = reference,
    .explain_fault = weft_explain_paging_fault,
};
