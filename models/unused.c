#include "models/unused.h"

static bool is_excused(const json_t *prefixes, const char *name) {
    for (size_t i = 0; i < json_array_size(prefixes); i++) {
        const json_t *prefix = json_array_get(prefixes, i);
        if (strncmp(name, json_string_value(prefix), json_string_length(prefix)) == 0)
            return true;
    }
    return false;
}

/* Counts the tensors whose names start with one of `prefixes` as used. */
static weft_status excuse(weft_catalog *catalog, const json_t *prefixes) {
    const weft_safetensors *shard;
    for (size_t index = 0; (shard = weft_checkpoint_shard(catalog->checkpoint, index)); index++) {
        size_t count = 0;
        const weft_tensor *tensors = weft_safetensors_tensors(shard, &count);
        for (size_t i = 0; i < count; i++)
            if (is_excused(prefixes, tensors[i].name))
                WEFT_RETURN_IF(weft_table_put_name(&catalog->used_tensors, tensors[i].name, 1));
    }
    return WEFT_OK;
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

/* Tables that some checkpoints save although the settings imply them. */
static bool is_buffer(const char *name) {
    static const char *const endings[] = {".inv_freq", ".cos_cached", ".sin_cached", ".attn.bias",
                                          ".attn.masked_bias"};
    for (size_t i = 0; i < WEFT_COUNT(endings); i++) {
        size_t length = strlen(name), ending = strlen(endings[i]);
        if (length >= ending && strcmp(name + length - ending, endings[i]) == 0)
            return true;
    }
    return false;
}

/* Of all tensors, or only the ".weight"s, whose names start with `length` bytes of `prefix`. */
static weft_status refuse_unused_under(const weft_catalog *catalog, const char *prefix,
                                       size_t length, bool only_weights) {
    const weft_safetensors *shard;
    for (size_t index = 0; (shard = weft_checkpoint_shard(catalog->checkpoint, index)); index++) {
        size_t count = 0;
        const weft_tensor *tensors = weft_safetensors_tensors(shard, &count);
        for (size_t i = 0; i < count; i++) {
            const char *name = tensors[i].name;
            bool matters = only_weights ? weight_suffix(name) != NULL : !is_buffer(name);
            if (matters && strncmp(name, prefix, length) == 0)
                WEFT_RETURN_IF(refuse_unused(catalog, name));
        }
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

static weft_status refuse_unused_biases(weft_catalog *catalog) {
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const weft_catalog_entry *entry = catalog->entries.items[i];
        for (size_t part = 0; entry->role != WEFT_ROLE_COMPUTED && part < entry->part_count; part++)
            WEFT_RETURN_IF(refuse_bias_beside(catalog, entry->origins[part].name));
    }
    return WEFT_OK;
}

weft_status weft_check_unused(const weft_description *description, weft_catalog *catalog) {
    if (json_is_true(description->allow_unused))
        return WEFT_OK;
    WEFT_RETURN_IF(excuse(catalog, description->allow_unused));
    /* What comes before the layer's number, such as "model.layers.", starts all layers' tensors. */
    const char *pattern = description->layers[0]->attention.norm.weight;
    const char *number = strstr(pattern, WEFT_LAYER_MARK);
    size_t length = number ? (size_t)(number - pattern) : 0;
    /* A weight says best which part is missing, so it is named before its bias or scales. */
    if (number)
        WEFT_RETURN_IF(refuse_unused_under(catalog, pattern, length, true));
    WEFT_RETURN_IF(refuse_unused_biases(catalog));
    return number ? refuse_unused_under(catalog, pattern, length, false) : WEFT_OK;
}
