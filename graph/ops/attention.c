/* `attention` over given keys, and `paged_attention` over a KV cache. */
#include "graph/ops/attention_node.h"
#include "graph/ops/attention_sharding.h"

#include "base/fp8_recipes.h"
#include "graph/ops/attention_gradient.h"
#include "graph/ops/attention_reference.h"
#include "graph/ops/cache.h"
#include "graph/ops/checks.h"

#include <string.h>

/* Checks k and v against q, given their ranks. `head_axis` is where they have their heads. */
static weft_status infer_common(const weft_node *node, const weft_type *in, weft_type *out,
                                int head_axis) {
    const weft_attr *attrs = node->attrs;
    const weft_type *q = &in[Q];
    WEFT_EXPECT(attrs[V_DIM].given != (node->in[V] != WEFT_NO_VALUE), WEFT_E_INVALID,
                "give either input \"v\" or attribute \"v_dim\"");
    WEFT_EXPECT(attrs[V_DIM].integer >= 0 && attrs[V_DIM].integer <= weft_width(&in[Q]),
                WEFT_E_SHAPE, "attribute \"v_dim\" must be from 0 to the keys' %lld channels",
                (long long)weft_width(&in[Q]));
    WEFT_RETURN_IF(
        weft_check_type(node, in, WEFT_ATTENTION_SINK, weft_vector(WEFT_F32, heads_of(q))));
    weft_type due = weft_leading(&in[K], in[K].rank, q->dtype);
    due.dims[due.rank - 1] = weft_width(q);
    WEFT_RETURN_IF(weft_check_type(node, in, K, due));
    due.dims[due.rank - 1] = weft_width(&in[V]);
    WEFT_RETURN_IF(weft_check_type(node, in, V, due));
    int64_t heads = heads_of(q), kv_heads = in[K].dims[head_axis];
    WEFT_EXPECT(kv_heads ? heads % kv_heads == 0 : heads == 0, WEFT_E_SHAPE,
                "the %lld heads of \"q\" are not a multiple of the %lld of \"k\"", (long long)heads,
                (long long)kv_heads);
    const weft_attr *window = &node->attrs[WINDOW];
    WEFT_EXPECT(!window->given ||
                    (window->integer == 2 && window->list[0] >= -1 && window->list[1] >= -1),
                WEFT_E_INVALID, "attribute \"window\" must be [left, right], each -1 or more");
    out[WEFT_ATTENTION_OUT] = *q;
    out[WEFT_ATTENTION_OUT].dims[q->rank - 1] =
        node->in[V] ? weft_width(&in[V]) : node->attrs[V_DIM].integer;
    out[WEFT_ATTENTION_LSE] = weft_leading(q, q->rank - 1, WEFT_F32);
    return WEFT_OK;
}

static weft_status check_options(const weft_node *node, const weft_type *in) {
    const weft_attr *attrs = node->attrs;
    WEFT_EXPECT(attrs[SOFTCAP].real >= 0, WEFT_E_INVALID, "attribute \"softcap\" is negative");
    WEFT_EXPECT(attrs[DROPOUT].real >= 0 && attrs[DROPOUT].real < 1, WEFT_E_INVALID,
                "attribute \"dropout\" must be at least 0 and below 1");
    WEFT_EXPECT(attrs[DROPOUT].real == 0 || node->in[WEFT_ATTENTION_RNG], WEFT_E_INVALID,
                "dropout needs input \"rng\"");
    WEFT_EXPECT((attrs[SOFTMAX].integer == WEFT_LEARNABLE) ==
                    (node->in[WEFT_ATTENTION_SINK] != WEFT_NO_VALUE),
                WEFT_E_INVALID,
                "input \"sink\" goes with softmax \"learnable\", and only with that");
    WEFT_EXPECT(!is_shared(node) ||
                    !(node->in[WEFT_ATTENTION_KEY_MASK] || node->in[WEFT_ATTENTION_CU_KV]),
                WEFT_E_INVALID, "shared keys take neither \"key_mask\" nor \"cu_seqlens_kv\"");
    return weft_check_type(node, in, WEFT_ATTENTION_RNG, weft_vector(WEFT_I64, 2));
}

/* Whether a packed call's bias covers its sequences is known only when it runs. */
static weft_status check_bias(const weft_node *node, const weft_type *in) {
    const weft_type *bias = &in[WEFT_ATTENTION_BIAS];
    weft_type due = {.dtype = bias->dtype == WEFT_F32 ? WEFT_F32 : in[Q].dtype,
                     .rank = 4,
                     .dims = {sequences_of(node, in), heads_of(&in[Q]),
                              in[Q].dims[token_axis(node)], keys_of(node, &in[K])}};
    for (int axis = 0; axis < 4 && bias->rank == 4; axis++)
        if ((axis < 3 && bias->dims[axis] == 1) || (axis >= 2 && is_packed(node)))
            due.dims[axis] = bias->dims[axis];
    return weft_check_type(node, in, WEFT_ATTENTION_BIAS, due);
}

static weft_status infer_plain(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_tokens(node, in, token_ports(node)));
    WEFT_RETURN_IF(check_options(node, in));
    WEFT_RETURN_IF(infer_common(node, in, out, in[K].rank - 2));
    int64_t batch = batch_of(node, &in[Q]), heads = heads_of(&in[Q]), keys = keys_of(node, &in[K]);
    WEFT_RETURN_IF(check_bias(node, in));
    weft_type slopes = {.dtype = WEFT_F32, .rank = 2, .dims = {sequences_of(node, in), heads}};
    WEFT_RETURN_IF(weft_check_type(
        node, in, WEFT_ATTENTION_SLOPES,
        in[WEFT_ATTENTION_SLOPES].rank == 2 ? slopes : weft_vector(WEFT_F32, heads)));
    weft_type mask = {.dtype = WEFT_BOOL, .rank = 2, .dims = {batch, keys}};
    out[WEFT_ATTENTION_MAX_LOGIT] = weft_vector(WEFT_F32, heads);
    if (node->attrs[F32_OUT].integer)
        out[WEFT_ATTENTION_OUT].dtype = WEFT_F32;
    return weft_check_type(node, in, WEFT_ATTENTION_KEY_MASK,
                           is_packed(node) ? weft_vector(WEFT_BOOL, keys) : mask);
}

/* Checks what quantising has made of the operands, and gives the types that they had before. */
static weft_status original_types(const weft_node *node, const weft_type *given, weft_type *in) {
    static const int operands[] = {Q, K, V, WEFT_BACKWARD_DOUT};
    weft_fp8_products products = products_of(node);
    weft_dtype original = (weft_dtype)node->attrs[QUANTISED_FROM].integer;
    memcpy(in, given, WEFT_MAX_INPUTS * sizeof *in);
    for (size_t i = 0; products && i < WEFT_COUNT(operands); i++) {
        int port = operands[i];
        weft_dtype codes = port == WEFT_BACKWARD_DOUT ? WEFT_F8E5M2 : WEFT_F8E4M3;
        weft_dtype due = products == WEFT_FP8_BLOCKS ? weft_wide_dtype(original) : codes;
        WEFT_RETURN_IF(
            weft_check_type(node, in, port, weft_leading(&in[port], in[port].rank, due)));
        in[port].dtype = node->in[port] ? original : WEFT_DTYPE_NONE;
    }
    WEFT_EXPECT((products == WEFT_FP8_PER_TENSOR) ==
                    (node->in[WEFT_ATTENTION_SCALES] != WEFT_NO_VALUE),
                WEFT_E_INVALID, "input \"scales\" goes with operands of 8 bits");
    return weft_check_type(node, in, WEFT_ATTENTION_SCALES,
                           weft_vector(WEFT_F32, WEFT_SCALE_COUNT));
}

static weft_status infer_forward(const weft_node *node, const weft_type *given, weft_type *out) {
    weft_type in[WEFT_MAX_INPUTS];
    WEFT_RETURN_IF(original_types(node, given, in));
    return infer_plain(node, in, out);
}

static weft_status infer_backward(const weft_node *node, const weft_type *given, weft_type *out) {
    weft_type in[WEFT_MAX_INPUTS], forward[WEFT_MAX_OUTPUTS] = {0};
    WEFT_RETURN_IF(original_types(node, given, in));
    WEFT_RETURN_IF(infer_plain(node, in, forward));
    out[WEFT_BACKWARD_DQ] = in[Q];
    out[WEFT_BACKWARD_DQ].dtype = forward[WEFT_ATTENTION_OUT].dtype;
    out[WEFT_BACKWARD_DK] = in[K];
    out[WEFT_BACKWARD_DV] = in[V];
    out[WEFT_BACKWARD_DBIAS] = in[WEFT_ATTENTION_BIAS];
    for (int port = WEFT_BACKWARD_DK; port <= WEFT_BACKWARD_DBIAS; port++) {
        WEFT_EXPECT(out[port].dtype || !node->out[port], WEFT_E_INVALID,
                    "output \"%s\" lacks its input", node->op->outputs[port].name);
        if (port == WEFT_BACKWARD_DBIAS || node->attrs[F32_KEYS].integer)
            out[port].dtype = WEFT_F32;
    }
    forward[WEFT_ATTENTION_OUT].dtype = in[Q].dtype;
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_BACKWARD_DOUT, forward[WEFT_ATTENTION_OUT]));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_BACKWARD_LSE, forward[WEFT_ATTENTION_LSE]));
    return weft_check_type(node, in, WEFT_BACKWARD_DELTA, forward[WEFT_ATTENTION_LSE]);
}

static weft_status infer_paged(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_tokens(node, in, token_ports(node)));
    WEFT_RETURN_IF(infer_common(node, in, out, 1));
    if (node->attrs[PARTIAL].integer)
        out[WEFT_ATTENTION_OUT].dtype = WEFT_F32;
    return WEFT_OK;
}

static weft_status explain_packing_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE,
                     "\"cu_seqlens\" are wrong at sequence %lld: they must rise from 0, and each "
                     "sequence must fit its rows%s",
                     (long long)index, call->node->in[WEFT_ATTENTION_BIAS] ? " and the bias" : "");
}

static const char *const softmaxes[] = {"vanilla", "off_by_one", "learnable", NULL};
static const char *const fp8_recipes[] = {"none", WEFT_FP8_RECIPE_NAMES, NULL};

// clang-format off
#define SHARED_ATTRS                                                                          \
    [SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .derived = true},                    \
    [WINDOW] = {.name = "window", .kind = WEFT_ATTR_INTS, .derived = true},                   \
    [V_DIM] = {.name = "v_dim", .kind = WEFT_ATTR_INT, .derived = true}

#define PLAIN_ATTRS                                                                           \
    SHARED_ATTRS,                                                                             \
    [CAUSAL] = {.name = "causal", .kind = WEFT_ATTR_FLAG},                                    \
    [LAYOUT] = {.name = "layout", .kind = WEFT_ATTR_CHOICE, .choices = weft_token_layouts},   \
    [SOFTMAX] = {.name = "softmax", .kind = WEFT_ATTR_CHOICE, .choices = softmaxes},          \
    [FP8] = {.name = "fp8", .kind = WEFT_ATTR_CHOICE, .choices = fp8_recipes},                \
    [SOFTCAP] = {.name = "softcap", .kind = WEFT_ATTR_FLOAT},                                 \
    [DROPOUT] = {.name = "dropout", .kind = WEFT_ATTR_FLOAT},                                 \
    [SHARED_KV] = {.name = "shared_kv", .kind = WEFT_ATTR_FLAG},                              \
    [FP8_BACKWARD] = {.name = "fp8_backward", .kind = WEFT_ATTR_FLAG, .fallback = true},      \
    [QUANTISED_FROM] = {.name = "quantised_from", .kind = WEFT_ATTR_DTYPE, .internal = true}, \
    [PLACED] = {.name = "placed", .kind = WEFT_ATTR_FLAG, .internal = true},                  \
    [F32_OUT] = {.name = "f32_out", .kind = WEFT_ATTR_FLAG, .internal = true}

#define PLAIN_INPUTS                                                                          \
    {.name = "q"},                                                                            \
    {.name = "k"},                                                                            \
    {.name = "v", .optional = true},                                                          \
    {.name = "key_mask", .optional = true, .steers_cost = true},                              \
    {.name = "bias", .optional = true},                                                       \
    {.name = "sink", .optional = true},                                                       \
    {.name = "alibi_slopes", .optional = true, .no_gradient = true},                          \
    {.name = "rng", .optional = true},                                                        \
    WEFT_PACKING_INPUTS,                                                                      \
    {.name = "scales", .optional = true, .no_gradient = true, .internal = true}
// clang-format on

const weft_op weft_op_attention = {
    .name = "attention",
    .inputs = {PLAIN_INPUTS},
    .outputs = {{.name = "out"}, {.name = "lse"}, {.name = "max_logit", .no_gradient = true}},
    .attrs = {PLAIN_ATTRS},
    .infer = infer_forward,
    .gradient = weft_attention_gradient,
    .masks_seeds = true,
    .shard = weft_shard_attention,
    .cost = weft_attention_cost,
    .reference = weft_attention_reference,
    .explain_fault = explain_packing_fault,
};

const weft_op weft_op_attention_backward = {
    .name = "attention_backward",
    .inputs = {PLAIN_INPUTS, {.name = "dout"}, {.name = "lse"}, {.name = "delta"}},
    .outputs = {{.name = "dq"}, {.name = "dk"}, {.name = "dv"}, {.name = "dbias"}},
    .attrs = {PLAIN_ATTRS, [F32_KEYS] = {.name = "f32_keys", .kind = WEFT_ATTR_FLAG}},
    .internal = true,
    .infer = infer_backward,
    .shard = weft_shard_attention,
    .cost = weft_attention_cost,
    .reference = weft_attention_backward_reference,
    .explain_fault = explain_packing_fault,
};

const weft_op weft_op_paged_attention = {
    .name = "paged_attention",
    .inputs = {{.name = "q"},
               {.name = "k"},
               {.name = "v", .optional = true},
               {.name = "page_table"},
               {.name = "positions", .steers_cost = true},
               {.name = "sink", .optional = true}},
    .outputs = {{.name = "out"}, {.name = "lse"}},
    .attrs = {SHARED_ATTRS, [PARTIAL] = {.name = "f32_out", .kind = WEFT_ATTR_FLAG}},
    .infer = infer_paged,
    .shard = weft_shard_paged_attention,
    .shard_rewrite = weft_merge_across_ranks,
    .cost = weft_attention_cost,
    .reference = weft_attention_reference,
    .explain_fault = weft_explain_paging_fault,
};
