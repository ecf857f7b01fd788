/* The Llama-shaped decoder, of which most architectures are a variation. */
#ifndef WEFT_MODELS_DECODER_H
#define WEFT_MODELS_DECODER_H

#include "models/architectures/translation.h"

typedef struct weft_decoder weft_decoder;

/* How an architecture differs. Zero is always as in Llama. */
typedef struct weft_family {
    /* What stands in for absent keys. */
    int64_t context, head_width, kv_heads;
    int64_t window; /* With 0, an absent "sliding_window" is none. */
    double eps;
    weft_rope_defaults rope;

    bool qkv_bias, out_bias, mlp_bias, head_norms;
    bool has_windows;
    /* Which layers have a window, unless "layer_types" says. */
    int64_t first_windowed;
    bool alternates_windows;

    /* These give a layer's blocks, without their norms. */
    json_t *(*attention)(weft_translation *t, const weft_decoder *decoder, json_int_t layer);
    json_t *(*feed_forward)(weft_translation *t, const weft_decoder *decoder, json_int_t layer);
} weft_family;

/* What the layers have in common. */
struct weft_decoder {
    const weft_family *family;
    const char *model_prefix;
    char prefix[32]; /* Of a layer's tensors. */
    json_int_t width, layers;
    double eps;
    json_t *rope;
};

void weft_translate_decoder(weft_translation *t, const weft_family *family);

/* Llama's blocks. */
json_t *weft_decoder_heads(weft_translation *t, const weft_decoder *decoder, json_int_t layer);
json_t *weft_decoder_dense(weft_translation *t, const weft_decoder *decoder, json_int_t layer);

/* Gives `part` a width, the config's activation, and the projections MODULE.gate_proj, .up_proj and
 * .down_proj unless `module` is null. Returns it. */
json_t *weft_decoder_mlp(weft_translation *t, const weft_decoder *decoder, json_t *part,
                         const char *module, json_int_t width);

/* Sets `part`'s member `key` to the projection of one of a layer's modules. */
void weft_decoder_linear(weft_translation *t, const weft_decoder *decoder, json_t *part,
                         const char *key, const char *module, bool biased);

/* A feed-forward of `count` experts, as yet without their network. It takes over `routing`, and
 * adds "num_experts_per_tok" to it. */
json_t *weft_decoder_experts(weft_translation *t, json_int_t count, json_t *routing,
                             int64_t default_top_k);

/* Reads the layer's entry of a list that has one of two `names` for each layer.
 * `out` is left alone, and the result is false, if the config has no such list. */
bool weft_decoder_layer_type(weft_translation *t, const weft_decoder *decoder, const char *key,
                             json_int_t layer, const char *const names[2], size_t *out);

#endif
