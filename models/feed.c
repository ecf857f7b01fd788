#include "models/feed.h"

#include "models/host_tensor.h"

enum { MOST_INPUTS_BESIDE_TABLES = 6 };

static void *add_matrix(weft_feed *feed, const char *name, weft_dtype dtype, int64_t *shape) {
    size_t bytes = (size_t)(shape[0] * shape[1]) * weft_dtype_size(dtype);
    void *data = name ? weft_arena_alloc(&feed->arena, bytes) : NULL;
    feed->tensors[feed->count++] = weft_host_tensor_of(name, dtype, data, shape, 2);
    return data;
}

static void *add_input(weft_feed *feed, const char *name, weft_dtype dtype) {
    return add_matrix(feed, name, dtype, feed->shape);
}

weft_tensor weft_loss_seed(void) {
    static const float one = 1;
    return weft_host_tensor_of(WEFT_GRAD "loss", WEFT_F32, (void *)&one, NULL, 0);
}

weft_status weft_feed_create(const weft_graph_form *form, int64_t tokens, size_t pools,
                             weft_feed *out) {
    *out = (weft_feed){.shape = {form->batch, tokens},
                       .table_shape = {form->batch, form->table_width}};
    out->tensors =
        weft_arena_alloc(&out->arena, (MOST_INPUTS_BESIDE_TABLES + pools) * sizeof *out->tensors);
    out->page_tables = weft_arena_alloc(&out->arena, pools * sizeof *out->page_tables);
    if (!out->tensors || !out->page_tables)
        return weft_out_of_memory();
    out->ids = add_input(out, WEFT_INPUT_IDS, WEFT_I32);
    out->positions = add_input(out, WEFT_INPUT_POSITIONS, WEFT_I32);
    if (form->has_key_mask)
        out->key_mask = add_input(out, WEFT_INPUT_KEY_MASK, WEFT_BOOL);
    if (form->has_loss)
        out->targets = add_input(out, WEFT_INPUT_TARGETS, WEFT_I32);
    if (form->has_gradients)
        out->tensors[out->count++] = weft_loss_seed();
    if (form->purpose != WEFT_FOR_SCORING)
        out->cache_positions = add_input(out, WEFT_INPUT_CACHE_POSITIONS, WEFT_I32);
    for (size_t pool = 0; pool < pools; pool++)
        out->page_tables[pool] =
            add_matrix(out, weft_arena_format(&out->arena, WEFT_INPUT_PAGE_TABLE, pool), WEFT_I32,
                       out->table_shape);
    for (size_t i = 0; i < out->count; i++)
        if (!out->tensors[i].tensor.data)
            return weft_out_of_memory();
    for (int64_t i = 0; i < form->batch * tokens; i++) {
        weft_feed_set(out, i, 0, -1);
        if (out->targets)
            out->targets[i] = WEFT_IGNORED_LABEL;
    }
    return WEFT_OK;
}

void weft_feed_release(weft_feed *feed) {
    weft_arena_release(&feed->arena);
    *feed = (weft_feed){0};
}

void weft_feed_set(weft_feed *feed, int64_t index, int32_t id, int64_t position) {
    bool real = position >= 0;
    feed->ids[index] = real ? id : 0;
    feed->positions[index] = real ? (int32_t)position : 0;
    if (feed->cache_positions)
        feed->cache_positions[index] = real ? (int32_t)position : -1;
    if (feed->key_mask)
        feed->key_mask[index] = real;
}
