/* Where attention's operands can lie. The context-parallel pass chooses among these. */
#ifndef WEFT_GRAPH_OPS_ATTENTION_SHARDING_H
#define WEFT_GRAPH_OPS_ATTENTION_SHARDING_H

#include "graph/ops/attention.h"

/* What decides how an `attention` or `attention_backward` node is best shared out. */
typedef struct weft_attention_outline {
    int token_axis; /* Of q, and of k unless the keys are shared. */
    bool shared_kv;
    int64_t queries, keys, heads, kv_heads;
    double flops; /* Roughly, of the forward pass. */
    /* If `windowed`, query row r sees no key row outside [r - before, r + after]. */
    bool windowed;
    int64_t before, after;
} weft_attention_outline;

weft_attention_outline weft_outline_attention(const weft_node *node, const weft_type *in);

/* Whether an input goes with the keys, and not with the queries. */
static inline bool weft_goes_with_keys(int port) {
    return port == WEFT_ATTENTION_K || port == WEFT_ATTENTION_V || port == WEFT_ATTENTION_KEY_MASK;
}

/* The placement of an input when its side lies in `region`, whose axes are ignored. */
weft_placement weft_attention_placement(const weft_node *node, int port, const weft_type *type,
                                        weft_region region, int ranks);

/* Until a mode has placed its inputs, a node runs whole on every rank. */
void weft_shard_attention(weft_sharding *sharding);

void weft_shard_paged_attention(weft_sharding *sharding);
void weft_merge_across_ranks(weft_graph *graph, weft_node node, int ranks, weft_placement home);

/* Adds the `merge_parts` of the ranks' f32 partial results, and returns its `out`, in `home`. */
weft_value weft_merge_ranks(weft_graph *graph, weft_value out, weft_value lse, weft_dtype dtype,
                            int ranks, weft_placement home);

#endif
