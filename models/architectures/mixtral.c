#include "models/architectures/decoder.h"

static json_t *experts_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    (void)layer;
    const char *key = weft_config_spelling(t, "num_local_experts", "num_experts");
    json_int_t count = weft_config_count(t, key, 8, WEFT_MAX_EXPERTS);
    json_t *part = weft_decoder_experts(t, count, json_pack("{s:b}", "normalize", 1), 2);
    weft_decoder_mlp(t, decoder, part, NULL,
                     weft_config_count(t, "intermediate_size", 0, WEFT_MAX_WIDTH / count));
    weft_decoder_linear(t, decoder, part, "router", "block_sparse_moe.gate", false);
    weft_decoder_linear(t, decoder, part, "gate", "block_sparse_moe.experts.{expert}.w1", false);
    weft_decoder_linear(t, decoder, part, "up", "block_sparse_moe.experts.{expert}.w3", false);
    weft_decoder_linear(t, decoder, part, "down", "block_sparse_moe.experts.{expert}.w2", false);
    return part;
}

void weft_translate_mixtral(weft_translation *t) {
    weft_translate_decoder(t, &(weft_family){.context = 131072,
                                             .kv_heads = 8,
                                             .eps = 1e-5,
                                             .rope.base = 1e6,
                                             .has_windows = true,
                                             .feed_forward = experts_of});
}
