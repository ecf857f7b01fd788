#include "models/cache/file.h"

#include "models/fingerprint.h"

#include <inttypes.h>

enum { BATCH_BYTES = 8 << 20 };

/* Without the settings that leave keys and values as they are. */
static json_t *settings_of(const weft_model *model) {
    static const char *const idle[] = {"format", "checkpoint", "allow_unused", "eos", "context"};
    json_t *settings = weft_json_copy(model->description.json);
    for (size_t i = 0; i < WEFT_COUNT(idle); i++)
        json_object_del(settings, idle[i]);
    if (!model->random_weights)
        json_object_del(settings, "storage");
    return settings;
}

weft_status weft_cache_header(weft_model *model, json_t **out) {
    uint64_t fingerprint = 0;
    WEFT_RETURN_IF(weft_fingerprint_weights(model, &fingerprint));
    char weights[32];
    (void)snprintf(weights, sizeof weights, "%s%016" PRIx64, model->random_weights ? "seed " : "",
                   fingerprint);
    *out =
        json_pack("{ss ss ss so}", "format", WEFT_CACHE_FORMAT, "dtype",
                  weft_dtype_name(model->dtype), "weights", weights, "model", settings_of(model));
    return *out ? WEFT_OK : weft_out_of_memory();
}

void weft_saved_shape(const weft_page_pool *pool, const weft_paged_tensor *tensor,
                      const int64_t *lengths, size_t rows, int64_t shape[3]) {
    shape[0] = 0;
    for (size_t row = 0; row < rows; row++)
        shape[0] += lengths[row] - weft_first_visible(pool, lengths[row]);
    shape[1] = tensor->page_shape[0];
    shape[2] = tensor->page_shape[2];
}

static int64_t head_bytes(const weft_paged_tensor *tensor) {
    return tensor->page_shape[2] * (int64_t)weft_dtype_size(tensor->dtype);
}

weft_status weft_visit_pages(const weft_cache *cache, size_t pool, const weft_paged_tensor *tensor,
                             weft_status (*visit)(void *user, const weft_page_batch *batch),
                             void *user) {
    weft_status status = WEFT_OK;
    int64_t page_size = cache->store->page_size;
    int64_t page_bytes = tensor->page_shape[0] * page_size * head_bytes(tensor);
    int64_t most = weft_ceil_div(BATCH_BYTES, page_bytes);
    weft_page_batch batch = {tensor};
    WEFT_ALLOC(batch.data, (size_t)(most * page_bytes));
    WEFT_ALLOC(batch.staging, (size_t)(most * page_bytes));
    for (size_t row = 0; row < cache->rows; row++) {
        const weft_page_run *run = weft_cache_run(cache, row, pool);
        for (int64_t next = run->first; next < cache->lengths[row]; next += batch.positions) {
            batch.pages = run->pages.items + (next / page_size - run->first / page_size);
            batch.skipped = next % page_size;
            batch.positions =
                weft_min(cache->lengths[row] - next, most * page_size - batch.skipped);
            batch.count = weft_ceil_div(batch.skipped + batch.positions, page_size);
            WEFT_TRY(visit(user, &batch));
        }
    }
done:
    free(batch.data);
    free(batch.staging);
    return status;
}

/* Where the file's index-th head of these positions lies in the pages. */
static char *head_in_pages(const weft_page_batch *batch, int64_t index) {
    int64_t heads = batch->tensor->page_shape[0], page_size = batch->tensor->page_shape[1];
    int64_t slot = batch->skipped + index / heads;
    int64_t row = (slot / page_size * heads + index % heads) * page_size + slot % page_size;
    return batch->data + row * head_bytes(batch->tensor);
}

size_t weft_pages_to_positions(const weft_page_batch *batch, char *to) {
    int64_t count = batch->positions * batch->tensor->page_shape[0];
    int64_t bytes = head_bytes(batch->tensor);
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * bytes, head_in_pages(batch, i), (size_t)bytes);
    return (size_t)(count * bytes);
}

size_t weft_positions_to_pages(const weft_page_batch *batch, const char *from) {
    int64_t count = batch->positions * batch->tensor->page_shape[0];
    int64_t bytes = head_bytes(batch->tensor);
    for (int64_t i = 0; i < count; i++)
        memcpy(head_in_pages(batch, i), from + i * bytes, (size_t)bytes);
    return (size_t)(count * bytes);
}
