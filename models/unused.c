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
        WEFT_RETURN_IF(weft_catalog_refuse_unused_under(catalog, pattern, length, true));
    WEFT_RETURN_IF(weft_catalog_refuse_unused_biases(catalog));
    return number ? weft_catalog_refuse_unused_under(catalog, pattern, length, false) : WEFT_OK;
}
