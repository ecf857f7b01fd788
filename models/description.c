#include "models/description.h"

#include <inttypes.h>

/* The kinds of block that each place in a layer accepts. A new kind needs only a row here. */
typedef struct block_choice {
    const char *type;
    const weft_block_kind *kind;
} block_choice;

static const block_choice attention_kinds[] = {{"heads", &weft_heads_attention},
                                               {"latent", &weft_latent_attention}};
static const block_choice feed_forward_kinds[] = {{"dense", &weft_dense_feed_forward},
                                                  {"experts", &weft_experts_feed_forward}};

static weft_status read_block(const json_t *group, const char *key, const block_choice *choices,
                              size_t count, weft_arena *arena, weft_block *out) {
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    size_t choice = 0;
    WEFT_RETURN_IF(weft_json_object(group, key, WEFT_REQUIRED, &json));
    WEFT_TRY(
        weft_field_choice(json, "type", WEFT_REQUIRED, choices, sizeof *choices, count, &choice));
    out->kind = choices[choice].kind;
    out->settings = weft_arena_alloc(arena, out->kind->settings_size);
    WEFT_REQUIRE(out->settings, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(out->kind->read(json, out->settings));
    WEFT_TRY(weft_norm_part_read(json, "norm", WEFT_REQUIRED, &out->norm));
done:
    return weft_status_wrap(status, "%s", key);
}

static weft_status claim_layers(weft_description *description, const json_t *indices,
                                const weft_layer_parts *parts) {
    WEFT_EXPECT(json_array_size(indices), WEFT_E_INVALID, "\"indices\" is empty");
    for (size_t i = 0; i < json_array_size(indices); i++) {
        int64_t layer = 0;
        WEFT_EXPECT(weft_json_as_int(json_array_get(indices, i), &layer) && layer >= 0 &&
                        layer < description->layer_count,
                    WEFT_E_RANGE, "\"indices\" must list layers from 0 to %" PRId64,
                    description->layer_count - 1);
        WEFT_EXPECT(!description->layers[layer], WEFT_E_INVALID,
                    "\"indices\" lists layer %" PRId64 ", which already has a group", layer);
        description->layers[layer] = parts;
    }
    return WEFT_OK;
}

/* `rest` is the group without indices, which takes the layers that no other names. */
static weft_status read_group(weft_description *description, const json_t *group,
                              const weft_layer_parts **rest) {
    weft_arena *arena = &description->arena;
    weft_layer_parts *parts = weft_arena_alloc(arena, sizeof *parts);
    if (!parts)
        return weft_out_of_memory();
    json_t *indices = NULL;
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(group, "indices", "attention", "feed_forward"));
    WEFT_RETURN_IF(weft_json_array(group, "indices", WEFT_OPTIONAL, &indices));
    WEFT_RETURN_IF(read_block(group, "attention", attention_kinds, WEFT_COUNT(attention_kinds),
                              arena, &parts->attention));
    WEFT_RETURN_IF(read_block(group, "feed_forward", feed_forward_kinds,
                              WEFT_COUNT(feed_forward_kinds), arena, &parts->feed_forward));
    if (indices)
        return claim_layers(description, indices, parts);
    WEFT_EXPECT(!*rest, WEFT_E_INVALID, "\"indices\" is missing; only one group may leave it out");
    *rest = parts;
    return WEFT_OK;
}

static weft_status check_selections(const weft_description *description) {
    for (int64_t layer = 0; layer < description->layer_count; layer++) {
        const weft_block *attention = &description->layers[layer]->attention;
        weft_selection selection = attention->kind->selection(attention->settings);
        if (selection == WEFT_OWN_SELECTION)
            break;
        WEFT_EXPECT(selection != WEFT_SHARED_SELECTION, WEFT_E_INVALID,
                    "the \"indexer\" of layer %" PRId64 " is shared, but no earlier layer has one",
                    layer);
    }
    return WEFT_OK;
}

static weft_status read_layers(const json_t *json, weft_description *out) {
    json_t *groups = NULL;
    WEFT_RETURN_IF(
        weft_field_count(json, "layer_count", WEFT_REQUIRED, WEFT_MAX_LAYERS, &out->layer_count));
    WEFT_RETURN_IF(weft_json_array(json, "layers", WEFT_REQUIRED, &groups));
    out->layers = weft_arena_alloc(&out->arena, (size_t)out->layer_count * sizeof(void *));
    if (!out->layers)
        return weft_out_of_memory();
    const weft_layer_parts *rest = NULL;
    for (size_t i = 0; i < json_array_size(groups); i++)
        WEFT_RETURN_IF(
            weft_status_wrap(read_group(out, json_array_get(groups, i), &rest), "layers[%zu]", i));
    for (int64_t layer = 0; layer < out->layer_count; layer++) {
        if (!out->layers[layer])
            out->layers[layer] = rest;
        WEFT_EXPECT(out->layers[layer], WEFT_E_INVALID,
                    "\"layers\" has no group for layer %" PRId64, layer);
    }
    return check_selections(out);
}

static weft_status read_allow_unused(const json_t *json, weft_description *out) {
    const json_t *allowed = out->allow_unused = json_object_get(json, "allow_unused");
    bool valid =
        !allowed || json_is_null(allowed) || json_is_boolean(allowed) || json_is_array(allowed);
    for (size_t i = 0; i < json_array_size(allowed); i++)
        valid &= json_is_string(json_array_get(allowed, i));
    WEFT_EXPECT(valid, WEFT_E_INVALID, "\"allow_unused\" must be true, false or a list of strings");
    WEFT_EXPECT(json_array_size(allowed) <= WEFT_MAX_LAYERS, WEFT_E_RANGE,
                "\"allow_unused\" has more than the limit of %d entries", WEFT_MAX_LAYERS);
    return WEFT_OK;
}

static weft_status read_quantisation(const json_t *parent, weft_quantisation *out) {
    static const struct {
        const char *type;
        weft_quantisation_kind kind;
    } kinds[] = {{"fp8", WEFT_QUANTISED_FP8}, {"mxfp4", WEFT_QUANTISED_MXFP4}};
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    size_t kind = 0;
    WEFT_RETURN_IF(weft_json_object(parent, "quantisation", WEFT_OPTIONAL, &json));
    if (!json)
        return WEFT_OK;
    WEFT_TRY(WEFT_FIELD_CHOICE(json, "type", WEFT_REQUIRED, kinds, &kind));
    out->kind = kinds[kind].kind;
    if (out->kind == WEFT_QUANTISED_FP8) {
        WEFT_TRY(WEFT_FIELDS_ONLY(json, "type", "block"));
        WEFT_TRY(weft_field_block(json, "block", out->block));
    } else {
        WEFT_TRY(WEFT_FIELDS_ONLY(json, "type"));
    }
done:
    return weft_status_wrap(status, "quantisation");
}

static weft_status read_eos(const json_t *json, weft_description *out) {
    json_t *ids = NULL;
    WEFT_RETURN_IF(weft_json_array(json, "eos", WEFT_OPTIONAL, &ids));
    out->eos_count = json_array_size(ids);
    out->eos = weft_arena_alloc(&out->arena, (out->eos_count + 1) * sizeof *out->eos);
    if (!out->eos)
        return weft_out_of_memory();
    for (size_t i = 0; i < out->eos_count; i++) {
        int64_t id = 0;
        WEFT_EXPECT(weft_json_as_int(json_array_get(ids, i), &id) && id == (int32_t)id,
                    WEFT_E_INVALID, "\"eos\" must list token ids");
        out->eos[i] = (int32_t)id;
    }
    return WEFT_OK;
}

static weft_status read_embedding(const json_t *json, weft_description *out) {
    weft_status status = WEFT_OK;
    json_t *embedding = NULL;
    WEFT_RETURN_IF(weft_json_object(json, "embedding", WEFT_REQUIRED, &embedding));
    WEFT_TRY(WEFT_FIELDS_ONLY(embedding, "tokens", "positions", "scale"));
    WEFT_TRY(weft_field_positive(embedding, "scale", WEFT_OPTIONAL, &out->embedding_scale));
    WEFT_TRY(weft_json_string(embedding, "tokens", WEFT_REQUIRED, &out->token_table));
    WEFT_TRY(weft_json_string(embedding, "positions", WEFT_OPTIONAL, &out->position_table));
done:
    return weft_status_wrap(status, "embedding");
}

/* Every string but the checkpoint's path is a keyword, or a name that layers and experts repeat. */
static weft_status check_name_lengths(json_t *json) {
    WEFT_EXPECT(json_string_length(json) <= WEFT_MAX_TENSOR_NAME_BYTES, WEFT_E_RANGE,
                "a name is longer than the limit of %d bytes", WEFT_MAX_TENSOR_NAME_BYTES);
    for (size_t i = 0; i < json_array_size(json); i++)
        WEFT_RETURN_IF(check_name_lengths(json_array_get(json, i)));
    const char *key;
    json_t *member;
    json_object_foreach(json, key, member) {
        if (strcmp(key, "checkpoint") != 0)
            WEFT_RETURN_IF(weft_status_wrap(check_name_lengths(member), "%s", key));
    }
    return WEFT_OK;
}

weft_status weft_description_read(json_t *json, weft_description *out) {
    static const char *const formats[] = {WEFT_MODEL_FORMAT};
    static const char *const storages[] = {"f32", "f16", "bf16"};
    size_t format = 0, storage = 0;
    out->json = json_incref(json);
    WEFT_RETURN_IF(WEFT_FIELD_CHOICE(json, "format", WEFT_REQUIRED, formats, &format));
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "format", "checkpoint", "allow_unused", "storage",
                                    "vocabulary", "width", "context", "eos", "embedding",
                                    "layer_count", "layers", "final_norm", "head", "quantisation",
                                    "residual_scale", "logit_scale"));
    WEFT_RETURN_IF(check_name_lengths(json));
    WEFT_RETURN_IF(weft_json_string(json, "checkpoint", WEFT_OPTIONAL, &out->checkpoint));
    WEFT_RETURN_IF(read_allow_unused(json, out));
    WEFT_RETURN_IF(read_quantisation(json, &out->quantisation));
    WEFT_RETURN_IF(WEFT_FIELD_CHOICE(json, "storage", WEFT_OPTIONAL, storages, &storage));
    out->storage = weft_dtype_from_name(storages[storage]);
    WEFT_RETURN_IF(
        weft_field_count(json, "vocabulary", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->vocabulary));
    WEFT_RETURN_IF(weft_field_count(json, "width", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->width));
    WEFT_RETURN_IF(
        weft_field_count(json, "context", WEFT_REQUIRED, WEFT_MAX_CONTEXT, &out->context));
    out->embedding_scale = out->residual_scale = out->logit_scale = 1;
    WEFT_RETURN_IF(
        weft_field_positive(json, "residual_scale", WEFT_OPTIONAL, &out->residual_scale));
    WEFT_RETURN_IF(weft_field_positive(json, "logit_scale", WEFT_OPTIONAL, &out->logit_scale));
    WEFT_RETURN_IF(read_eos(json, out));
    WEFT_RETURN_IF(read_embedding(json, out));
    WEFT_RETURN_IF(read_layers(json, out));
    WEFT_RETURN_IF(weft_norm_part_read(json, "final_norm", WEFT_REQUIRED, &out->final_norm));
    out->head.unquantised = true;
    return weft_linear_part_read(json, "head", WEFT_REQUIRED, &out->head);
}

void weft_description_release(weft_description *description) {
    json_decref(description->json);
    weft_arena_release(&description->arena);
    *description = (weft_description){0};
}

int64_t weft_dense_layers(const weft_description *description) {
    int64_t count = 0;
    for (int64_t layer = 0; layer < description->layer_count; layer++) {
        const weft_block *attention = &description->layers[layer]->attention;
        count += attention->kind->selection(attention->settings) == WEFT_NO_SELECTION;
    }
    return count;
}

bool weft_delays_scales(const weft_description *description) {
    return description->fp8 && strcmp(description->fp8, "delayed") == 0;
}
