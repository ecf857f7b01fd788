/* DeepSeek-V3, and the two architectures that add an indexer to it. */
#include "models/architectures/decoder.h"

#include "base/array.h"
#include "models/parts/parts.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The latents' and the indexer's norms do not follow "rms_norm_eps". */
static const double INNER_EPS = 1e-6;

typedef struct variant {
    weft_family family; /* First, so that a decoder leads back here. */
    /* What stands in for absent keys. */
    int64_t q_rank, plain_width, value_width, groups, top_groups;
    int64_t index_heads; /* 0 without an indexer. */
    bool indexer_interleaved, shares_selections;
} variant;

static const variant *variant_of(const weft_decoder *decoder) {
    return (const variant *)decoder->family;
}

static json_t *rope_of(weft_translation *t, const weft_decoder *decoder, bool interleaved) {
    json_t *rope = weft_json_copy(decoder->rope);
    weft_config_set(t, rope, "interleaved", json_boolean(interleaved));
    return rope;
}

/* YaRN's correction applies to the whole of a score, also to the channels that do not turn. */
static double softmax_scale(weft_translation *t, const weft_decoder *decoder, json_int_t width) {
    double weight = 0;
    const json_t *factor = json_object_get(json_object_get(decoder->rope, "scaling"), "factor");
    if (factor)
        weft_config_note(t, weft_field_non_negative(weft_config_rope_settings(t), "mscale_all_dim",
                                                    WEFT_OPTIONAL, &weight));
    double amplitude = weft_yarn_amplitude(json_number_value(factor), weight);
    return amplitude * amplitude / sqrt((double)width);
}

static bool pattern_shares(weft_translation *t, const weft_decoder *decoder, const char *pattern,
                           json_int_t layer) {
    size_t layers = (size_t)decoder->layers;
    if (strlen(pattern) >= layers && strspn(pattern, "FS") == strlen(pattern))
        return pattern[layer] == 'S';
    weft_config_note(t, WEFT_FAIL(WEFT_E_INVALID,
                                  "\"index_topk_pattern\" must have an F or an S for each of the "
                                  "%zu layers",
                                  layers));
    return false;
}

/* Configs say it in three ways, of which the newest wins. */
static bool shares_selection(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    static const char *const types[] = {"full", "shared"};
    static const char pattern_key[] = "index_topk_pattern";
    const char *pattern = json_string_value(json_object_get(t->config, pattern_key));
    size_t shared = 0;
    if (weft_decoder_layer_type(t, decoder, "indexer_types", layer, types, &shared))
        return shared;
    if (pattern)
        return pattern_shares(t, decoder, pattern, layer);
    if (weft_decoder_layer_type(t, decoder, pattern_key, layer, types, &shared))
        return shared;
    json_int_t period = weft_max(weft_config_amount(t, "index_topk_freq", 1, INT32_MAX), 1);
    json_int_t offset = weft_config_amount(t, "index_skip_topk_offset", 2, INT32_MAX);
    return weft_max(layer - offset + 1, 0) % period != 0;
}

static json_t *indexer_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer,
                          json_int_t rope_width) {
    static const char *const types[] = {"deepseek_sparse_attention", "indexed_attention"};
    const variant *own = variant_of(decoder);
    weft_decoder_layer_type(t, decoder, "layer_types", layer, types, &(size_t){0});
    if (own->shares_selections && shares_selection(t, decoder, layer)) {
        if (layer == 0)
            weft_config_note(t, WEFT_FAIL(WEFT_E_INVALID, "\"indexer_types\" comes to shared in "
                                                          "layer 0, which has no layer before it"));
        /* Sharing may be turned on for a checkpoint that has every layer's indexer. */
        weft_config_allow_unused(
            t, json_sprintf("%slayers.%lld.self_attn.indexer.", decoder->model_prefix, layer));
        return json_string("shared");
    }
    json_int_t heads = weft_config_count(t, "index_n_heads", own->index_heads, WEFT_MAX_WIDTH);
    json_int_t width = weft_config_count(t, "index_head_dim", 128, WEFT_MAX_WIDTH / heads);
    if (width < rope_width)
        weft_config_note(t,
                         WEFT_FAIL(WEFT_E_SHAPE,
                                   "\"index_head_dim\" (%lld) is below \"qk_rope_head_dim\" (%lld)",
                                   width, rope_width));
    json_t *rope = rope_of(t, decoder, own->indexer_interleaved);
    weft_config_set(t, rope, "width", json_integer(rope_width));
    json_t *part =
        json_pack("{s:I, s:I, s:I, s:o}", "heads", heads, "head_width", width, "top_k",
                  weft_config_count(t, "index_topk", 2048, WEFT_MAX_WIDTH), "rope", rope);
    weft_decoder_linear(t, decoder, part, "q", "self_attn.indexer.wq_b", false);
    weft_decoder_linear(t, decoder, part, "k", "self_attn.indexer.wk", false);
    weft_config_set(t, part, "k_norm",
                    weft_config_layer_norm(decoder->prefix, "self_attn.indexer.k_norm", INNER_EPS));
    weft_decoder_linear(t, decoder, part, "weights", "self_attn.indexer.weights_proj", false);
    return part;
}

static void add_queries(weft_translation *t, const weft_decoder *decoder, json_t *part) {
    const variant *own = variant_of(decoder);
    if (json_is_null(json_object_get(t->config, "q_lora_rank"))) {
        if (own->index_heads)
            weft_config_note(t, WEFT_FAIL(WEFT_E_INVALID, "\"q_lora_rank\" is null, but the "
                                                          "indexer reads the queries' latent"));
        weft_decoder_linear(t, decoder, part, "q", "self_attn.q_proj", false);
        return;
    }
    weft_config_set(t, part, "q_latent_width",
                    json_integer(weft_config_count(t, "q_lora_rank", own->q_rank, WEFT_MAX_WIDTH)));
    weft_decoder_linear(t, decoder, part, "q_down", "self_attn.q_a_proj", own->family.qkv_bias);
    weft_config_set(t, part, "q_norm",
                    weft_config_rms_norm(decoder->prefix, "self_attn.q_a_layernorm", INNER_EPS));
    weft_decoder_linear(t, decoder, part, "q", "self_attn.q_b_proj", false);
}

static json_t *attention_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    const variant *own = variant_of(decoder);
    json_int_t heads = weft_config_count(t, "num_attention_heads", 0, WEFT_MAX_WIDTH / 2);
    int64_t most = WEFT_MAX_WIDTH / 2 / heads;
    json_int_t plain = weft_config_count(t, "qk_nope_head_dim", own->plain_width, most);
    json_int_t turned = weft_config_count(t, "qk_rope_head_dim", 64, most);
    json_int_t values = weft_config_count(t, "v_head_dim", own->value_width, most);
    json_int_t latent = weft_config_count(t, "kv_lora_rank", 512, most);
    weft_config_even(t, "qk_rope_head_dim", turned);
    bool interleaved = own->index_heads || weft_config_flag(t, "rope_interleave", true);
    json_t *part =
        json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:f}", "type", "latent", "heads", heads,
                  "plain_width", plain, "rope_width", turned, "value_width", values, "latent_width",
                  latent, "scale", softmax_scale(t, decoder, plain + turned));
    weft_config_set(t, part, "rope", rope_of(t, decoder, interleaved));
    add_queries(t, decoder, part);
    weft_decoder_linear(t, decoder, part, "kv_down", "self_attn.kv_a_proj_with_mqa",
                        own->family.qkv_bias);
    weft_config_set(t, part, "kv_norm",
                    weft_config_rms_norm(decoder->prefix, "self_attn.kv_a_layernorm", INNER_EPS));
    weft_decoder_linear(t, decoder, part, "kv_up", "self_attn.kv_b_proj", false);
    weft_decoder_linear(t, decoder, part, "out", "self_attn.o_proj", own->family.out_bias);
    if (own->index_heads)
        weft_config_set(t, part, "indexer", indexer_of(t, decoder, layer, turned));
    return part;
}

static json_t *routing_of(weft_translation *t, const weft_decoder *decoder, json_int_t count) {
    static const char *const scores[] = {"sigmoid"};
    const variant *own = variant_of(decoder);
    weft_config_note(
        t, WEFT_FIELD_CHOICE(t->config, "scoring_func", WEFT_OPTIONAL, scores, &(size_t){0}));
    json_int_t groups = weft_config_count(t, "n_group", own->groups, WEFT_MAX_EXPERTS);
    json_int_t top_groups = weft_config_count(t, "topk_group", own->top_groups, groups);
    weft_config_divisible(t, "n_routed_experts", count, "n_group", groups);
    bool normalize = weft_config_flag(t, "norm_topk_prob", true);
    return json_pack("{s:s, s:I, s:I, s:b, s:f, s:s+}", "score", "sigmoid", "groups", groups,
                     "top_groups", top_groups, "normalize", normalize, "scale",
                     weft_config_positive(t, "routed_scaling_factor", 2.5), "correction_bias",
                     decoder->prefix, "mlp.gate.e_score_correction_bias");
}

static json_t *experts_of(weft_translation *t, const weft_decoder *decoder) {
    const char *key = weft_config_spelling(
        t, weft_config_spelling(t, "n_routed_experts", "num_experts"), "num_local_experts");
    json_int_t count = weft_config_count(t, key, 256, WEFT_MAX_EXPERTS);
    json_t *part = weft_decoder_experts(t, count, routing_of(t, decoder, count), 8);
    json_int_t width = weft_config_count(t, "moe_intermediate_size", 2048, WEFT_MAX_WIDTH / count);
    json_int_t shared = weft_config_amount(t, "n_shared_experts", 1, WEFT_MAX_WIDTH / width);
    weft_decoder_linear(t, decoder, part, "router", "mlp.gate", false);
    weft_decoder_mlp(t, decoder, part, "mlp.experts.{expert}", width);
    if (shared)
        weft_config_set(
            t, part, "shared",
            weft_decoder_mlp(t, decoder, json_object(), "mlp.shared_experts", shared * width));
    return part;
}

static bool has_layer(const weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    char name[80];
    (void)snprintf(name, sizeof name, "%slayers.%lld.input_layernorm.weight", decoder->model_prefix,
                   layer);
    return weft_checkpoint_find(t->checkpoint, name, NULL);
}

/* Checkpoints go on past the last layer, with those that predict further tokens. */
static void skip_further_layers(weft_translation *t, const weft_decoder *decoder) {
    json_int_t further = weft_config_amount(t, "num_nextn_predict_layers", 1, WEFT_MAX_LAYERS);
    json_int_t end = decoder->layers + weft_max(further, 1);
    for (json_int_t layer = decoder->layers; layer < end || has_layer(t, decoder, layer); layer++)
        weft_config_allow_unused(t, json_sprintf("%slayers.%lld.", decoder->model_prefix, layer));
}

static json_t *feed_forward_of(weft_translation *t, const weft_decoder *decoder, json_int_t layer) {
    static const char *const types[] = {"dense", "sparse"};
    if (layer == decoder->layers - 1)
        skip_further_layers(t, decoder);
    size_t sparse = layer >= weft_config_amount(t, "first_k_dense_replace", 3, INT32_MAX);
    weft_decoder_layer_type(t, decoder, "mlp_layer_types", layer, types, &sparse);
    return sparse ? experts_of(t, decoder) : weft_decoder_dense(t, decoder, layer);
}

static void translate(weft_translation *t, variant *own) {
    own->family.qkv_bias = own->family.out_bias = weft_config_flag(t, "attention_bias", false);
    own->family.attention = attention_of;
    own->family.feed_forward = feed_forward_of;
    weft_translate_decoder(t, &own->family);
}

static const variant v3 = {.family.context = 4096,
                           .q_rank = 1536,
                           .plain_width = 128,
                           .value_width = 128,
                           .groups = 8,
                           .top_groups = 4};

void weft_translate_deepseek_v3(weft_translation *t) {
    variant own = v3;
    translate(t, &own);
}

void weft_translate_deepseek_v32(weft_translation *t) {
    variant own = v3;
    own.family.context = 163840;
    own.index_heads = 64;
    translate(t, &own);
}

void weft_translate_glm_moe_dsa(weft_translation *t) {
    translate(t, &(variant){.family = {.context = 202752, .eps = 1e-5},
                            .q_rank = 2048,
                            .plain_width = 192,
                            .value_width = 256,
                            .groups = 1,
                            .top_groups = 1,
                            .index_heads = 32,
                            .indexer_interleaved = true,
                            .shares_selections = true});
}
