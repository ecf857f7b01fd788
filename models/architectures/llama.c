/* Llama, and the dense architectures that differ from it in a few settings. */
#include "models/architectures/decoder.h"

void weft_translate_llama(weft_translation *t) {
    weft_family family = {.mlp_bias = weft_config_flag(t, "mlp_bias", false)};
    family.qkv_bias = family.out_bias = weft_config_flag(t, "attention_bias", false);
    weft_translate_decoder(t, &family);
}

void weft_translate_mistral(weft_translation *t) {
    weft_translate_decoder(t,
                           &(weft_family){.context = 131072, .window = 4096, .has_windows = true});
}

static weft_family qwen_family(weft_translation *t) {
    weft_family family = {
        .context = 32768, .window = 4096, .has_windows = true, .first_windowed = INT64_MAX};
    if (weft_config_flag(t, "use_sliding_window", false)) {
        family.first_windowed = 28;
        weft_config_note(t, weft_json_int(t->config, "max_window_layers", WEFT_OPTIONAL,
                                          &family.first_windowed));
    }
    return family;
}

void weft_translate_qwen2(weft_translation *t) {
    weft_family family = qwen_family(t);
    family.qkv_bias = true;
    weft_translate_decoder(t, &family);
}

void weft_translate_qwen3(weft_translation *t) {
    weft_family family = qwen_family(t);
    family.head_width = 128;
    family.head_norms = true;
    family.qkv_bias = family.out_bias = weft_config_flag(t, "attention_bias", false);
    weft_translate_decoder(t, &family);
}
