/* Rotary settings. Older configs have "rope_theta" and "rope_scaling" at the top; newer ones put
 * both into "rope_parameters". */
#include "models/architectures/translation.h"

#include "models/parts/parts.h"

#include <math.h>

enum { DEFAULT, LINEAR, LLAMA3, YARN };
static const char *const kinds[] = {"default", "linear", "llama3", "yarn"};
static const char *const settings_keys[] = {"rope_parameters", "rope_scaling"};
static const char original_key[] = "original_max_position_embeddings";

static weft_status copy_positive(const json_t *from, const char *key, weft_need need, json_t *to,
                                 const char *new_key) {
    double value = 0;
    WEFT_RETURN_IF(weft_field_positive(from, key, need, &value));
    if (value > 0 && json_object_set_new(to, new_key, json_real(value)) != 0)
        return weft_out_of_memory();
    return WEFT_OK;
}

static weft_status add_yarn(const json_t *settings, double factor, json_t *scaling) {
    double mscale = 0, mscale_all_dim = 0;
    bool truncate = true;
    WEFT_RETURN_IF(copy_positive(settings, "beta_fast", WEFT_OPTIONAL, scaling, "beta_fast"));
    WEFT_RETURN_IF(copy_positive(settings, "beta_slow", WEFT_OPTIONAL, scaling, "beta_slow"));
    WEFT_RETURN_IF(weft_json_bool(settings, "truncate", WEFT_OPTIONAL, &truncate));
    WEFT_RETURN_IF(weft_field_non_negative(settings, "mscale", WEFT_OPTIONAL, &mscale));
    WEFT_RETURN_IF(
        weft_field_non_negative(settings, "mscale_all_dim", WEFT_OPTIONAL, &mscale_all_dim));
    int failed = truncate ? 0 : json_object_set_new(scaling, "truncate", json_false());
    if (mscale > 0 && mscale_all_dim > 0) {
        double amplitude =
            weft_yarn_amplitude(factor, mscale) / weft_yarn_amplitude(factor, mscale_all_dim);
        failed |= json_object_set_new(scaling, "amplitude", json_real(amplitude));
    }
    if (failed)
        return weft_out_of_memory();
    return copy_positive(settings, "attention_factor", WEFT_OPTIONAL, scaling, "amplitude");
}

static weft_status add_llama3(const json_t *settings, json_t *scaling) {
    static const char low[] = "low_freq_factor", high[] = "high_freq_factor";
    WEFT_RETURN_IF(copy_positive(settings, low, WEFT_REQUIRED, scaling, low));
    return copy_positive(settings, high, WEFT_REQUIRED, scaling, high);
}

static weft_status read_kind(const json_t *settings, size_t *kind) {
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)settings, key, member) {
        WEFT_EXPECT(!json_is_object(member), WEFT_E_UNSUPPORTED,
                    "\"%s\": this architecture has no rope per layer type", key);
    }
    bool older = !weft_field_given(settings, "rope_type") && weft_field_given(settings, "type");
    /* A factor without a kind must not pass as unscaled. */
    weft_need need = weft_field_given(settings, "factor") ? WEFT_REQUIRED : WEFT_OPTIONAL;
    return WEFT_FIELD_CHOICE(settings, older ? "type" : "rope_type", need, kinds, kind);
}

static weft_status add_scaling(const json_t *config, const json_t *settings, json_t *rope,
                               json_int_t *context) {
    size_t kind = DEFAULT;
    WEFT_RETURN_IF(read_kind(settings, &kind));
    if (kind == DEFAULT)
        return WEFT_OK;
    double original = (double)*context;
    WEFT_RETURN_IF(weft_field_positive(settings, original_key, WEFT_OPTIONAL, &original));
    WEFT_RETURN_IF(weft_field_positive(config, original_key, WEFT_OPTIONAL, &original));
    double factor = (double)*context / original;
    bool implied = kind == YARN && json_is_null(json_object_get(settings, "factor"));
    WEFT_RETURN_IF(
        weft_field_positive(settings, "factor", implied ? WEFT_OPTIONAL : WEFT_REQUIRED, &factor));
    json_t *scaling = json_pack("{s:s, s:f}", "type", kinds[kind], "factor", factor);
    if (json_object_set_new(rope, "scaling", scaling) != 0)
        return weft_out_of_memory();
    if (kind == LINEAR)
        return WEFT_OK;
    if (json_object_set_new(scaling, "original_context", json_real(original)) != 0)
        return weft_out_of_memory();
    if (kind == LLAMA3)
        return add_llama3(settings, scaling);
    /* Qwen's way to a longer context is to add YaRN and leave max_position_embeddings alone. */
    *context = (json_int_t)fmax((double)*context, fmin(factor * original, WEFT_MAX_CONTEXT));
    return add_yarn(settings, factor, scaling);
}

/* What may stand at the top or in either object; the later call wins. */
static weft_status add_common(const json_t *object, json_t *rope) {
    double share = 1;
    WEFT_RETURN_IF(weft_json_real(object, "partial_rotary_factor", WEFT_OPTIONAL, &share));
    WEFT_EXPECT(share == 1, WEFT_E_UNSUPPORTED,
                "\"partial_rotary_factor\" must be 1 in this architecture");
    return copy_positive(object, "rope_theta", WEFT_OPTIONAL, rope, "base");
}

/* The key whose object counts, or null. */
static const char *settings_key(const json_t *config) {
    const char *chosen = NULL;
    for (size_t i = 0; i < WEFT_COUNT(settings_keys); i++)
        if (json_object_size(json_object_get(config, settings_keys[i])))
            chosen = settings_keys[i];
    return chosen;
}

const json_t *weft_config_rope_settings(const weft_translation *t) {
    const char *key = settings_key(t->config);
    return key ? json_object_get(t->config, key) : NULL;
}

static weft_status fill(const json_t *config, const json_t *usual, json_t *rope,
                        json_int_t *context) {
    WEFT_RETURN_IF(add_common(config, rope));
    for (size_t i = 0; i < WEFT_COUNT(settings_keys); i++) {
        const char *key = settings_keys[i];
        json_t *settings = NULL;
        WEFT_RETURN_IF(weft_json_object(config, key, WEFT_OPTIONAL, &settings));
        if (!json_object_size(settings))
            continue;
        size_t kind = DEFAULT;
        WEFT_RETURN_IF(weft_status_wrap(add_common(settings, rope), "%s", key));
        WEFT_RETURN_IF(weft_status_wrap(read_kind(settings, &kind), "%s", key));
    }
    const char *chosen = settings_key(config);
    if (!chosen)
        return usual ? add_scaling(config, usual, rope, context) : WEFT_OK;
    return weft_status_wrap(add_scaling(config, json_object_get(config, chosen), rope, context),
                            "%s", chosen);
}

json_t *weft_config_rope(weft_translation *t, const weft_rope_defaults *defaults,
                         json_int_t *context) {
    json_t *rope = json_pack("{s:f}", "base", defaults->base > 0 ? defaults->base : 10000.0);
    weft_config_note(t, rope ? fill(t->config, defaults->settings, rope, context)
                             : weft_out_of_memory());
    return rope;
}
