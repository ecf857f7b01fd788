#include "models/architectures/decoder.h"

static bool is_listed_as_dense(weft_translation *t, json_int_t layer) {
    json_t *list = NULL;
    bool listed = false;
    weft_config_note(t, weft_json_array(t->config, "mlp_only_layers", WEFT_OPTIONAL, &list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t index = -1;
        if (!weft_json_as_int(json_array_get(list, i), &index))
            weft_config_note(t, WEFT_FAIL(WEFT_E_INVALID, "\"mlp_only_layers\" must list layers"));
        listed |= index == layer;
    }
    return listed;
}

static json_t *feed_forward_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    const char *key = weft_config_spelling(t, "num_experts", "num_local_experts");
    json_int_t count = weft_config_amount(t, key, 128, WEFT_MAX_EXPERTS);
    json_int_t step = weft_config_count(t, "decoder_sparse_step", 1, INT32_MAX);
    if (is_listed_as_dense(t, layer) || (layer + 1) % step != 0 || count == 0)
        return weft_decoder_dense(t, decoder, layer);
    json_t *routing = json_pack("{s:b}", "normalize", weft_config_flag(t, "norm_topk_prob", false));
    json_t *part = weft_decoder_experts(t, count, routing, 8);
    json_int_t width = weft_config_count(t, "moe_intermediate_size", 768, WEFT_MAX_WIDTH / count);
    weft_decoder_linear(t, decoder, part, "router", "mlp.gate", false);
    return weft_decoder_mlp(t, decoder, part, "mlp.experts.{expert}", width);
}

/* Unlike qwen3, it has a window in every layer or in none. */
void weft_translate_qwen3_moe(weft_translation *t) {
    weft_family family = {.context = 32768,
                          .kv_heads = 4,
                          .window = 4096,
                          .head_norms = true,
                          .has_windows = weft_config_flag(t, "use_sliding_window", false),
                          .feed_forward = feed_forward_of};
    family.qkv_bias = family.out_bias = weft_config_flag(t, "attention_bias", false);
    weft_translate_decoder(t, &family);
}
