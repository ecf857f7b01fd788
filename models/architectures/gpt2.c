#include "models/architectures/translation.h"

#include <math.h>

/* Its matrices are Conv1D modules, which store [in, out]. */
static json_t *conv1d(const char *prefix, const char *module) {
    return weft_config_linear(prefix, module, WEFT_BIASED | WEFT_TRANSPOSED);
}

void weft_translate_gpt2(weft_translation *t) {
    const char *prefix = weft_config_prefix(t, "transformer.", "ln_f.weight");
    const char *width_key = weft_config_spelling(t, "n_embd", "hidden_size");
    const char *heads_key = weft_config_spelling(t, "n_head", "num_attention_heads");
    json_int_t vocabulary = weft_config_count(t, "vocab_size", 0, WEFT_MAX_WIDTH);
    json_int_t width = weft_config_count(t, width_key, 0, WEFT_MAX_WIDTH / 4);
    json_int_t heads = weft_config_count(t, heads_key, 0, WEFT_MAX_WIDTH);
    json_int_t layers = weft_config_count(
        t, weft_config_spelling(t, "n_layer", "num_hidden_layers"), 0, WEFT_MAX_LAYERS);
    json_int_t context =
        weft_config_count(t, weft_config_spelling(t, "n_positions", "max_position_embeddings"),
                          1024, WEFT_MAX_CONTEXT);
    json_int_t inner = weft_config_count(t, "n_inner", 4 * width, WEFT_MAX_WIDTH);
    double eps = weft_config_epsilon(t, "layer_norm_epsilon", 1e-5);
    const char *activation = weft_config_activation(t, "activation_function", "gelu_tanh");
    bool by_width = weft_config_flag(t, "scale_attn_weights", true);
    bool by_layer = weft_config_flag(t, "scale_attn_by_inverse_layer_idx", false);
    weft_config_divisible(t, width_key, width, heads_key, heads);
    json_int_t head_width = width / heads;

    weft_config_merge(t, json_pack("{s:I, s:I, s:I, s:o}", "vocabulary", vocabulary, "width", width,
                                   "context", context, "final_norm",
                                   weft_config_layer_norm(prefix, "ln_f", eps)));
    weft_config_ends(t, prefix, "wte", weft_config_flag(t, "tie_word_embeddings", true));
    weft_config_set(t, json_object_get(t->description, "embedding"), "positions",
                    json_sprintf("%swpe.weight", prefix));
    for (json_int_t layer = 0; !t->status && layer < layers; layer++) {
        json_t *attention =
            json_pack("{s:s, s:I, s:I}", "type", "heads", "heads", heads, "head_width", head_width);
        double scale = by_width ? 1 / sqrt((double)head_width) : 1;
        if (by_layer || !by_width)
            weft_config_set(t, attention, "scale",
                            json_real(by_layer ? scale / (double)(layer + 1) : scale));
        weft_config_set(t, attention, "norm",
                        weft_config_layer_norm(prefix, "h.{layer}.ln_1", eps));
        weft_config_set(t, attention, "qkv", conv1d(prefix, "h.{layer}.attn.c_attn"));
        weft_config_set(t, attention, "out", conv1d(prefix, "h.{layer}.attn.c_proj"));

        json_t *mlp =
            json_pack("{s:s, s:I, s:s}", "type", "dense", "width", inner, "activation", activation);
        weft_config_set(t, mlp, "norm", weft_config_layer_norm(prefix, "h.{layer}.ln_2", eps));
        weft_config_set(t, mlp, "up", conv1d(prefix, "h.{layer}.mlp.c_fc"));
        weft_config_set(t, mlp, "down", conv1d(prefix, "h.{layer}.mlp.c_proj"));
        weft_config_layer(t, attention, mlp);
    }
}
