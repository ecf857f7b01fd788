#include "models/architectures/translation.h"

#include "models/description.h"

#include <string.h>

static const struct {
    const char *model_type;
    void (*translate)(weft_translation *t);
} architectures[] = {
    {"deepseek_v3", weft_translate_deepseek_v3},
    {"deepseek_v32", weft_translate_deepseek_v32},
    {"glm_moe_dsa", weft_translate_glm_moe_dsa},
    {"gpt2", weft_translate_gpt2},
    {"gpt_oss", weft_translate_gpt_oss},
    {"granitemoe", weft_translate_granitemoe},
    {"llama", weft_translate_llama},
    {"mistral", weft_translate_mistral},
    {"mixtral", weft_translate_mixtral},
    {"qwen2", weft_translate_qwen2},
    {"qwen3", weft_translate_qwen3},
    {"qwen3_moe", weft_translate_qwen3_moe},
};

const char *weft_config_prefix(const weft_translation *t, const char *prefix, const char *tensor) {
    return weft_checkpoint_find(t->checkpoint, tensor, NULL) ? "" : prefix;
}

/* Adds the module's tensors to `part`. Returns it, or null when memory runs out. */
static json_t *with_tensors(json_t *part, const char *prefix, const char *module, bool biased) {
    if (json_object_set_new(part, "weight", json_sprintf("%s%s.weight", prefix, module)) == 0 &&
        (!biased ||
         json_object_set_new(part, "bias", json_sprintf("%s%s.bias", prefix, module)) == 0))
        return part;
    json_decref(part);
    return NULL;
}

json_t *weft_config_linear(const char *prefix, const char *module, unsigned traits) {
    json_t *part = traits & WEFT_TRANSPOSED ? json_pack("{s:b}", "transposed", 1) : json_object();
    return with_tensors(part, prefix, module, traits & WEFT_BIASED);
}

json_t *weft_config_rms_norm(const char *prefix, const char *module, double eps) {
    return with_tensors(json_pack("{s:s, s:f}", "type", "rms", "eps", eps), prefix, module, false);
}

json_t *weft_config_layer_norm(const char *prefix, const char *module, double eps) {
    return with_tensors(json_pack("{s:s, s:f}", "type", "layer", "eps", eps), prefix, module, true);
}

static void note_jansson(weft_translation *t, int result) {
    if (result != 0)
        weft_config_note(t, weft_out_of_memory());
}

void weft_config_set(weft_translation *t, json_t *object, const char *key, json_t *value) {
    note_jansson(t, json_object_set_new(object, key, value));
}

void weft_config_merge(weft_translation *t, json_t *members) {
    note_jansson(t, json_object_update_new(t->description, members));
}

void weft_config_allow_unused(weft_translation *t, json_t *prefix) {
    static const char key[] = "allow_unused";
    if (!json_object_get(t->description, key))
        weft_config_set(t, t->description, key, json_array());
    note_jansson(t, json_array_append_new(json_object_get(t->description, key), prefix));
}

void weft_config_layer(weft_translation *t, json_t *attention, json_t *feed_forward) {
    json_t *groups = json_object_get(t->description, "layers"), *group = NULL;
    json_t *count = json_object_get(t->description, "layer_count");
    for (size_t i = 0; !group && i < json_array_size(groups); i++) {
        json_t *known = json_array_get(groups, i);
        if (json_equal(json_object_get(known, "attention"), attention) &&
            json_equal(json_object_get(known, "feed_forward"), feed_forward))
            group = known;
    }
    if (!group) {
        group = json_pack("{s:[], s:O, s:O}", "indices", "attention", attention, "feed_forward",
                          feed_forward);
        note_jansson(t, json_array_append_new(groups, group));
    }
    json_int_t layer = json_integer_value(count);
    if (!t->status)
        note_jansson(t,
                     json_array_append_new(json_object_get(group, "indices"), json_integer(layer)));
    json_integer_set(count, layer + 1);
    json_decref(attention);
    json_decref(feed_forward);
}

static bool differ(const DLTensor *a, const DLTensor *b) {
    size_t bytes = weft_tensor_bytes(a);
    return bytes != weft_tensor_bytes(b) || memcmp(a->data, b->data, bytes) != 0;
}

void weft_config_ends(weft_translation *t, const char *prefix, const char *tokens, bool tied) {
    static const char head[] = "lm_head.weight";
    json_t *table = json_sprintf("%s%s.weight", prefix, tokens);
    const DLTensor *stored_head = weft_checkpoint_find(t->checkpoint, head, NULL);
    const DLTensor *stored_table =
        table ? weft_checkpoint_find(t->checkpoint, json_string_value(table), NULL) : NULL;
    /* A file holds a tied pair once, and some writers keep the head's name. */
    if (table && tied && stored_head && !stored_table)
        note_jansson(t, json_string_set(table, head));
    /* A head that was trained apart counts whatever the config says, as in transformers. */
    tied = tied && !(stored_head && stored_table && differ(stored_head, stored_table));
    weft_config_merge(t, json_pack("{s:{s:O}, s:{s:s}}", "embedding", "tokens", table, "head",
                                   "weight", tied ? json_string_value(table) : head));
    json_decref(table);
}

weft_status weft_translate_eos(const json_t *config, json_t *description) {
    static const char key[] = "eos_token_id";
    if (!weft_field_given(config, key))
        return WEFT_OK;
    json_t *given = json_object_get(config, key);
    json_t *ids = json_is_array(given) ? json_incref(given) : json_pack("[O]", given);
    if (json_object_set_new(description, "eos", ids) != 0)
        return weft_out_of_memory();
    int64_t id;
    for (size_t i = 0; i < json_array_size(ids); i++)
        WEFT_EXPECT(weft_json_as_int(json_array_get(ids, i), &id), WEFT_E_INVALID,
                    "\"%s\" must be an integer or a list of integers", key);
    return WEFT_OK;
}

/* An absent key means 2, and null means none. */
static weft_status translate_first_eos(const json_t *config, json_t *description) {
    if (json_object_get(config, "eos_token_id"))
        return weft_translate_eos(config, description);
    return json_object_set_new(description, "eos", json_pack("[i]", 2)) == 0 ? WEFT_OK
                                                                             : weft_out_of_memory();
}

/* Only a hint: a checkpoint's tensors say for themselves. */
static const char *storage_of(const json_t *config) {
    const char *key = weft_field_given(config, "dtype") ? "dtype" : "torch_dtype";
    const char *name = json_string_value(json_object_get(config, key));
    if (name && strcmp(name, "bfloat16") == 0)
        return "bf16";
    return name && strcmp(name, "float16") == 0 ? "f16" : "f32";
}

static weft_status translate_quantisation(const json_t *config, json_t *description) {
    static const char key[] = "quantization_config";
    static const char *const methods[] = {"mxfp4", "fp8"}, *const formats[] = {"e4m3"};
    weft_status status = WEFT_OK;
    json_t *settings = NULL;
    size_t is_fp8 = 0;
    int64_t block[2] = {0};
    WEFT_RETURN_IF(weft_json_object(config, key, WEFT_OPTIONAL, &settings));
    if (!settings)
        return WEFT_OK;
    WEFT_TRY(WEFT_FIELD_CHOICE(settings, "quant_method", WEFT_REQUIRED, methods, &is_fp8));
    if (is_fp8) {
        WEFT_TRY(WEFT_FIELD_CHOICE(settings, "fmt", WEFT_OPTIONAL, formats, &(size_t){0}));
        WEFT_TRY(weft_field_block(settings, "weight_block_size", block));
    }
    json_t *part = is_fp8 ? json_pack("{s:s, s:[I, I]}", "type", "fp8", "block",
                                      (json_int_t)block[0], (json_int_t)block[1])
                          : json_pack("{s:s}", "type", "mxfp4");
    WEFT_REQUIRE(json_object_set_new(description, "quantisation", part) == 0, WEFT_E_MEMORY,
                 "out of memory");
done:
    return weft_status_wrap(status, "%s", key);
}

/* Settings that change any architecture's results. */
static weft_status refuse_unimplemented(const json_t *config) {
    bool causal = true, cross = false;
    WEFT_RETURN_IF(weft_json_bool(config, "is_causal", WEFT_OPTIONAL, &causal));
    WEFT_EXPECT(causal, WEFT_E_UNSUPPORTED, "\"is_causal\" is false, but weft runs only decoders");
    WEFT_RETURN_IF(weft_json_bool(config, "add_cross_attention", WEFT_OPTIONAL, &cross));
    WEFT_EXPECT(!cross, WEFT_E_UNSUPPORTED,
                "\"add_cross_attention\" is true, but weft runs no encoder");
    return WEFT_OK;
}

weft_status weft_translate_config(const json_t *config, const weft_checkpoint *checkpoint,
                                  json_t **out) {
    size_t index = 0;
    WEFT_RETURN_IF(WEFT_FIELD_CHOICE(config, "model_type", WEFT_REQUIRED, architectures, &index));
    WEFT_RETURN_IF(refuse_unimplemented(config));
    weft_translation t = {.config = config, .checkpoint = checkpoint};
    /* The nulls hold places, so that the members come out in the order of the manual. */
    t.description =
        json_pack("{s:s, s:s, s:n, s:n, s:n, s:[], s:n, s:i, s:[], s:n, s:n}", "format",
                  WEFT_MODEL_FORMAT, "storage", storage_of(config), "vocabulary", "width",
                  "context", "eos", "embedding", "layer_count", 0, "layers", "final_norm", "head");
    if (!t.description)
        return weft_out_of_memory();
    weft_config_note(&t, translate_quantisation(config, t.description));
    architectures[index].translate(&t);
    json_t *groups = json_object_get(t.description, "layers");
    if (json_array_size(groups) == 1)
        json_object_del(json_array_get(groups, 0), "indices");
    if (weft_config_note(&t, translate_first_eos(config, t.description)))
        *out = t.description;
    else
        json_decref(t.description);
    return t.status;
}
