/* From an attention node on one rank to what its kernels need to know. */
#include "graph/map.h"
#include "graph/ops/attention_node.h"

#include <math.h>

/* The strides of a tensor that has `batch` sequences of `tokens` each. */
static weft_token_strides strides_of(const weft_node *node, int64_t batch, int64_t tokens) {
    return node->attrs[LAYOUT].integer == SBHD ? (weft_token_strides){1, batch}
                                               : (weft_token_strides){tokens, 1};
}

static weft_packing packing_of(const weft_call *call) {
    const weft_value *in = call->node->in;
    int query_starts =
        in[WEFT_ATTENTION_CU_Q_PADDED] ? WEFT_ATTENTION_CU_Q_PADDED : WEFT_ATTENTION_CU_Q;
    int key_starts =
        in[WEFT_ATTENTION_CU_KV_PADDED] ? WEFT_ATTENTION_CU_KV_PADDED : WEFT_ATTENTION_CU_KV;
    bool own = in[WEFT_ATTENTION_CU_KV];
    return (weft_packing){.sequences = sequences_of(call->node, call->in),
                          .query_lengths = WEFT_ATTENTION_CU_Q,
                          .query_starts = query_starts,
                          .key_lengths = own ? WEFT_ATTENTION_CU_KV : WEFT_ATTENTION_CU_Q,
                          .key_starts = own ? key_starts : query_starts};
}

static weft_bias bias_of(const weft_type *bias) {
    int64_t strides[WEFT_MAX_RANK] = {0};
    weft_broadcast_strides(bias, bias, strides);
    return (weft_bias){bias->dtype, strides[0],    strides[1],
                       strides[2],  bias->dims[2], bias->dims[3]};
}

static void describe_plain(const weft_call *call, weft_attention *a) {
    const weft_node *node = call->node;
    const weft_type *slopes = &call->in[WEFT_ATTENTION_SLOPES];
    a->kv_heads = heads_of(&call->in[K]);
    a->keys = keys_of(node, &call->in[K]);
    a->key_share = weft_call_share(call, K, is_shared(node) ? 0 : token_axis(node));
    a->diagonal = a->key_share.total - a->share.total;
    a->right = node->attrs[CAUSAL].integer ? 0 : weft_min(window_side(node, 1), longest);
    a->has_key_mask = node->in[WEFT_ATTENTION_KEY_MASK];
    a->shared_kv = is_shared(node);
    a->key_strides =
        a->shared_kv ? (weft_token_strides){0, 1} : strides_of(node, a->batch, a->keys);

    a->packed = is_packed(node);
    if (a->packed)
        a->packing = packing_of(call);
    a->softcap = node->attrs[SOFTCAP].real;
    a->bias = bias_of(&call->in[WEFT_ATTENTION_BIAS]);
    a->has_slopes = slopes->dtype;
    a->slope_stride = slopes->rank == 2 ? a->heads : 0;
    a->softmax = (weft_softmax)node->attrs[SOFTMAX].integer;
    a->dropout = node->attrs[DROPOUT].real;
    a->drop_threshold = (uint32_t)(a->dropout * 0x1p32);
}

/* A paged node has no layout attribute, and so reads as `bshd`. */
weft_attention weft_call_attention(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *q = &call->in[Q], *out = &call->out[WEFT_ATTENTION_OUT];
    bool backward = node->op == &weft_op_attention_backward;
    weft_share heads = weft_call_share(call, Q, q->rank - 2);
    weft_attention a = {
        .batch = batch_of(node, q),
        .queries = q->dims[token_axis(node)],
        .heads = heads_of(q),
        .key_width = weft_width(q),
        .value_width = weft_width(backward ? &call->in[WEFT_BACKWARD_DOUT] : out),
        .first_head = heads.start[0],
        .all_heads = heads.total,
        .dtype = q->dtype,
        .out_dtype = out->dtype,
        .scale = node->attrs[SCALE].given ? node->attrs[SCALE].real
                                          : 1 / sqrt((double)weft_max(weft_width(q), 1)),
        .left = weft_min(window_side(node, 0), longest),
        .wants_lse = !backward && node->out[WEFT_ATTENTION_LSE] != WEFT_NO_VALUE,
        .wants_max_logit = !backward && node->out[WEFT_ATTENTION_MAX_LOGIT] != WEFT_NO_VALUE,
        .paged = node->op == &weft_op_paged_attention,
        .share = weft_call_share(call, Q, token_axis(node)),
        .latent = !node->in[V],
    };
    a.query_strides = strides_of(node, a.batch, a.queries);
    if (a.paged) {
        a.kv_heads = call->in[K].dims[1];
        a.paging = weft_call_paging(call, K, WEFT_PAGED_TABLE);
        if (node->in[WEFT_ATTENTION_SINK] && a.paging.first_slot == 0 && a.paging.slot_count > 0)
            a.softmax = WEFT_LEARNABLE;
    } else {
        describe_plain(call, &a);
    }
    if (backward) {
        a.dq_dtype = call->out[WEFT_BACKWARD_DQ].dtype;
        a.dk_dtype = call->out[WEFT_BACKWARD_DK].dtype;
        a.dv_dtype = call->out[WEFT_BACKWARD_DV].dtype;
        a.dbias_dtype = call->out[WEFT_BACKWARD_DBIAS].dtype;
    }
    return a;
}
