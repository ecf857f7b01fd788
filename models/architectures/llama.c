/* Llama, and the architectures that differ from it in a few settings. */
#include "models/architectures/translation.h"

#include <stdio.h>
#include <string.h>

typedef struct family {
    int64_t default_context, default_head_width; /* A width of 0 is hidden_size / heads. */
    bool qkv_bias, out_bias, mlp_bias, head_norms;
    bool has_windows;
    int64_t first_windowed; /* Where windows start, unless "layer_types" says. */
} family;

/* What the layers have in common. */
typedef struct layer_facts {
    char prefix[32];
    json_int_t heads, kv_heads, head_width;
    double eps;
    json_t *rope;
} layer_facts;

static void read_heads(weft_translation *t, const family *traits, json_int_t width,
                       layer_facts *out) {
    static const char heads_key[] = "num_attention_heads", kv_key[] = "num_key_value_heads";
    out->heads = weft_config_count(t, heads_key, 0, WEFT_MAX_WIDTH);
    out->kv_heads = weft_config_count(t, kv_key, out->heads, WEFT_MAX_WIDTH);
    weft_config_divisible(t, heads_key, out->heads, kv_key, out->kv_heads);
    int64_t fallback = traits->default_head_width;
    if (!fallback && !weft_field_given(t->config, "head_dim")) {
        weft_config_divisible(t, "hidden_size", width, heads_key, out->heads);
        fallback = width / out->heads;
    }
    out->head_width = weft_config_count(t, "head_dim", fallback, WEFT_MAX_WIDTH / out->heads);
    if (out->head_width % 2)
        weft_config_note(t, WEFT_FAIL(WEFT_E_SHAPE, "\"head_dim\" comes to %lld, but must be even",
                                      out->head_width));
}

static weft_status read_layer_type(const json_t *config, size_t layer, size_t layers,
                                   bool *windowed) {
    json_t *types = NULL;
    WEFT_RETURN_IF(weft_json_array(config, "layer_types", WEFT_OPTIONAL, &types));
    if (!types)
        return WEFT_OK;
    WEFT_EXPECT(json_array_size(types) == layers, WEFT_E_INVALID,
                "\"layer_types\" has %zu entries, but \"num_hidden_layers\" is %zu",
                json_array_size(types), layers);
    const char *type = json_string_value(json_array_get(types, layer));
    *windowed = type && strcmp(type, "sliding_attention") == 0;
    WEFT_EXPECT(*windowed || (type && strcmp(type, "full_attention") == 0), WEFT_E_UNSUPPORTED,
                "\"layer_types\": entry %zu must be full_attention or sliding_attention", layer);
    WEFT_EXPECT(!*windowed || !json_is_null(json_object_get(config, "sliding_window")),
                WEFT_E_INVALID,
                "\"layer_types\" asks for a window, but \"sliding_window\" is null");
    return WEFT_OK;
}

/* The layer's window, or 0. A null "sliding_window" is none, but an absent one is 4096. */
static json_int_t window_of(weft_translation *t, const family *traits, json_int_t layer,
                            json_int_t layers) {
    if (!traits->has_windows)
        return 0;
    bool windowed = layer >= traits->first_windowed &&
                    !json_is_null(json_object_get(t->config, "sliding_window"));
    weft_config_note(t, read_layer_type(t->config, (size_t)layer, (size_t)layers, &windowed));
    return windowed ? weft_config_count(t, "sliding_window", 4096, WEFT_MAX_CONTEXT) : 0;
}

static json_t *attention_of(weft_translation *t, const family *traits, const layer_facts *facts,
                            json_int_t window) {
    const char *prefix = facts->prefix;
    unsigned in = traits->qkv_bias ? WEFT_BIASED : 0, out = traits->out_bias ? WEFT_BIASED : 0;
    json_t *part =
        json_pack("{s:s, s:I, s:I, s:I, s:O}", "type", "heads", "heads", facts->heads, "kv_heads",
                  facts->kv_heads, "head_width", facts->head_width, "rope", facts->rope);
    if (window)
        weft_config_set(t, part, "window", json_integer(window));
    weft_config_set(t, part, "norm", weft_config_rms_norm(prefix, "input_layernorm", facts->eps));
    weft_config_set(t, part, "q", weft_config_linear(prefix, "self_attn.q_proj", in));
    weft_config_set(t, part, "k", weft_config_linear(prefix, "self_attn.k_proj", in));
    weft_config_set(t, part, "v", weft_config_linear(prefix, "self_attn.v_proj", in));
    weft_config_set(t, part, "out", weft_config_linear(prefix, "self_attn.o_proj", out));
    if (traits->head_norms) {
        weft_config_set(t, part, "q_norm",
                        weft_config_rms_norm(prefix, "self_attn.q_norm", facts->eps));
        weft_config_set(t, part, "k_norm",
                        weft_config_rms_norm(prefix, "self_attn.k_norm", facts->eps));
    }
    return part;
}

static json_t *mlp_of(weft_translation *t, const family *traits, const layer_facts *facts) {
    const char *prefix = facts->prefix;
    unsigned bias = traits->mlp_bias ? WEFT_BIASED : 0;
    json_int_t width = weft_config_count(t, "intermediate_size", 0, WEFT_MAX_WIDTH);
    json_t *part = json_pack("{s:s, s:I, s:s}", "type", "dense", "width", width, "activation",
                             weft_config_activation(t, "hidden_act", "silu"));
    weft_config_set(t, part, "norm",
                    weft_config_rms_norm(prefix, "post_attention_layernorm", facts->eps));
    weft_config_set(t, part, "gate", weft_config_linear(prefix, "mlp.gate_proj", bias));
    weft_config_set(t, part, "up", weft_config_linear(prefix, "mlp.up_proj", bias));
    weft_config_set(t, part, "down", weft_config_linear(prefix, "mlp.down_proj", bias));
    return part;
}

static void translate(weft_translation *t, const family *traits) {
    const char *prefix = weft_config_prefix(t, "model.", "norm.weight");
    json_int_t vocabulary = weft_config_count(t, "vocab_size", 0, WEFT_MAX_WIDTH);
    json_int_t width = weft_config_count(t, "hidden_size", 0, WEFT_MAX_WIDTH);
    json_int_t layers = weft_config_count(t, "num_hidden_layers", 0, WEFT_MAX_LAYERS);
    json_int_t context =
        weft_config_count(t, "max_position_embeddings", traits->default_context, WEFT_MAX_CONTEXT);
    layer_facts facts = {.eps = weft_config_epsilon(t, "rms_norm_eps", 1e-6)};
    (void)snprintf(facts.prefix, sizeof facts.prefix, "%slayers.{layer}.", prefix);
    read_heads(t, traits, width, &facts);
    facts.rope = weft_config_rope(t, &context);

    weft_config_merge(t, json_pack("{s:I, s:I, s:I, s:o}", "vocabulary", vocabulary, "width", width,
                                   "context", context, "final_norm",
                                   weft_config_rms_norm(prefix, "norm", facts.eps)));
    weft_config_ends(t, prefix, "embed_tokens", weft_config_flag(t, "tie_word_embeddings", false));
    for (json_int_t layer = 0; !t->status && layer < layers; layer++) {
        json_t *attention = attention_of(t, traits, &facts, window_of(t, traits, layer, layers));
        weft_config_layer(t, attention, mlp_of(t, traits, &facts));
    }
    json_decref(facts.rope);
}

void weft_translate_llama(weft_translation *t) {
    family traits = {.default_context = 2048, .mlp_bias = weft_config_flag(t, "mlp_bias", false)};
    traits.qkv_bias = traits.out_bias = weft_config_flag(t, "attention_bias", false);
    translate(t, &traits);
}

void weft_translate_mistral(weft_translation *t) {
    translate(t, &(family){.default_context = 131072, .has_windows = true});
}

static family qwen_family(weft_translation *t) {
    family traits = {.default_context = 32768, .has_windows = true, .first_windowed = INT64_MAX};
    if (weft_config_flag(t, "use_sliding_window", false)) {
        traits.first_windowed = 28;
        weft_config_note(t, weft_json_int(t->config, "max_window_layers", WEFT_OPTIONAL,
                                          &traits.first_windowed));
    }
    return traits;
}

void weft_translate_qwen2(weft_translation *t) {
    family traits = qwen_family(t);
    traits.qkv_bias = true;
    translate(t, &traits);
}

void weft_translate_qwen3(weft_translation *t) {
    family traits = qwen_family(t);
    traits.default_head_width = 128;
    traits.head_norms = true;
    traits.qkv_bias = traits.out_bias = weft_config_flag(t, "attention_bias", false);
    translate(t, &traits);
}
