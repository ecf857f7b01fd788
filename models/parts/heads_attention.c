/* Causal attention whose query heads share stored heads of keys and values. */
#include "models/builder.h"
#include "models/parts/softmax.h"

#include <inttypes.h>

enum { Q, K, V, PROJECTIONS };

typedef struct heads_attention {
    int64_t heads, kv_heads, head_width, value_width;
    double value_scale;
    weft_linear_part separate[PROJECTIONS], qkv, out;
    weft_norm_part q_norm, k_norm;
    weft_rope_part rope;
    weft_softmax_part softmax;
} heads_attention;

static weft_status read_sizes(const json_t *json, heads_attention *out) {
    WEFT_RETURN_IF(weft_field_count(json, "heads", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->heads));
    out->kv_heads = out->heads;
    WEFT_RETURN_IF(weft_field_count(json, "kv_heads", WEFT_OPTIONAL, out->heads, &out->kv_heads));
    WEFT_EXPECT(out->heads % out->kv_heads == 0, WEFT_E_SHAPE,
                "\"heads\" (%" PRId64 ") must be a multiple of \"kv_heads\" (%" PRId64 ")",
                out->heads, out->kv_heads);
    int64_t most = WEFT_MAX_WIDTH / out->heads;
    WEFT_RETURN_IF(weft_field_count(json, "head_width", WEFT_REQUIRED, most, &out->head_width));
    out->value_width = out->head_width;
    return weft_field_count(json, "value_width", WEFT_OPTIONAL, most, &out->value_width);
}

static weft_status read_projections(const json_t *json, heads_attention *out) {
    static const char *const keys[PROJECTIONS] = {"q", "k", "v"};
    WEFT_RETURN_IF(weft_linear_part_read(json, "qkv", WEFT_OPTIONAL, &out->qkv));
    for (int i = 0; i < PROJECTIONS; i++) {
        if (out->qkv.weight)
            WEFT_EXPECT(!weft_field_given(json, keys[i]), WEFT_E_INVALID,
                        "give \"qkv\" or \"%s\", not both", keys[i]);
        else
            WEFT_RETURN_IF(weft_linear_part_read(json, keys[i], WEFT_REQUIRED, &out->separate[i]));
    }
    return weft_linear_part_read(json, "out", WEFT_REQUIRED, &out->out);
}

static weft_status read_settings(const json_t *json, void *settings) {
    heads_attention *out = settings;
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "type", "norm", "heads", "kv_heads", "head_width",
                                    "value_width", "value_scale", "rope", "q", "k", "v", "qkv",
                                    "out", "q_norm", "k_norm", WEFT_SOFTMAX_FIELDS));
    WEFT_RETURN_IF(read_sizes(json, out));
    WEFT_RETURN_IF(weft_softmax_part_read(json, out->head_width, &out->softmax));
    out->value_scale = 1;
    WEFT_RETURN_IF(weft_field_positive(json, "value_scale", WEFT_OPTIONAL, &out->value_scale));
    WEFT_RETURN_IF(weft_rope_part_read(json, out->head_width, &out->rope));
    WEFT_RETURN_IF(weft_norm_part_read(json, "q_norm", WEFT_OPTIONAL, &out->q_norm));
    WEFT_RETURN_IF(weft_norm_part_read(json, "k_norm", WEFT_OPTIONAL, &out->k_norm));
    return read_projections(json, out);
}

/* q, k and v, each as [B,S,heads,width]. */
static void project(weft_model_builder *builder, const heads_attention *part, weft_value x,
                    weft_value out[PROJECTIONS]) {
    int64_t width = builder->description->width, start = 0;
    int64_t heads[PROJECTIONS] = {part->heads, part->kv_heads, part->kv_heads};
    int64_t widths[PROJECTIONS] = {part->head_width, part->head_width, part->value_width};
    weft_value joined = WEFT_NO_VALUE;
    if (part->qkv.weight)
        joined = weft_linear_part_build(builder, &part->qkv, 1, x, width,
                                        (heads[Q] + heads[K]) * widths[Q] + heads[V] * widths[V]);
    for (int i = 0; i < PROJECTIONS; i++) {
        int64_t channels = heads[i] * widths[i];
        weft_value flat = part->qkv.weight ? weft_build_channels(builder, joined, start, channels)
                                           : weft_linear_part_build(builder, &part->separate[i], 1,
                                                                    x, width, channels);
        if (i == V)
            flat = weft_build_scaled(builder, flat, part->value_scale, builder->form.dtype);
        out[i] = weft_build_heads(builder, flat, heads[i], widths[i]);
        start += channels;
    }
}

static weft_value build(weft_model_builder *builder, const void *settings, weft_value x) {
    const heads_attention *part = settings;
    weft_softmax_part_select(builder, &part->softmax, x, x, builder->description->width);
    weft_value projected[PROJECTIONS];
    project(builder, part, x, projected);
    weft_value q = weft_norm_part_build(builder, &part->q_norm, projected[Q], part->head_width);
    weft_value k = weft_norm_part_build(builder, &part->k_norm, projected[K], part->head_width);
    q = weft_rope_part_build(builder, &part->rope, q, 0);
    k = weft_rope_part_build(builder, &part->rope, k, 0);
    weft_attention_operands operands = {
        q, k, projected[V], part->heads, part->kv_heads, part->head_width, part->value_width};
    operands = weft_softmax_part_cache(builder, operands);
    weft_value mixed = weft_softmax_part_build(builder, &part->softmax, &operands);
    return weft_project_heads(builder, &part->out, mixed, part->heads * part->value_width);
}

static weft_selection selection_of(const void *settings) {
    return ((const heads_attention *)settings)->softmax.selection;
}

const weft_block_kind weft_heads_attention = {sizeof(heads_attention), read_settings, build,
                                              selection_of};
