/* Reading an attention node. Only the operator's own files include this. */
#ifndef WEFT_GRAPH_OPS_ATTENTION_NODE_H
#define WEFT_GRAPH_OPS_ATTENTION_NODE_H

#include "graph/ops/tokens.h"

enum { Q = WEFT_ATTENTION_Q, K = WEFT_ATTENTION_K, V = WEFT_ATTENTION_V };
enum {
    SCALE = WEFT_ATTENTION_SCALE,
    WINDOW = WEFT_ATTENTION_WINDOW,
    V_DIM = WEFT_ATTENTION_V_DIM,
    CAUSAL = WEFT_ATTENTION_CAUSAL,
    LAYOUT = WEFT_ATTENTION_LAYOUT,
    SOFTMAX = WEFT_ATTENTION_SOFTMAX,
    FP8 = WEFT_ATTENTION_FP8,
    SOFTCAP = WEFT_ATTENTION_SOFTCAP,
    DROPOUT = WEFT_ATTENTION_DROPOUT,
    SHARED_KV = WEFT_ATTENTION_SHARED_KV,
    FP8_BACKWARD = WEFT_ATTENTION_FP8_BACKWARD,
    QUANTISED_FROM = WEFT_ATTENTION_QUANTISED_FROM,
    PLACED = WEFT_ATTENTION_PLACED,
    F32_OUT = WEFT_ATTENTION_F32_OUT,
    F32_KEYS = WEFT_ATTENTION_F32_KEYS,
};
enum { PARTIAL = V_DIM + 1 };

static const int64_t longest = WEFT_LONGEST_SEQUENCE;

static inline int64_t window_side(const weft_node *node, int side) {
    return node->attrs[WINDOW].given ? node->attrs[WINDOW].list[side] : -1;
}

static inline bool is_packed(const weft_node *node) {
    return node->attrs[LAYOUT].integer == WEFT_THD;
}

static inline bool is_shared(const weft_node *node) {
    return node->attrs[SHARED_KV].integer;
}

static inline weft_fp8_products products_of(const weft_node *node) {
    if (!node->attrs[QUANTISED_FROM].given)
        return WEFT_UNQUANTISED;
    return node->attrs[FP8].integer == WEFT_MXFP8 ? WEFT_FP8_BLOCKS : WEFT_FP8_PER_TENSOR;
}

/* A paged node has no layout attribute, and so reads as `bshd`. */
static inline weft_token_ports token_ports(const weft_node *node) {
    return (weft_token_ports){.layout = (weft_token_layout)node->attrs[LAYOUT].integer,
                              .packing = WEFT_ATTENTION_CU_Q,
                              .paging = node->op == &weft_op_paged_attention ? WEFT_PAGED_TABLE : 0,
                              .shared_keys = is_shared(node)};
}

static inline int token_axis(const weft_node *node) {
    return node->attrs[LAYOUT].integer == WEFT_BSHD;
}

static inline int64_t heads_of(const weft_type *type) {
    return type->dims[type->rank - 2];
}

/* A packed call counts as one row of a batch, however many sequences it holds. */
static inline int64_t batch_of(const weft_node *node, const weft_type *q) {
    return is_packed(node) ? 1 : q->dims[1 - token_axis(node)];
}

static inline int64_t sequences_of(const weft_node *node, const weft_type *in) {
    return is_packed(node) ? weft_width(&in[WEFT_ATTENTION_CU_Q]) - 1 : batch_of(node, &in[Q]);
}

static inline int64_t keys_of(const weft_node *node, const weft_type *k) {
    return k->dims[is_shared(node) ? 0 : token_axis(node)];
}

#endif
