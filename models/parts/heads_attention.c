/* Causal attention whose query heads share stored heads of keys and values. */
#include "models/builder.h"

#include <inttypes.h>
#include <math.h>

enum { Q, K, V, PROJECTIONS };

typedef struct heads_attention {
    int64_t heads, kv_heads, head_width;
    int64_t window; /* The keys that a query sees, its own among them; 0 for all. */
    double scale;
    weft_linear_part separate[PROJECTIONS], qkv, out;
    weft_norm_part q_norm, k_norm;
    weft_rope_part rope;
} heads_attention;

static weft_status read_sizes(const json_t *json, heads_attention *out) {
    WEFT_RETURN_IF(weft_field_count(json, "heads", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->heads));
    out->kv_heads = out->heads;
    WEFT_RETURN_IF(weft_field_count(json, "kv_heads", WEFT_OPTIONAL, out->heads, &out->kv_heads));
    WEFT_EXPECT(out->heads % out->kv_heads == 0, WEFT_E_SHAPE,
                "\"heads\" (%" PRId64 ") must be a multiple of \"kv_heads\" (%" PRId64 ")",
                out->heads, out->kv_heads);
    return weft_field_count(json, "head_width", WEFT_REQUIRED, WEFT_MAX_WIDTH / out->heads,
                            &out->head_width);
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
                                    "window", "scale", "rope", "q", "k", "v", "qkv", "out",
                                    "q_norm", "k_norm"));
    WEFT_RETURN_IF(read_sizes(json, out));
    WEFT_RETURN_IF(weft_field_count(json, "window", WEFT_OPTIONAL, WEFT_MAX_CONTEXT, &out->window));
    out->scale = 1 / sqrt((double)out->head_width);
    WEFT_RETURN_IF(weft_field_positive(json, "scale", WEFT_OPTIONAL, &out->scale));
    WEFT_RETURN_IF(weft_rope_part_read(json, out->head_width, &out->rope));
    WEFT_RETURN_IF(weft_norm_part_read(json, "q_norm", WEFT_OPTIONAL, &out->q_norm));
    WEFT_RETURN_IF(weft_norm_part_read(json, "k_norm", WEFT_OPTIONAL, &out->k_norm));
    return read_projections(json, out);
}

/* q, k and v, each as [B,S,heads,head_width]. */
static void project(weft_model_builder *builder, const heads_attention *part, weft_value x,
                    weft_value out[PROJECTIONS]) {
    weft_graph *graph = builder->graph;
    int64_t width = builder->description->width, start = 0;
    int64_t heads[PROJECTIONS] = {part->heads, part->kv_heads, part->kv_heads};
    weft_value joined = WEFT_NO_VALUE;
    if (part->qkv.weight)
        joined = weft_linear_part_build(builder, &part->qkv, 1, x, width,
                                        (heads[Q] + heads[K] + heads[V]) * part->head_width);
    for (int i = 0; i < PROJECTIONS; i++) {
        int64_t channels = heads[i] * part->head_width;
        weft_value flat =
            part->qkv.weight
                ? WEFT_APPLY(graph, "slice", WEFT_IN("x", joined), WEFT_INT("start", start),
                             WEFT_INT("end", start + channels))
                : weft_linear_part_build(builder, &part->separate[i], 1, x, width, channels);
        out[i] = WEFT_APPLY(
            graph, "reshape", WEFT_IN("x", flat),
            WEFT_INTS("shape", builder->form.batch, builder->tokens, heads[i], part->head_width));
        start += channels;
    }
}

static weft_value attend(weft_model_builder *builder, const heads_attention *part, weft_value q,
                         weft_value k, weft_value v) {
    weft_value keys = weft_build_cache(builder, "keys", k, part->kv_heads, part->head_width);
    weft_value values = weft_build_cache(builder, "values", v, part->kv_heads, part->head_width);
    int64_t left = part->window - 1;
    if (builder->form.purpose == WEFT_FOR_DECODE)
        return WEFT_APPLY(builder->graph, "paged_attention", WEFT_IN("q", q), WEFT_IN("k", keys),
                          WEFT_IN("v", values), WEFT_IN("page_table", builder->page_table),
                          WEFT_IN("positions", builder->cache_positions),
                          WEFT_FLOAT("scale", part->scale), WEFT_INTS("window", left, -1));
    return WEFT_APPLY(builder->graph, "attention", WEFT_IN("q", q), WEFT_IN("k", k),
                      WEFT_IN("v", v), WEFT_IN("key_mask", builder->key_mask),
                      WEFT_FLAG("causal", true), WEFT_FLOAT("scale", part->scale),
                      WEFT_INTS("window", left, -1));
}

static weft_value build(weft_model_builder *builder, const void *settings, weft_value x) {
    const heads_attention *part = settings;
    weft_value projected[PROJECTIONS];
    project(builder, part, x, projected);
    weft_value q = weft_norm_part_build(builder, &part->q_norm, projected[Q], part->head_width);
    weft_value k = weft_norm_part_build(builder, &part->k_norm, projected[K], part->head_width);
    q = weft_rope_part_build(builder, &part->rope, q);
    k = weft_rope_part_build(builder, &part->rope, k);
    weft_value mixed = attend(builder, part, q, k, projected[V]);
    int64_t channels = part->heads * part->head_width;
    mixed = WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", mixed),
                       WEFT_INTS("shape", builder->form.batch, builder->tokens, channels));
    return weft_linear_part_build(builder, &part->out, 1, mixed, channels,
                                  builder->description->width);
}

const weft_block_kind weft_heads_attention = {sizeof(heads_attention), read_settings, build};
