/* Translating a Hugging Face config.json into a description.
 *
 * A translation keeps its first error, so that an architecture reads as a list of facts. Getters
 * return a harmless value after one, and the JSON that is built from it is discarded. */
#ifndef WEFT_MODELS_TRANSLATION_H
#define WEFT_MODELS_TRANSLATION_H

#include "models/checkpoint.h"
#include "models/fields.h"

/* `checkpoint` may be null; it only settles which names the tensors go by. Errors name the field.
 */
weft_status weft_translate_config(const json_t *config, const weft_checkpoint *checkpoint,
                                  json_t **out);

/* Makes the file's "eos_token_id", if it has one, the description's "eos". */
weft_status weft_translate_eos(const json_t *config, json_t *description);

typedef struct weft_translation {
    const json_t *config;
    const weft_checkpoint *checkpoint;
    json_t *description;
    weft_status status;
} weft_translation;

void weft_translate_deepseek_v3(weft_translation *t);
void weft_translate_deepseek_v32(weft_translation *t);
void weft_translate_glm_moe_dsa(weft_translation *t);
void weft_translate_gpt2(weft_translation *t);
void weft_translate_gpt_oss(weft_translation *t);
void weft_translate_granitemoe(weft_translation *t);
void weft_translate_llama(weft_translation *t);
void weft_translate_mistral(weft_translation *t);
void weft_translate_mixtral(weft_translation *t);
void weft_translate_qwen2(weft_translation *t);
void weft_translate_qwen3(weft_translation *t);
void weft_translate_qwen3_moe(weft_translation *t);

/* Keeps `status` if it is the first error. Returns whether there has been none. */
bool weft_config_note(weft_translation *t, weft_status status);

/* transformers takes some keys by a second name too, and prefers that. */
const char *weft_config_spelling(const weft_translation *t, const char *own, const char *alias);

/* A fallback of 0 makes the key required. */
json_int_t weft_config_count(weft_translation *t, const char *key, int64_t fallback, int64_t limit);
/* An optional count that may be 0. */
json_int_t weft_config_amount(weft_translation *t, const char *key, int64_t fallback,
                              int64_t limit);

double weft_config_positive(weft_translation *t, const char *key, double fallback);
bool weft_config_flag(weft_translation *t, const char *key, bool fallback);
double weft_config_epsilon(weft_translation *t, const char *key, double fallback);
const char *weft_config_activation(weft_translation *t, const char *key, const char *fallback);

/* Demands that the value of `whole_key` is a multiple of that of `part_key`. */
void weft_config_divisible(weft_translation *t, const char *whole_key, int64_t whole,
                           const char *part_key, int64_t part);

void weft_config_even(weft_translation *t, const char *key, int64_t value);

typedef struct weft_rope_defaults {
    double base;            /* 0 for 10000. */
    const json_t *settings; /* In a config's words, or null. */
} weft_rope_defaults;

/* The "rope" part, from either spelling. It lengthens `context` where the scaling does. */
json_t *weft_config_rope(weft_translation *t, const weft_rope_defaults *defaults,
                         json_int_t *context);

/* The config's object that says how the rope is scaled, or null. */
const json_t *weft_config_rope_settings(const weft_translation *t);

/* `prefix`, or "" for a checkpoint of the base model, which has `tensor` without it. */
const char *weft_config_prefix(const weft_translation *t, const char *prefix, const char *tensor);

/* Parts whose tensors are PREFIXMODULE.weight and PREFIXMODULE.bias. */
typedef enum weft_linear_traits { WEFT_BIASED = 1, WEFT_TRANSPOSED = 2 } weft_linear_traits;
json_t *weft_config_linear(const char *prefix, const char *module, unsigned traits);
json_t *weft_config_rms_norm(const char *prefix, const char *module, double eps);
json_t *weft_config_layer_norm(const char *prefix, const char *module, double eps);

/* These take over their JSON, and treat null as memory having run out. */
void weft_config_set(weft_translation *t, json_t *object, const char *key, json_t *value);
void weft_config_merge(weft_translation *t, json_t *members); /* Into the description. */
void weft_config_allow_unused(weft_translation *t, json_t *prefix);
void weft_config_layer(weft_translation *t, json_t *attention,
                       json_t *feed_forward); /* The next. */

/* Sets the embedding to the module PREFIXTOKENS, and the head to it or to lm_head. */
void weft_config_ends(weft_translation *t, const char *prefix, const char *tokens, bool tied);

#endif
