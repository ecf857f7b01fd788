/* Checks a saved cache against itself and the model, and only then deals it out to the ranks. */
#include "base/file.h"
#include "models/cache/file.h"
#include "models/fingerprint.h"
#include "models/host_tensor.h"
#include "runtime/consensus.h"

#include <inttypes.h>

typedef struct loader {
    weft_model *model;
    weft_safetensors *file;
    int64_t *lengths;
    size_t rows;
    weft_cache *cache;
    const char *next; /* The file's data for the next pages. */
} loader;

/* A vector of whole numbers with so many bits, or null. */
static const DLTensor *vector_called(const loader *l, const char *name, int bits) {
    const weft_tensor *found = weft_safetensors_find(l->file, name);
    const DLTensor *t = found ? &found->tensor : NULL;
    bool fits = t && t->ndim == 1 && t->dtype.bits == bits && t->dtype.code <= kDLUInt;
    return fits ? t : NULL;
}

static weft_status check_sum(const loader *l) {
    const DLTensor *stored = vector_called(l, WEFT_CACHE_CHECKSUM, 8);
    uint64_t sum = 0;
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(l->file, &count);
    for (size_t i = 0; i < count; i++)
        sum += &tensors[i].tensor == stored ? 0 : weft_fingerprint_mapped(&tensors[i]);
    WEFT_EXPECT(stored && stored->shape[0] == sizeof sum &&
                    memcmp(stored->data, &sum, sizeof sum) == 0,
                WEFT_E_INVALID, "it is damaged: its checksum does not match");
    return WEFT_OK;
}

static const char *text_at(const json_t *header, const char *key) {
    const char *text = json_string_value(json_object_get(header, key));
    return text ? text : "";
}

/* Unlike json_equal, it takes 64 and 64.0 as the same. */
static bool are_same(json_t *a, json_t *b) {
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    bool same = true;
    if (json_is_array(a) && json_is_array(b)) {
        for (size_t i = 0; i < json_array_size(a); i++)
            same &= are_same(json_array_get(a, i), json_array_get(b, i));
        return same && json_array_size(a) == json_array_size(b);
    }
    if (!json_is_object(a) || !json_is_object(b))
        return json_equal(a, b);
    const char *key;
    json_t *member;
    json_object_foreach(a, key, member) {
        same &= are_same(member, json_object_get(b, key));
    }
    return same && json_object_size(a) == json_object_size(b);
}

static weft_status check_header(const loader *l) {
    weft_status status = WEFT_OK;
    json_t *saved = NULL, *own = NULL;
    const DLTensor *text = vector_called(l, WEFT_CACHE_HEADER, 8);
    WEFT_REQUIRE(text, WEFT_E_INVALID, "it holds tensors, but is no saved KV cache");
    WEFT_TRY_IN(weft_json_parse(text->data, (size_t)text->shape[0], &saved), "it is damaged");
    WEFT_REQUIRE(strcmp(text_at(saved, "format"), WEFT_CACHE_FORMAT) == 0, WEFT_E_UNSUPPORTED,
                 "its format is \"%s\", but this weft reads " WEFT_CACHE_FORMAT,
                 text_at(saved, "format"));
    WEFT_TRY(check_sum(l));
    WEFT_TRY(weft_cache_header(l->model, &own));
    WEFT_REQUIRE(are_same(json_object_get(saved, "model"), json_object_get(own, "model")),
                 WEFT_E_INVALID, "it is a cache of another model: %s has other settings",
                 l->model->path);
    WEFT_REQUIRE(strcmp(text_at(saved, "weights"), text_at(own, "weights")) == 0, WEFT_E_INVALID,
                 "it is a cache of another model: %s has other weights", l->model->path);
    WEFT_REQUIRE(strcmp(text_at(saved, "dtype"), text_at(own, "dtype")) == 0, WEFT_E_INVALID,
                 "it was made in %s, but the model runs in %s: ask for that dtype",
                 text_at(saved, "dtype"), text_at(own, "dtype"));
done:
    json_decref(saved);
    json_decref(own);
    return status;
}

static weft_status read_lengths(loader *l) {
    const DLTensor *lengths = vector_called(l, WEFT_CACHE_LENGTHS, 64);
    WEFT_EXPECT(lengths, WEFT_E_INVALID, "it has no \"" WEFT_CACHE_LENGTHS "\" of I64");
    l->rows = (size_t)lengths->shape[0];
    if (!(l->lengths = weft_zeroed(l->rows, sizeof *l->lengths)))
        return weft_out_of_memory();
    memcpy(l->lengths, lengths->data, l->rows * sizeof *l->lengths);
    for (size_t row = 0; row < l->rows; row++) {
        WEFT_EXPECT(l->lengths[row] >= 0, WEFT_E_RANGE, "row %zu has a negative length", row);
        WEFT_RETURN_IF(weft_model_check_length(l->model, l->lengths[row]));
    }
    return WEFT_OK;
}

static weft_status check_tensor(const loader *l, const weft_page_pool *pool,
                                const weft_paged_tensor *tensor) {
    int64_t shape[3];
    weft_saved_shape(pool, tensor, l->lengths, l->rows, shape);
    const weft_tensor *found = weft_safetensors_find(l->file, tensor->name);
    WEFT_EXPECT(found && weft_dtype_from_dlpack(found->tensor.dtype) == tensor->dtype &&
                    found->tensor.ndim == 3 && !memcmp(found->tensor.shape, shape, sizeof shape),
                WEFT_E_SHAPE, "its lengths call for a tensor \"%s\" of %s %s", tensor->name,
                weft_dtype_name(tensor->dtype), weft_shape_in_words(shape, 3).text);
    return WEFT_OK;
}

static weft_status read_ids(const loader *l) {
    const DLTensor *ids = vector_called(l, WEFT_CACHE_IDS, 32);
    int64_t total = 0;
    for (size_t row = 0; row < l->rows; row++)
        total += l->lengths[row];
    WEFT_EXPECT(ids && ids->shape[0] == total, WEFT_E_SHAPE,
                "its lengths call for %" PRId64 " \"" WEFT_CACHE_IDS "\" of I32", total);
    weft_status status = WEFT_OK;
    int32_t *aligned = NULL;
    WEFT_ALLOC(aligned, (size_t)total);
    memcpy(aligned, ids->data, (size_t)total * sizeof *aligned);
    weft_tokens next = {aligned};
    for (size_t row = 0; row < l->rows; row++, next.ids += next.count) {
        next.count = (size_t)l->lengths[row];
        WEFT_TRY_IN(weft_model_check_ids(l->model, next), "row %zu", row);
        WEFT_TRY(weft_cache_note_ids(l->cache, row, next));
    }
done:
    free(aligned);
    return status;
}

static weft_status check_file(loader *l) {
    WEFT_RETURN_IF(check_header(l));
    WEFT_RETURN_IF(read_lengths(l));
    WEFT_RETURN_IF(weft_cache_create(l->model, l->rows, &l->cache));
    WEFT_RETURN_IF(read_ids(l));
    const weft_page_store *store = l->cache->store;
    for (size_t p = 0; p < store->pool_count; p++)
        for (size_t i = 0; i < store->pools[p].tensors.count; i++)
            WEFT_RETURN_IF(check_tensor(l, &store->pools[p], &store->pools[p].tensors.items[i]));
    return WEFT_OK;
}

static weft_status take_batch(void *user, const weft_page_batch *batch) {
    loader *l = user;
    l->next += weft_positions_to_pages(batch, l->next);
    return weft_state_store(l->cache->store->state, batch->tensor, batch->pages, batch->count,
                            batch->data);
}

static weft_status fill_cache(loader *l) {
    const weft_page_store *store = l->cache->store;
    WEFT_RETURN_IF(weft_cache_allot(l->cache, l->lengths));
    for (size_t p = 0; p < store->pool_count; p++)
        for (size_t i = 0; i < store->pools[p].tensors.count; i++) {
            const weft_paged_tensor *tensor = &store->pools[p].tensors.items[i];
            const DLTensor *saved = &weft_safetensors_find(l->file, tensor->name)->tensor;
            l->next = saved->data;
            WEFT_RETURN_IF(weft_visit_pages(l->cache, p, tensor, take_batch, l));
            weft_drop_mapped_pages(saved->data, (int64_t)weft_tensor_bytes(saved));
        }
    return WEFT_OK;
}

weft_status weft_cache_load(weft_model *model, const char *path, weft_cache **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model && path);
    WEFT_RETURN_IF(weft_model_check_context(model));
    weft_status status = WEFT_OK;
    loader l = {model};
    WEFT_TRY_IN(weft_safetensors_open(path, &l.file), "loading a KV cache");
    WEFT_TRY_IN(check_file(&l), "%s", path);
    WEFT_TRY_IN(fill_cache(&l), "%s", path);
done:
    status = weft_follow_first_rank(model->context, "loading a cache", status, NULL, 0);
    if (status)
        weft_cache_destroy(l.cache);
    else
        *out = l.cache;
    weft_safetensors_destroy(l.file);
    free(l.lengths);
    return status;
}
