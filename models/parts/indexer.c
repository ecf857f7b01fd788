/* The small attention-like scorer that picks each query's keys. */
#include "models/builder.h"
#include "models/parts/softmax.h"

#include <math.h>

weft_status weft_indexer_part_read(const json_t *json, weft_indexer_part *out) {
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "heads", "head_width", "top_k", "scale", "rope", "q", "k",
                                    "k_norm", "weights"));
    WEFT_RETURN_IF(weft_field_count(json, "heads", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->heads));
    WEFT_RETURN_IF(weft_field_count(json, "head_width", WEFT_REQUIRED, WEFT_MAX_WIDTH / out->heads,
                                    &out->head_width));
    WEFT_RETURN_IF(weft_field_count(json, "top_k", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->top_k));
    out->scale = 1 / sqrt((double)(out->heads * out->head_width));
    WEFT_RETURN_IF(weft_field_positive(json, "scale", WEFT_OPTIONAL, &out->scale));
    WEFT_RETURN_IF(weft_rope_part_read(json, out->head_width, &out->rope));
    WEFT_RETURN_IF(weft_linear_part_read(json, "q", WEFT_REQUIRED, &out->q));
    WEFT_RETURN_IF(weft_linear_part_read(json, "k", WEFT_REQUIRED, &out->k));
    WEFT_RETURN_IF(weft_norm_part_read(json, "k_norm", WEFT_OPTIONAL, &out->k_norm));
    out->weights.unquantised = true;
    return weft_linear_part_read(json, "weights", WEFT_REQUIRED, &out->weights);
}

static weft_value rotated(weft_model_builder *builder, const weft_indexer_part *part, weft_value x,
                          int64_t heads) {
    return weft_rope_part_build(builder, &part->rope,
                                weft_build_heads(builder, x, heads, part->head_width), 0);
}

weft_value weft_indexer_part_build(weft_model_builder *builder, const weft_indexer_part *part,
                                   weft_value x, weft_value source, int64_t source_width) {
    int64_t width = builder->description->width;
    /* Its loss teaches the indexer alone. */
    if (builder->form.training) {
        x = WEFT_APPLY(builder->graph, "stop_gradient", WEFT_IN("x", x));
        source = WEFT_APPLY(builder->graph, "stop_gradient", WEFT_IN("x", source));
    }
    builder->in_indexer = true;
    weft_value q = weft_linear_part_build(builder, &part->q, 1, source, source_width,
                                          part->heads * part->head_width);
    q = rotated(builder, part, q, part->heads);
    weft_value k = weft_linear_part_build(builder, &part->k, 1, x, width, part->head_width);
    k = weft_norm_part_build(builder, &part->k_norm, k, part->head_width);
    k = rotated(builder, part, k, 1);
    weft_value weights = weft_linear_part_build(builder, &part->weights, 1, x, width, part->heads);
    builder->in_indexer = false;
    q = weft_build_packed(builder, q, part->heads, part->head_width);
    k = weft_build_packed(builder, k, 1, part->head_width);
    if (builder->training.document_ends)
        weights = WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", weights),
                             WEFT_INTS("shape", builder->tokens, part->heads));
    weft_value cache = weft_build_cache(builder, "indexer_keys", k, 1, part->head_width);
    bool paged = weft_attends_to_cache(&builder->form);
    return WEFT_APPLY(builder->graph, "indexer", WEFT_IN("q", q), WEFT_IN("k", paged ? cache : k),
                      WEFT_IN("weights", weights), WEFT_PACKING(builder),
                      WEFT_IN("key_mask", paged ? WEFT_NO_VALUE : builder->key_mask),
                      WEFT_IN("page_table", paged ? builder->page_table : WEFT_NO_VALUE),
                      WEFT_IN("positions", paged ? builder->cache_positions : WEFT_NO_VALUE),
                      WEFT_INT("top_k", part->top_k), WEFT_FLOAT("scale", part->scale));
}
