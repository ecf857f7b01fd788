#include "models/architectures/decoder.h"

#include <stdio.h>
#include <string.h>

void weft_decoder_linear(weft_translation *t, const weft_decoder *decoder, json_t *part,
                         const char *key, const char *module, bool biased) {
    weft_config_set(t, part, key,
                    weft_config_linear(decoder->prefix, module, biased ? WEFT_BIASED : 0));
}

static weft_status find_layer_type(const json_t *types, const char *key, json_int_t layer,
                                   json_int_t layers, const char *const names[2], size_t *out) {
    WEFT_EXPECT(json_array_size(types) == (size_t)layers, WEFT_E_INVALID,
                "\"%s\" has %zu entries, but \"num_hidden_layers\" is %lld", key,
                json_array_size(types), layers);
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    for (size_t i = 0; type && i < 2; i++)
        if (strcmp(type, names[i]) == 0) {
            *out = i;
            return WEFT_OK;
        }
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "\"%s\": entry %lld must be %s or %s", key, layer,
                     names[0], names[1]);
}

bool weft_decoder_layer_type(weft_translation *t, const weft_decoder *decoder, const char *key,
                             json_int_t layer, const char *const names[2], size_t *out) {
    json_t *types = NULL;
    weft_config_note(t, weft_json_array(t->config, key, WEFT_OPTIONAL, &types));
    return types &&
           weft_config_note(t, find_layer_type(types, key, layer, decoder->layers, names, out));
}

/* The layer's window, or 0. A null "sliding_window" is none, but an absent one is the default. */
static json_int_t window_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    static const char *const types[] = {"full_attention", "sliding_attention"};
    const weft_family *family = decoder->family;
    if (!family->has_windows) {
        weft_decoder_layer_type(t, decoder, "layer_types", layer, types, &(size_t){0});
        return 0;
    }
    const json_t *given = json_object_get(t->config, "sliding_window");
    bool has_size = given ? !json_is_null(given) : family->window > 0;
    size_t windowed =
        has_size && layer >= family->first_windowed && !(family->alternates_windows && layer % 2);
    weft_decoder_layer_type(t, decoder, "layer_types", layer, types, &windowed);
    if (windowed && !has_size)
        weft_config_note(t, WEFT_FAIL(WEFT_E_INVALID, "\"layer_types\" asks for a window, but "
                                                      "\"sliding_window\" is null"));
    return windowed ? weft_config_count(t, "sliding_window", family->window, WEFT_MAX_CONTEXT) : 0;
}

static json_t *sizes_of_heads(weft_translation *t, const weft_decoder *decoder) {
    static const char heads_key[] = "num_attention_heads", kv_key[] = "num_key_value_heads";
    const weft_family *family = decoder->family;
    json_int_t heads = weft_config_count(t, heads_key, 0, WEFT_MAX_WIDTH);
    bool usual =
        family->kv_heads && heads % family->kv_heads == 0 && !json_object_get(t->config, kv_key);
    json_int_t kv_heads =
        weft_config_count(t, kv_key, usual ? family->kv_heads : heads, WEFT_MAX_WIDTH);
    weft_config_divisible(t, heads_key, heads, kv_key, kv_heads);
    int64_t fallback = family->head_width;
    if (!fallback && !weft_field_given(t->config, "head_dim")) {
        weft_config_divisible(t, "hidden_size", decoder->width, heads_key, heads);
        fallback = decoder->width / heads;
    }
    json_int_t width = weft_config_count(t, "head_dim", fallback, WEFT_MAX_WIDTH / heads);
    weft_config_even(t, "head_dim", width);
    return json_pack("{s:s, s:I, s:I, s:I, s:O}", "type", "heads", "heads", heads, "kv_heads",
                     kv_heads, "head_width", width, "rope", decoder->rope);
}

json_t *weft_decoder_heads(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    const weft_family *family = decoder->family;
    json_t *part = sizes_of_heads(t, decoder);
    json_int_t window = window_of(t, decoder, layer);
    if (window)
        weft_config_set(t, part, "window", json_integer(window));
    weft_decoder_linear(t, decoder, part, "q", "self_attn.q_proj", family->qkv_bias);
    weft_decoder_linear(t, decoder, part, "k", "self_attn.k_proj", family->qkv_bias);
    weft_decoder_linear(t, decoder, part, "v", "self_attn.v_proj", family->qkv_bias);
    weft_decoder_linear(t, decoder, part, "out", "self_attn.o_proj", family->out_bias);
    if (family->head_norms) {
        weft_config_set(t, part, "q_norm",
                        weft_config_rms_norm(decoder->prefix, "self_attn.q_norm", decoder->eps));
        weft_config_set(t, part, "k_norm",
                        weft_config_rms_norm(decoder->prefix, "self_attn.k_norm", decoder->eps));
    }
    return part;
}

json_t *weft_decoder_mlp(weft_translation *t, const weft_decoder *decoder, json_t *part,
                         const char *module, json_int_t width) {
    static const char *const keys[] = {"gate", "up", "down"};
    weft_config_set(t, part, "width", json_integer(width));
    weft_config_set(t, part, "activation",
                    json_string(weft_config_activation(t, "hidden_act", "silu")));
    for (size_t i = 0; module && i < WEFT_COUNT(keys); i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s.%s_proj", module, keys[i]);
        weft_decoder_linear(t, decoder, part, keys[i], name, decoder->family->mlp_bias);
    }
    return part;
}

json_t *weft_decoder_dense(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    (void)layer;
    json_int_t width = weft_config_count(t, "intermediate_size", 0, WEFT_MAX_WIDTH);
    return weft_decoder_mlp(t, decoder, json_pack("{s:s}", "type", "dense"), "mlp", width);
}

json_t *weft_decoder_experts(weft_translation *t, json_int_t count, json_t *routing,
                             int64_t default_top_k) {
    static const char key[] = "num_experts_per_tok";
    json_int_t top_k = weft_config_count(t, key, default_top_k, WEFT_MAX_EXPERTS);
    json_t *groups = json_object_get(routing, "groups");
    json_int_t eligible = groups ? count / json_integer_value(groups) *
                                       json_integer_value(json_object_get(routing, "top_groups"))
                                 : count;
    if (top_k > eligible)
        weft_config_note(t, WEFT_FAIL(WEFT_E_RANGE,
                                      "\"%s\" is %lld, but a token has only %lld experts to "
                                      "choose from",
                                      key, top_k, eligible));
    weft_config_set(t, routing, "top_k", json_integer(top_k));
    return json_pack("{s:s, s:I, s:o}", "type", "experts", "experts", count, "routing", routing);
}

static json_t *with_norm(weft_translation *t, const weft_decoder *decoder, json_t *block,
                         const char *module) {
    weft_config_set(t, block, "norm", weft_config_rms_norm(decoder->prefix, module, decoder->eps));
    return block;
}

static void add_layer(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    const weft_family *family = decoder->family;
    json_t *attention =
        (family->attention ? family->attention : weft_decoder_heads)(t, decoder, layer);
    json_t *feed_forward =
        (family->feed_forward ? family->feed_forward : weft_decoder_dense)(t, decoder, layer);
    weft_config_layer(t, with_norm(t, decoder, attention, "input_layernorm"),
                      with_norm(t, decoder, feed_forward, "post_attention_layernorm"));
}

void weft_translate_decoder(weft_translation *t, const weft_family *family) {
    const char *prefix = weft_config_prefix(t, "model.", "norm.weight");
    weft_decoder decoder = {.family = family, .model_prefix = prefix};
    (void)snprintf(decoder.prefix, sizeof decoder.prefix, "%slayers.{layer}.", prefix);
    json_int_t vocabulary = weft_config_count(t, "vocab_size", 0, WEFT_MAX_WIDTH);
    decoder.width = weft_config_count(t, "hidden_size", 0, WEFT_MAX_WIDTH);
    decoder.layers = weft_config_count(t, "num_hidden_layers", 0, WEFT_MAX_LAYERS);
    json_int_t context = weft_config_count(
        t, "max_position_embeddings", family->context ? family->context : 2048, WEFT_MAX_CONTEXT);
    decoder.eps = weft_config_epsilon(t, "rms_norm_eps", family->eps > 0 ? family->eps : 1e-6);
    decoder.rope = weft_config_rope(t, &family->rope, &context);

    weft_config_merge(t, json_pack("{s:I, s:I, s:I, s:o}", "vocabulary", vocabulary, "width",
                                   decoder.width, "context", context, "final_norm",
                                   weft_config_rms_norm(prefix, "norm", decoder.eps)));
    weft_config_ends(t, prefix, "embed_tokens", weft_config_flag(t, "tie_word_embeddings", false));
    for (json_int_t layer = 0; !t->status && layer < decoder.layers; layer++)
        add_layer(t, &decoder, layer);
    json_decref(decoder.rope);
}
