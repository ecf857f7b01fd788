#include "models/catalog.h"

#include "base/dtype.h"
#include "base/limits.h"
#include "base/text.h"
#include "models/catalog_part.h"
#include "models/host_tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

static weft_status add_entry(weft_catalog *catalog, weft_catalog_entry *entry) {
    entry->index = catalog->entries.count;
    WEFT_RETURN_IF(WEFT_PUSH(&catalog->entries, entry));
    return weft_table_put_name(&catalog->by_name, entry->name, (int64_t)catalog->entries.count - 1);
}

weft_dtype weft_quantisation_encoding(const weft_quantisation *quantisation) {
    if (quantisation->kind == WEFT_QUANTISED_FP8)
        return weft_fp8_encoding(quantisation->block[1]);
    return quantisation->kind == WEFT_QUANTISED_MXFP4 ? WEFT_MXFP4 : WEFT_DTYPE_NONE;
}

static size_t joined_count(const weft_stored_request *request) {
    size_t count = 0;
    while (count < WEFT_MAX_JOINED && request->names[count])
        count++;
    return count;
}

static bool is_transposed(const weft_stored_request *request) {
    return request->transposed && request->role == WEFT_ROLE_MATRIX;
}

const char *weft_numbered_name(weft_arena *arena, const char *pattern, const char *mark,
                               int64_t number) {
    char digits[24];
    size_t length = (size_t)snprintf(digits, sizeof digits, "%" PRId64, number);
    weft_text name = {0};
    for (const char *at; (at = strstr(pattern, mark)); pattern = at + strlen(mark)) {
        weft_text_append(&name, pattern, (size_t)(at - pattern));
        weft_text_append(&name, digits, length);
    }
    weft_text_append(&name, pattern, strlen(pattern));
    const char *kept = name.failed ? NULL : weft_arena_copy(arena, name.items, name.count + 1);
    weft_text_release(&name);
    return kept;
}

/* Its name is null when memory runs out. */
static weft_part_origin origin_of(weft_arena *arena, const char *pattern, int64_t expert,
                                  int64_t experts) {
    if (!experts || !strstr(pattern, WEFT_EXPERT_MARK))
        return (weft_part_origin){weft_arena_format(arena, "%s", pattern), experts, expert};
    return (weft_part_origin){.name = weft_numbered_name(arena, pattern, WEFT_EXPERT_MARK, expert)};
}

static weft_status add_parts(weft_catalog *catalog, const weft_stored_request *request,
                             weft_catalog_entry *entry) {
    size_t joined = joined_count(request);
    for (size_t i = 0; i < entry->part_count; i++) {
        weft_dtype storage = catalog->storage;
        entry->origins[i] = origin_of(&catalog->arena, request->names[i % joined],
                                      (int64_t)(i / joined), request->experts);
        if (!entry->origins[i].name)
            return weft_out_of_memory();
        DLTensor *part = &entry->parts[i].codes;
        *part = weft_host_tensor_of(NULL, storage, NULL, entry->part_shape,
                                    entry->role == WEFT_ROLE_MATRIX ? 2 : 1)
                    .tensor;
        /* Random experts are drawn as kernels want them, which saves a copy. */
        if (entry->transposed && (catalog->checkpoint || !entry->experts))
            part->strides = entry->strides;
        if (catalog->checkpoint)
            WEFT_RETURN_IF(weft_catalog_map_part(catalog, entry, i, &storage));
        /* Only f32 holds parts of different dtypes exactly. */
        entry->storage = i == 0 || storage == entry->storage ? storage : WEFT_F32;
        entry->has_gradient |= !request->frozen && !weft_has_scales(&entry->parts[i]);
    }
    return WEFT_OK;
}

/* With no checkpoint to say, what published ones would quantise. */
static void presume_quantised(const weft_catalog *catalog, const weft_stored_request *request,
                              weft_catalog_entry *entry) {
    weft_dtype encoding = weft_quantisation_encoding(&catalog->quantisation);
    bool applies = encoding == WEFT_MXFP4
                       ? request->experts && request->shape[1] % WEFT_MXFP4_BLOCK == 0
                       : request->experts || request->quantisable;
    if (!encoding || !applies || request->role != WEFT_ROLE_MATRIX)
        return;
    entry->storage = encoding;
    entry->has_gradient = false;
}

/* Quantised rows cannot be gathered. */
static weft_sharing sharing_of(const weft_catalog *catalog, const weft_stored_request *request,
                               const weft_catalog_entry *entry) {
    if (request->experts && catalog->shares_experts)
        return WEFT_SHARE_EXPERTS;
    if (request->of_vocabulary && catalog->shares_vocabulary)
        return WEFT_SHARE_VOCABULARY;
    bool is_plain_matrix = request->role == WEFT_ROLE_MATRIX && weft_is_float(entry->storage);
    return catalog->shares_matrices && is_plain_matrix ? WEFT_SHARE_AT_REST : WEFT_SHARE_NOTHING;
}

static weft_status add_stored(weft_catalog *catalog, const char *name,
                              const weft_stored_request *request, const weft_catalog_entry **out) {
    weft_arena *arena = &catalog->arena;
    size_t joined = joined_count(request), count = joined * (size_t)weft_max(request->experts, 1);
    catalog->part_count += count;
    WEFT_EXPECT(catalog->part_count <= WEFT_MAX_TENSORS, WEFT_E_RANGE,
                "the model has more than the limit of %d tensors, counting each expert's",
                WEFT_MAX_TENSORS);
    weft_catalog_entry *entry = weft_arena_alloc(arena, sizeof *entry);
    if (!entry)
        return weft_out_of_memory();
    *entry =
        (weft_catalog_entry){.name = weft_arena_format(arena, "%s", name),
                             .role = request->role,
                             .dtype = request->dtype,
                             .decays = request->role == WEFT_ROLE_MATRIX && !request->never_decays,
                             .of_indexer = request->of_indexer,
                             .transposed = is_transposed(request),
                             .experts = request->experts,
                             .part_count = count,
                             .origins = weft_arena_alloc(arena, count * sizeof *entry->origins),
                             .parts = weft_arena_alloc(arena, count * sizeof *entry->parts),
                             .part_shape = {request->shape[0], request->shape[1]},
                             .strides = {1, request->shape[0]}};
    if (!entry->name || !entry->origins || !entry->parts)
        return weft_out_of_memory();
    if (request->experts)
        entry->shape[entry->rank++] = request->experts;
    entry->shape[entry->rank++] = (int64_t)joined * request->shape[0];
    if (request->role == WEFT_ROLE_MATRIX)
        entry->shape[entry->rank++] = request->shape[1];
    WEFT_RETURN_IF(add_parts(catalog, request, entry));
    if (!catalog->checkpoint)
        presume_quantised(catalog, request, entry);
    entry->sharing = sharing_of(catalog, request, entry);
    *out = entry;
    return add_entry(catalog, entry);
}

static bool serves(const weft_catalog_entry *entry, const weft_stored_request *request) {
    return entry->role == request->role && entry->experts == request->experts &&
           entry->part_count == joined_count(request) * (size_t)weft_max(request->experts, 1) &&
           memcmp(entry->part_shape, request->shape, sizeof request->shape) == 0 &&
           entry->transposed == is_transposed(request);
}

weft_status weft_catalog_stored(weft_catalog *catalog, const weft_stored_request *request,
                                const weft_catalog_entry **out) {
    weft_status status = WEFT_OK;
    weft_text joined = {0};
    char *name = NULL;
    for (size_t i = 0; i < joined_count(request); i++)
        weft_text_printf(&joined, "%s%s", i ? "+" : "", request->names[i]);
    WEFT_TRY(weft_text_take(&joined, &name));
    int64_t known = weft_table_get_name(&catalog->by_name, name);
    if (known < 0) {
        WEFT_TRY(add_stored(catalog, name, request, out));
    } else {
        *out = catalog->entries.items[known];
        WEFT_REQUIRE(serves(*out, request), WEFT_E_SHAPE,
                     "tensor \"%s\" is used twice, in different shapes or roles", name);
    }
done:
    free(name);
    return status;
}

weft_status weft_catalog_computed(weft_catalog *catalog, const weft_computed_request *request,
                                  const weft_catalog_entry **out) {
    const void *key = &request->settings;
    int64_t known = weft_table_get(&catalog->by_settings, key, sizeof request->settings);
    if (known >= 0) {
        *out = catalog->entries.items[known];
        return WEFT_OK;
    }
    WEFT_EXPECT(request->count <= request->most, WEFT_E_RANGE,
                "\"%s\" would have %" PRId64 " entries, and the limit is %" PRId64, request->name,
                request->count, request->most);
    weft_catalog_entry *entry = weft_arena_alloc(&catalog->arena, sizeof *entry);
    float *values = weft_arena_alloc(&catalog->arena, (size_t)request->count * sizeof *values);
    const char *name = weft_arena_format(&catalog->arena, "computed.%zu.%s",
                                         catalog->by_settings.count, request->name);
    weft_scaled_matrix *part = weft_arena_alloc(&catalog->arena, sizeof *part);
    if (!entry || !values || !name || !part)
        return weft_out_of_memory();
    for (int64_t i = 0; i < request->count; i++)
        values[i] = (float)request->element(request->settings, i);
    *entry = (weft_catalog_entry){.name = name,
                                  .role = WEFT_ROLE_COMPUTED,
                                  .storage = WEFT_F32,
                                  .rank = 1,
                                  .shape = {request->count},
                                  .part_count = 1,
                                  .parts = part};
    part->codes = weft_host_tensor_of(name, WEFT_F32, values, entry->shape, 1).tensor;
    *out = entry;
    WEFT_RETURN_IF(add_entry(catalog, entry));
    return weft_table_put(&catalog->by_settings, key, sizeof request->settings,
                          (int64_t)catalog->entries.count - 1);
}

weft_status weft_catalog_bind(const weft_catalog *catalog, weft_weights *weights) {
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const weft_catalog_entry *entry = catalog->entries.items[i];
        bool mapped = catalog->checkpoint && entry->role != WEFT_ROLE_COMPUTED;
        WEFT_RETURN_IF(weft_weights_add_scaled(
            weights, entry->name, entry->random ? &entry->random->matrix : entry->parts,
            entry->random ? 1 : entry->part_count, mapped ? WEFT_WEIGHT_MAPPED : 0));
    }
    return WEFT_OK;
}

void weft_catalog_release(weft_catalog *catalog) {
    free(catalog->cache.windows.items);
    free(catalog->cache.tensors.items);
    free(catalog->entries.items);
    weft_table_release(&catalog->by_name);
    weft_table_release(&catalog->by_settings);
    weft_table_release(&catalog->used_tensors);
    if (catalog->drawn)
        munmap(catalog->drawn, catalog->drawn_bytes);
    weft_arena_release(&catalog->arena);
    *catalog = (weft_catalog){0};
}
