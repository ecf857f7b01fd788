/* Writes a cache a few pages at a time, so that it need never fit in the host's memory. */
#include "models/cache/file.h"
#include "models/fingerprint.h"
#include "models/host_tensor.h"
#include "models/safetensors_stream.h"
#include "runtime/consensus.h"

#include <xxhash.h>

enum { LEADING_TENSORS = 3 };

typedef struct saver {
    const weft_cache *cache;
    weft_file_writer writer; /* Only rank 0 has a stream. */
    XXH3_state_t *hash;
    uint64_t checksum;
} saver;

static weft_status put(saver *s, const void *data, size_t size) {
    if (size && fwrite(data, size, 1, s->writer.stream) != 1)
        return weft_file_error(s->writer.path, "write");
    return WEFT_OK;
}

static weft_status put_tensor(saver *s, const weft_tensor *tensor) {
    s->checksum += weft_fingerprint_tensor(tensor);
    return put(s, tensor->tensor.data, weft_tensor_bytes(&tensor->tensor));
}

static weft_tensor bytes_called(const char *name, void *data, int64_t *size) {
    weft_tensor tensor = weft_host_tensor_of(name, WEFT_BOOL, data, size, 1);
    tensor.tensor.dtype = (DLDataType){kDLUInt, 8, 1};
    return tensor;
}

static weft_status join_ids(const weft_cache *cache, weft_row_ids *out) {
    for (size_t row = 0; row < cache->rows; row++)
        for (int64_t i = 0; i < cache->lengths[row]; i++)
            WEFT_RETURN_IF(WEFT_PUSH(out, cache->ids[row].items[i]));
    return WEFT_OK;
}

/* Lists all tensors, and writes those that come before the pages. */
static weft_status start_file(saver *s, const char *path) {
    weft_status status = WEFT_OK;
    const weft_page_store *store = s->cache->store;
    size_t cached = store->model->catalog.cache.tensors.count, count = 0;
    weft_tensor *tensors = NULL;
    int64_t *shapes = NULL;
    json_t *header = NULL;
    char *text = NULL, *listing = NULL;
    weft_row_ids ids = {0};
    WEFT_TRY(join_ids(s->cache, &ids));
    WEFT_ALLOC(tensors, cached + LEADING_TENSORS + 1);
    WEFT_ALLOC(shapes, 3 * cached);
    WEFT_TRY(weft_cache_header(store->model, &header));
    WEFT_TRY(weft_json_format(header, JSON_COMPACT, &text));
    int64_t rows = (int64_t)s->cache->rows, length = (int64_t)strlen(text);
    int64_t padded = weft_round_up(length, 8), checksum_bytes = sizeof s->checksum;
    char *longer = realloc(text, (size_t)padded + 1); /* So that what follows is aligned. */
    WEFT_REQUIRE(longer, WEFT_E_MEMORY, "out of memory");
    text = longer;
    memset(text + length, ' ', (size_t)(padded - length));
    tensors[count++] = bytes_called(WEFT_CACHE_HEADER, text, &padded);
    tensors[count++] =
        weft_host_tensor_of(WEFT_CACHE_LENGTHS, WEFT_I64, s->cache->lengths, &rows, 1);
    int64_t id_count = (int64_t)ids.count;
    tensors[count++] = weft_host_tensor_of(WEFT_CACHE_IDS, WEFT_I32, ids.items, &id_count, 1);
    for (size_t p = 0; p < store->pool_count; p++)
        for (size_t i = 0; i < store->pools[p].tensors.count; i++) {
            const weft_paged_tensor *tensor = &store->pools[p].tensors.items[i];
            int64_t *shape = shapes + 3 * (count - LEADING_TENSORS);
            weft_saved_shape(&store->pools[p], tensor, s->cache->lengths, s->cache->rows, shape);
            tensors[count++] = weft_host_tensor_of(tensor->name, tensor->dtype, NULL, shape, 3);
        }
    tensors[count++] = bytes_called(WEFT_CACHE_CHECKSUM, NULL, &checksum_bytes);
    WEFT_TRY_IN(weft_safetensors_header(tensors, count, NULL, &listing), "%s", path);
    WEFT_TRY(weft_safetensors_begin(path, listing, &s->writer));
    for (size_t i = 0; i < LEADING_TENSORS; i++)
        WEFT_TRY(put_tensor(s, &tensors[i]));
done:
    free(ids.items);
    free(listing);
    free(text);
    json_decref(header);
    free(shapes);
    free(tensors);
    return status;
}

static weft_status put_batch(void *user, const weft_page_batch *batch) {
    saver *s = user;
    WEFT_RETURN_IF(weft_state_fetch(s->cache->store->state, batch->tensor, batch->pages,
                                    batch->count, batch->data));
    if (!s->writer.stream)
        return WEFT_OK;
    size_t size = weft_pages_to_positions(batch, batch->staging);
    XXH3_64bits_update(s->hash, batch->staging, size);
    return put(s, batch->staging, size);
}

weft_status weft_cache_save(const weft_cache *cache, const char *path) {
    WEFT_NEED(cache && path);
    weft_status status = WEFT_OK;
    const weft_page_store *store = cache->store;
    weft_context *context = store->model->context;
    saver s = {.cache = cache, .hash = XXH3_createState()};
    WEFT_REQUIRE(s.hash, WEFT_E_MEMORY, "out of memory");
    if (weft_context_is_first(context))
        WEFT_TRY(start_file(&s, path));
    for (size_t p = 0; p < store->pool_count; p++)
        for (size_t i = 0; i < store->pools[p].tensors.count; i++) {
            const weft_paged_tensor *tensor = &store->pools[p].tensors.items[i];
            XXH3_64bits_reset_withSeed(s.hash, weft_fingerprint_seed(tensor->name));
            WEFT_TRY(weft_visit_pages(cache, p, tensor, put_batch, &s));
            s.checksum += XXH3_64bits_digest(s.hash);
        }
    if (s.writer.stream)
        WEFT_TRY(put(&s, &s.checksum, sizeof s.checksum));
done:
    XXH3_freeState(s.hash);
    status = weft_file_finish(&s.writer, status);
    return weft_follow_first_rank(context, "saving a cache", status, NULL, 0);
}
