#include "models/architectures/decoder.h"

static json_t *attention_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    json_t *part = weft_decoder_heads(t, decoder, layer);
    weft_config_set(t, part, "sink_logits", json_sprintf("%sself_attn.sinks", decoder->prefix));
    return part;
}

/* All experts' matrices in one tensor [experts, in, out], whose name has no ".weight". */
static json_t *stacked(const weft_decoder *decoder, const char *name) {
    return json_pack("{s:b, s:s++, s:s+++}", "transposed", 1, "weight", decoder->prefix,
                     "mlp.experts.", name, "bias", decoder->prefix, "mlp.experts.", name, "_bias");
}

/* The configs' "hidden_act" is silu, which is not what the model computes. */
static json_t *experts_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    (void)layer;
    const char *key = weft_config_spelling(t, "num_local_experts", "num_experts");
    json_int_t count = weft_config_count(t, key, 128, WEFT_MAX_EXPERTS);
    json_t *part = weft_decoder_experts(t, count, json_pack("{s:s}", "score", "topk_softmax"), 4);
    json_int_t width = weft_config_count(t, "intermediate_size", 0, WEFT_MAX_WIDTH / count);
    weft_config_set(t, part, "width", json_integer(width));
    weft_config_set(t, part, "activation", json_string("clamped"));
    weft_config_set(t, part, "alpha", json_real(weft_config_positive(t, "swiglu_alpha", 1.702)));
    weft_config_set(t, part, "limit", json_real(weft_config_positive(t, "swiglu_limit", 7)));
    weft_config_set(t, part, "interleaved", json_true());
    weft_decoder_linear(t, decoder, part, "router", "mlp.router", true);
    weft_config_set(t, part, "gate_up", stacked(decoder, "gate_up_proj"));
    weft_config_set(t, part, "down", stacked(decoder, "down_proj"));
    return part;
}

void weft_translate_gpt_oss(weft_translation *t) {
    json_t *yarn = json_pack("{s:s, s:i, s:b, s:i}", "rope_type", "yarn", "factor", 32, "truncate",
                             0, "original_max_position_embeddings", 4096);
    if (!yarn)
        weft_config_note(t, weft_out_of_memory());
    weft_family family = {.context = 131072,
                          .head_width =
                              json_is_null(json_object_get(t->config, "head_dim")) ? 0 : 64,
                          .kv_heads = 8,
                          .window = 128,
                          .eps = 1e-5,
                          .rope = {150000, yarn},
                          .has_windows = true,
                          .alternates_windows = true,
                          .attention = attention_of,
                          .feed_forward = experts_of};
    family.qkv_bias = family.out_bias = weft_config_flag(t, "attention_bias", true);
    weft_translate_decoder(t, &family);
    json_decref(yarn);
}
