/* What all kinds of attention share: which keys a query sees, and what else is in its softmax. */
#ifndef WEFT_MODELS_PARTS_SOFTMAX_H
#define WEFT_MODELS_PARTS_SOFTMAX_H

#include "models/parts/parts.h"

typedef struct weft_indexer_part {
    int64_t heads, head_width, top_k;
    double scale;
    weft_linear_part q, k, weights;
    weft_norm_part k_norm;
    weft_rope_part rope;
} weft_indexer_part;

weft_status weft_indexer_part_read(const json_t *json, weft_indexer_part *out);

/* Each token's keys, as i32 [B,S,top_k]. Keys and weights come from the normed stream `x`, and
 * queries from `source`. */
weft_value weft_indexer_part_build(weft_model_builder *builder, const weft_indexer_part *part,
                                   weft_value x, weft_value source, int64_t source_width);

typedef struct weft_softmax_part {
    int64_t window; /* The keys that a query sees, its own among them; 0 for all. */
    double scale;
    const char *sink_logits;
    int64_t sink_count; /* Of learned keys. */
    const char *sink_keys, *sink_values;
    weft_selection selection;
    weft_indexer_part indexer;
} weft_softmax_part;

#define WEFT_SOFTMAX_FIELDS "window", "scale", "sink_logits", "sinks", "indexer"

/* Reads those fields from an object that may have others. `head_width` gives the default scale. */
weft_status weft_softmax_part_read(const json_t *json, int64_t head_width, weft_softmax_part *out);

/* Makes the layer's own selection the builder's latest, if it has an indexer. */
void weft_softmax_part_select(weft_model_builder *builder, const weft_softmax_part *part,
                              weft_value x, weft_value source, int64_t source_width);

/* Each is [B,S,heads,width]. Without `v`, the values are the keys' first channels. */
typedef struct weft_attention_operands {
    weft_value q, k, v;
    int64_t heads, kv_heads, key_width, value_width;
} weft_attention_operands;

/* Appends k and v to the layer's caches. Returns what the graph attends to: the same operands or,
 * when it continues a cache, that cache. */
weft_attention_operands weft_softmax_part_cache(weft_model_builder *builder,
                                                weft_attention_operands operands);

/* Causal attention, to [B,S,heads,value_width]. */
weft_value weft_softmax_part_build(weft_model_builder *builder, const weft_softmax_part *part,
                                   const weft_attention_operands *operands);

#endif
