/* From an attention node on one rank to what its kernels need to know. */
#include "graph/map.h"
#include "graph/ops/attention_node.h"

#include <math.h>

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
    a->right = node->attrs[CAUSAL].integer ? 0 : weft_min(window_side(node, 1), longest);
    a->has_key_mask = node->in[WEFT_ATTENTION_KEY_MASK];
    a->softcap = node->attrs[SOFTCAP].real;
    a->bias = bias_of(&call->in[WEFT_ATTENTION_BIAS]);
    a->has_slopes = slopes->dtype;
    a->slope_stride = slopes->rank == 2 ? a->heads : 0;
    a->softmax = (weft_softmax)node->attrs[SOFTMAX].integer;
    a->dropout = node->attrs[DROPOUT].real;
    a->drop_threshold = (uint32_t)(a->dropout * 0x1p32);
}

weft_attention weft_call_attention(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *q = &call->in[Q], *out = &call->out[WEFT_ATTENTION_OUT];
    bool backward = node->op == &weft_op_attention_backward;
    weft_share heads = weft_call_share(call, Q, q->rank - 2);
    weft_tokens tokens = weft_call_tokens(call, token_ports(node));
    weft_attention a = {
        .batch = tokens.batch,
        .queries = tokens.queries,
        .heads = heads_of(q),
        .key_width = weft_width(q),
        .value_width = weft_width(backward ? &call->in[WEFT_BACKWARD_DOUT] : out),
        .first_head = heads.start[0],
        .all_heads = heads.total,
        .dtype = q->dtype,
        .wide_dtype = weft_is_fp8(q->dtype)
                          ? weft_wide_dtype((weft_dtype)node->attrs[QUANTISED_FROM].integer)
                          : q->dtype,
        .out_dtype = out->dtype,
        .fp8 = products_of(node),
        .scale = node->attrs[SCALE].given ? node->attrs[SCALE].real
                                          : 1 / sqrt((double)weft_max(weft_width(q), 1)),
        .left = weft_min(window_side(node, 0), longest),
        .wants_lse = !backward && node->out[WEFT_ATTENTION_LSE] != WEFT_NO_VALUE,
        .wants_max_logit = !backward && node->out[WEFT_ATTENTION_MAX_LOGIT] != WEFT_NO_VALUE,
        .paged = tokens.paged,
        .paging = tokens.paging,
        .keys = tokens.keys,
        .diagonal = tokens.diagonal,
        .share = tokens.share,
        .key_share = tokens.key_share,
        .query_strides = tokens.query_strides,
        .key_strides = tokens.key_strides,
        .shared_kv = tokens.shared_keys,
        .packed = tokens.packed,
        .packing = tokens.packing,
        .latent = !node->in[V],
    };
    if (a.paged) {
        a.kv_heads = call->in[K].dims[1];
        if (node->in[WEFT_ATTENTION_SINK] && a.paging.first_slot == 0 && a.paging.slot_count > 0)
            a.softmax = WEFT_LEARNABLE;
    } else {
        describe_plain(call, &a);
    }
    if (backward) {
        a.dout_dtype = call->in[WEFT_BACKWARD_DOUT].dtype;
        a.dq_dtype = call->out[WEFT_BACKWARD_DQ].dtype;
        a.dbias_dtype = call->out[WEFT_BACKWARD_DBIAS].dtype;
    }
    return a;
}
