/* Reading the keys of a config. */
#include "models/architectures/translation.h"

#include <inttypes.h>

bool weft_config_note(weft_translation *t, weft_status status) {
    t->status = weft_status_first(t->status, status);
    return t->status == WEFT_OK;
}

const char *weft_config_spelling(const weft_translation *t, const char *own, const char *alias) {
    return weft_field_given(t->config, alias) ? alias : own;
}

json_int_t weft_config_count(weft_translation *t, const char *key, int64_t fallback,
                             int64_t limit) {
    weft_need need = fallback ? WEFT_OPTIONAL : WEFT_REQUIRED;
    int64_t value = fallback;
    weft_config_note(t, weft_field_count(t->config, key, need, limit, &value));
    if (!t->status && value > limit)
        weft_config_note(t, WEFT_FAIL(WEFT_E_RANGE,
                                      "\"%s\" is absent, and its default of %" PRId64
                                      " exceeds %" PRId64,
                                      key, value, limit));
    return t->status ? 1 : value;
}

json_int_t weft_config_amount(weft_translation *t, const char *key, int64_t fallback,
                              int64_t limit) {
    int64_t value = fallback;
    if (weft_config_note(t, weft_json_int(t->config, key, WEFT_OPTIONAL, &value)) &&
        (value < 0 || value > limit))
        weft_config_note(t, WEFT_FAIL(WEFT_E_RANGE,
                                      "\"%s\" is %" PRId64 ", but must be from 0 to %" PRId64, key,
                                      value, limit));
    return t->status ? 0 : value;
}

/* For a key that has a default but no meaning for null. */
static weft_need needed_if_present(const weft_translation *t, const char *key) {
    return json_object_get(t->config, key) ? WEFT_REQUIRED : WEFT_OPTIONAL;
}

double weft_config_positive(weft_translation *t, const char *key, double fallback) {
    double value = fallback;
    weft_status status = weft_field_positive(t->config, key, needed_if_present(t, key), &value);
    return weft_config_note(t, status) ? value : 1;
}

bool weft_config_flag(weft_translation *t, const char *key, bool fallback) {
    /* transformers tests these keys for truth, and None is false. */
    if (json_is_null(json_object_get(t->config, key)))
        return false;
    weft_config_note(t, weft_json_bool(t->config, key, WEFT_OPTIONAL, &fallback));
    return fallback;
}

double weft_config_epsilon(weft_translation *t, const char *key, double fallback) {
    weft_config_note(t,
                     weft_field_non_negative(t->config, key, needed_if_present(t, key), &fallback));
    return fallback;
}

const char *weft_config_activation(weft_translation *t, const char *key, const char *fallback) {
    static const char *const names[][2] = {
        {"silu", "silu"},           {"swish", "silu"},         {"gelu", "gelu"},
        {"gelu_python", "gelu"},    {"gelu_new", "gelu_tanh"}, {"gelu_pytorch_tanh", "gelu_tanh"},
        {"gelu_fast", "gelu_tanh"}, {"relu", "relu"},          {"sigmoid", "sigmoid"},
    };
    size_t index = WEFT_COUNT(names);
    weft_config_note(t,
                     WEFT_FIELD_CHOICE(t->config, key, needed_if_present(t, key), names, &index));
    return index < WEFT_COUNT(names) ? names[index][1] : fallback;
}

void weft_config_divisible(weft_translation *t, const char *whole_key, int64_t whole,
                           const char *part_key, int64_t part) {
    if (whole % part != 0)
        weft_config_note(t, WEFT_FAIL(WEFT_E_SHAPE,
                                      "\"%s\" (%" PRId64 ") must be a multiple of \"%s\" (%" PRId64
                                      ")",
                                      whole_key, whole, part_key, part));
}

void weft_config_even(weft_translation *t, const char *key, int64_t value) {
    if (value % 2)
        weft_config_note(t, WEFT_FAIL(WEFT_E_SHAPE, "\"%s\" comes to %" PRId64 ", but must be even",
                                      key, value));
}
