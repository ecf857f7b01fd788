#include "models/catalog.h"

#include "base/dtype.h"
#include "base/text.h"
#include "models/host_tensor.h"

static weft_status add_entry(weft_catalog *catalog, weft_catalog_entry *entry) {
    WEFT_RETURN_IF(WEFT_PUSH(&catalog->entries, entry));
    return weft_table_put_name(&catalog->by_name, entry->name, (int64_t)catalog->entries.count - 1);
}

/* Points `part` at a stored tensor, once that has the shape that the request implies. */
static weft_status map_part(const weft_checkpoint *checkpoint, const char *name, bool transposed,
                            DLTensor *part) {
    const char *file = NULL;
    const DLTensor *stored = weft_checkpoint_find(checkpoint, name, &file);
    WEFT_EXPECT(stored, WEFT_E_NOT_FOUND, "%s: tensor \"%s\" is missing", file, name);
    WEFT_EXPECT(weft_is_float(weft_dtype_from_dlpack(stored->dtype)), WEFT_E_UNSUPPORTED,
                "%s: tensor \"%s\" is %s, but a weight must be F32, F16 or BF16", file, name,
                weft_stored_type_name(stored->dtype));
    int64_t expected[2] = {part->shape[transposed], part->shape[!transposed]};
    WEFT_EXPECT(stored->ndim == part->ndim &&
                    memcmp(stored->shape, expected, (size_t)part->ndim * sizeof *expected) == 0,
                WEFT_E_SHAPE, "%s: tensor \"%s\" has shape %s instead of %s", file, name,
                weft_shape_in_words(stored->shape, stored->ndim).text,
                weft_shape_in_words(expected, part->ndim).text);
    part->data = stored->data;
    part->dtype = stored->dtype;
    return WEFT_OK;
}

static weft_status add_part(weft_catalog *catalog, const char *name, bool transposed,
                            weft_catalog_entry *entry) {
    size_t index = entry->part_count++;
    DLTensor *part = &entry->parts[index];
    *part =
        weft_host_tensor_of(name, catalog->storage, NULL, entry->part_shape, entry->rank).tensor;
    part->strides = transposed ? entry->strides : NULL;
    if (catalog->checkpoint)
        WEFT_RETURN_IF(map_part(catalog->checkpoint, name, transposed, part));
    /* Only f32 holds parts of different dtypes exactly. */
    weft_dtype dtype = weft_dtype_from_dlpack(part->dtype);
    entry->storage = index == 0 || dtype == entry->storage ? dtype : WEFT_F32;
    entry->shape[0] += entry->part_shape[0];
    entry->part_names[index] = weft_arena_copy(&catalog->arena, name, strlen(name) + 1);
    if (!entry->part_names[index])
        return weft_out_of_memory();
    return weft_table_put_name(&catalog->used_tensors, name, 1);
}

static weft_status add_stored(weft_catalog *catalog, const char *name,
                              const weft_stored_request *request, const weft_catalog_entry **out) {
    weft_catalog_entry *entry = weft_arena_alloc(&catalog->arena, sizeof *entry);
    const char *kept_name = weft_arena_copy(&catalog->arena, name, strlen(name) + 1);
    if (!entry || !kept_name)
        return weft_out_of_memory();
    *entry = (weft_catalog_entry){.name = kept_name,
                                  .role = request->role,
                                  .rank = request->role == WEFT_ROLE_MATRIX ? 2 : 1,
                                  .shape = {0, request->shape[1]},
                                  .part_shape = {request->shape[0], request->shape[1]},
                                  .strides = {1, request->shape[0]}};
    for (size_t i = 0; i < WEFT_MAX_JOINED && request->names[i]; i++)
        WEFT_RETURN_IF(add_part(catalog, request->names[i], request->transposed, entry));
    *out = entry;
    return add_entry(catalog, entry);
}

static bool serves(const weft_catalog_entry *entry, const weft_stored_request *request) {
    return entry->role == request->role && (entry->part_count > 1) == (request->names[1] != NULL) &&
           memcmp(entry->part_shape, request->shape, sizeof request->shape) == 0 &&
           (entry->parts[0].strides != NULL) == request->transposed;
}

weft_status weft_catalog_stored(weft_catalog *catalog, const weft_stored_request *request,
                                const weft_catalog_entry **out) {
    weft_status status = WEFT_OK;
    weft_text joined = {0};
    char *name = NULL;
    for (size_t i = 0; i < WEFT_MAX_JOINED && request->names[i]; i++)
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
    weft_catalog_entry *entry = weft_arena_alloc(&catalog->arena, sizeof *entry);
    float *values = weft_arena_alloc(&catalog->arena, (size_t)request->count * sizeof *values);
    const char *name = weft_arena_format(&catalog->arena, "computed.%zu.%s",
                                         catalog->by_settings.count, request->name);
    if (!entry || !values || !name)
        return weft_out_of_memory();
    for (int64_t i = 0; i < request->count; i++)
        values[i] = (float)request->element(request->settings, i);
    *entry = (weft_catalog_entry){.name = name,
                                  .role = WEFT_ROLE_COMPUTED,
                                  .storage = WEFT_F32,
                                  .rank = 1,
                                  .shape = {request->count},
                                  .part_count = 1};
    entry->parts[0] = weft_host_tensor_of(name, WEFT_F32, values, entry->shape, 1).tensor;
    *out = entry;
    WEFT_RETURN_IF(add_entry(catalog, entry));
    return weft_table_put(&catalog->by_settings, key, sizeof request->settings,
                          (int64_t)catalog->entries.count - 1);
}

static weft_status refuse_unused(const weft_catalog *catalog, const char *name) {
    const char *file = NULL;
    WEFT_EXPECT(!weft_checkpoint_find(catalog->checkpoint, name, &file) ||
                    weft_table_get_name(&catalog->used_tensors, name) >= 0,
                WEFT_E_SHAPE, "%s: tensor \"%s\" would go unused", file, name);
    return WEFT_OK;
}

static const char *weight_suffix(const char *name) {
    const char *suffix = strrchr(name, '.');
    return suffix && strcmp(suffix, ".weight") == 0 ? suffix : NULL;
}

weft_status weft_catalog_refuse_unused_weights(const weft_catalog *catalog, const char *prefix,
                                               size_t length) {
    const weft_safetensors *shard;
    for (size_t index = 0; (shard = weft_checkpoint_shard(catalog->checkpoint, index)); index++) {
        size_t count = 0;
        const weft_tensor *tensors = weft_safetensors_tensors(shard, &count);
        for (size_t i = 0; i < count; i++)
            if (strncmp(tensors[i].name, prefix, length) == 0 && weight_suffix(tensors[i].name))
                WEFT_RETURN_IF(refuse_unused(catalog, tensors[i].name));
    }
    return WEFT_OK;
}

static weft_status refuse_bias_beside(weft_catalog *catalog, const char *name) {
    const char *suffix = weight_suffix(name);
    if (!suffix)
        return WEFT_OK;
    const char *bias = weft_arena_format(&catalog->arena, "%.*s.bias", (int)(suffix - name), name);
    return bias ? refuse_unused(catalog, bias) : weft_out_of_memory();
}

weft_status weft_catalog_refuse_unused_biases(weft_catalog *catalog) {
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const weft_catalog_entry *entry = catalog->entries.items[i];
        for (size_t part = 0; entry->role != WEFT_ROLE_COMPUTED && part < entry->part_count; part++)
            WEFT_RETURN_IF(refuse_bias_beside(catalog, entry->part_names[part]));
    }
    return WEFT_OK;
}

weft_status weft_catalog_bind(const weft_catalog *catalog, weft_weights *weights) {
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const weft_catalog_entry *entry = catalog->entries.items[i];
        bool mapped = catalog->checkpoint && entry->role != WEFT_ROLE_COMPUTED;
        WEFT_RETURN_IF(weft_weights_add(weights, entry->name, entry->parts, entry->part_count,
                                        mapped ? WEFT_WEIGHT_MAPPED : 0));
    }
    return WEFT_OK;
}

void weft_catalog_release(weft_catalog *catalog) {
    free(catalog->entries.items);
    weft_table_release(&catalog->by_name);
    weft_table_release(&catalog->by_settings);
    weft_table_release(&catalog->used_tensors);
    free(catalog->drawn);
    weft_arena_release(&catalog->arena);
    *catalog = (weft_catalog){0};
}
