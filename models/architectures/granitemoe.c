/* Llama's attention, stacked experts, and four multipliers. */
#include "models/architectures/decoder.h"

static json_t *multiplier(weft_translation *t, const char *key) {
    return json_real(weft_config_positive(t, key, 1));
}

static json_t *attention_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    json_t *part = weft_decoder_heads(t, decoder, layer);
    weft_config_set(t, part, "scale", multiplier(t, "attention_multiplier"));
    return part;
}

static json_t *experts_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    (void)layer;
    json_int_t count = weft_config_count(t, "num_local_experts", 8, WEFT_MAX_EXPERTS);
    json_t *part = weft_decoder_experts(t, count, json_pack("{s:s}", "score", "topk_softmax"), 2);
    weft_decoder_mlp(t, decoder, part, NULL,
                     weft_config_count(t, "intermediate_size", 0, WEFT_MAX_WIDTH / count));
    weft_decoder_linear(t, decoder, part, "router", "block_sparse_moe.router.layer", false);
    weft_decoder_linear(t, decoder, part, "gate_up", "block_sparse_moe.input_linear", false);
    weft_decoder_linear(t, decoder, part, "down", "block_sparse_moe.output_linear", false);
    return part;
}

void weft_translate_granitemoe(weft_translation *t) {
    weft_family family = {.attention = attention_of, .feed_forward = experts_of};
    family.qkv_bias = family.out_bias = weft_config_flag(t, "attention_bias", false);
    weft_translate_decoder(t, &family);
    weft_config_set(t, json_object_get(t->description, "embedding"), "scale",
                    multiplier(t, "embedding_multiplier"));
    weft_config_set(t, t->description, "residual_scale", multiplier(t, "residual_multiplier"));
    weft_config_set(t, t->description, "logit_scale",
                    json_real(1 / weft_config_positive(t, "logits_scaling", 1)));
}
