/* `attention` over given keys, and `paged_attention` over a KV cache. */
#include "graph/ops/attention.h"

#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/attention_gradient.h"
#include "graph/ops/attention_reference.h"
#include "graph/ops/cache.h"
#include "graph/ops/checks.h"
#include "graph/ops/collective.h"

#include <math.h>

enum { Q = WEFT_ATTENTION_Q, K = WEFT_ATTENTION_K, V = WEFT_ATTENTION_V };
enum {
    SCALE,
    WINDOW,
    CAUSAL,
    LAYOUT,
    SOFTMAX,
    FP8,
    SOFTCAP,
    DROPOUT,
    SHARED_KV,
    V_DIM,
    PLACED,
    F32_OUT,
    F32_KEYS
};
enum { BSHD, SBHD, THD };
enum { PARTIAL = WINDOW + 1 };

/* Keeps positions, and sums of two, within the 32 bits that kernels use for them. */
static const int64_t longest = ((int64_t)1 << 30) - 1;

static int64_t window_side(const weft_node *node, int side) {
    return node->attrs[WINDOW].given ? node->attrs[WINDOW].list[side] : -1;
}

static bool is_packed(const weft_node *node) {
    return node->attrs[LAYOUT].integer == THD;
}

static bool is_shared(const weft_node *node) {
    return node->attrs[SHARED_KV].integer;
}

static int token_axis(const weft_node *node) {
    return node->attrs[LAYOUT].integer == BSHD;
}

static int64_t heads_of(const weft_type *type) {
    return type->dims[type->rank - 2];
}

/* A packed call counts as one row of a batch, however many sequences it holds. */
static int64_t batch_of(const weft_node *node, const weft_type *q) {
    return is_packed(node) ? 1 : q->dims[1 - token_axis(node)];
}

static int64_t sequences_of(const weft_node *node, const weft_type *in) {
    return is_packed(node) ? weft_width(&in[WEFT_ATTENTION_CU_Q]) - 1 : batch_of(node, &in[Q]);
}

static int64_t keys_of(const weft_node *node, const weft_type *k) {
    return k->dims[is_shared(node) ? 0 : token_axis(node)];
}

/* Checks k and v against q, given their ranks. `head_axis` is where they have their heads. */
static weft_status infer_common(const weft_node *node, const weft_type *in, weft_type *out,
                                int head_axis) {
    const weft_type *q = &in[Q];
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

static weft_status check_length(int64_t tokens) {
    WEFT_EXPECT(tokens <= longest, WEFT_E_RANGE, "a sequence has at most %lld tokens",
                (long long)longest);
    return WEFT_OK;
}

static weft_status check_options(const weft_node *node, const weft_type *in) {
    const weft_attr *attrs = node->attrs;
    WEFT_EXPECT(attrs[V_DIM].given != (node->in[V] != WEFT_NO_VALUE), WEFT_E_INVALID,
                "give either input \"v\" or attribute \"v_dim\"");
    WEFT_EXPECT(attrs[V_DIM].integer >= 0 && attrs[V_DIM].integer <= weft_width(&in[Q]),
                WEFT_E_SHAPE, "attribute \"v_dim\" must be from 0 to the keys' %lld channels",
                (long long)weft_width(&in[Q]));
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
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_ATTENTION_RNG, weft_vector(WEFT_I64, 2)));
    return weft_check_type(node, in, WEFT_ATTENTION_SINK, weft_vector(WEFT_F32, heads_of(&in[Q])));
}

static weft_status check_packing(const weft_node *node, const weft_type *in) {
    WEFT_EXPECT(!is_packed(node) || node->in[WEFT_ATTENTION_CU_Q], WEFT_E_INVALID,
                "the layout \"thd\" needs input \"cu_seqlens_q\"");
    WEFT_EXPECT(!node->in[WEFT_ATTENTION_CU_KV_PADDED] || node->in[WEFT_ATTENTION_CU_KV],
                WEFT_E_INVALID, "input \"cu_seqlens_kv_padded\" needs \"cu_seqlens_kv\"");
    weft_type due = weft_vector(WEFT_I32, weft_max(weft_width(&in[WEFT_ATTENTION_CU_Q]), 1));
    for (int port = WEFT_ATTENTION_CU_Q; port <= WEFT_ATTENTION_CU_KV_PADDED; port++) {
        WEFT_EXPECT(is_packed(node) || !node->in[port], WEFT_E_INVALID,
                    "input \"%s\" needs the layout \"thd\"", node->op->inputs[port].name);
        WEFT_RETURN_IF(weft_check_type(node, in, port, due));
    }
    return WEFT_OK;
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
    int query_rank = is_packed(node) ? 3 : 4, key_rank = is_shared(node) ? 3 : query_rank;
    WEFT_RETURN_IF(weft_check_float(node, in, Q, query_rank, query_rank));
    WEFT_RETURN_IF(weft_check_float(node, in, K, key_rank, key_rank));
    WEFT_RETURN_IF(check_options(node, in));
    WEFT_RETURN_IF(check_packing(node, in));
    WEFT_RETURN_IF(infer_common(node, in, out, key_rank - 2));
    int64_t batch = batch_of(node, &in[Q]), heads = heads_of(&in[Q]), keys = keys_of(node, &in[K]);
    WEFT_EXPECT(is_shared(node) || batch_of(node, &in[K]) == batch, WEFT_E_SHAPE,
                "input \"k\" is %s, but \"q\" has a batch of %lld", weft_name_type(&in[K]).text,
                (long long)batch);
    WEFT_RETURN_IF(check_length(weft_max(in[Q].dims[token_axis(node)], keys)));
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

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type forward[WEFT_MAX_OUTPUTS] = {0};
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

static void gather_all(weft_sharding *sharding) {
    (void)sharding;
}

static weft_status infer_paged(const weft_node *node, const weft_type *in, weft_type *out) {
    for (int port = Q; port <= V; port++)
        WEFT_RETURN_IF(weft_check_float(node, in, port, 4, 4));
    WEFT_RETURN_IF(check_length(in[Q].dims[1]));
    WEFT_RETURN_IF(infer_common(node, in, out, 1));
    if (node->attrs[PARTIAL].integer)
        out[WEFT_ATTENTION_OUT].dtype = WEFT_F32;
    return weft_check_paging(node, in, K, Q, WEFT_PAGED_TABLE);
}

/* All-gather mode: queries stay where they are, and every rank needs all keys and values. */
static void shard_plain(weft_sharding *sharding) {
    weft_placement queries = sharding->in[Q].placement;
    if (queries.spread != WEFT_SPLIT || queries.axis != token_axis(sharding->node))
        return;
    /* A packed call indexes its bias by position within a sequence, so it needs all rows. */
    const weft_type *bias = &sharding->in[WEFT_ATTENTION_BIAS];
    if (!is_packed(sharding->node) && bias->dtype && bias->dims[2] != 1)
        sharding->want[WEFT_ATTENTION_BIAS] = (weft_placement){WEFT_SPLIT, 2, queries.layout};
    sharding->want[Q] = queries;
    sharding->result[WEFT_ATTENTION_OUT] = queries;
    sharding->result[WEFT_ATTENTION_LSE] = queries;
    sharding->result[WEFT_ATTENTION_MAX_LOGIT].spread = WEFT_PARTIAL_MAX;
}

/* The cache never moves: every rank attends with all queries to the keys that it holds. */
static void shard_paged(weft_sharding *sharding) {
    if (!weft_is_dealt_out(&sharding->in[K]) || !weft_is_dealt_out(&sharding->in[V]))
        return;
    sharding->want[K] = sharding->in[K].placement;
    sharding->want[V] = sharding->in[V].placement;
    sharding->result[WEFT_ATTENTION_OUT].spread = WEFT_PARTIAL_SOFTMAX;
    sharding->result[WEFT_ATTENTION_LSE].spread = WEFT_PARTIAL_SOFTMAX;
}

static void merge_across_ranks(weft_graph *graph, weft_node node, int ranks) {
    weft_node merge = weft_node_of(&weft_op_merge_parts);
    merge.attrs[WEFT_PARTS_DTYPE] = (weft_attr){
        .given = true, .integer = weft_type_of(graph, node.out[WEFT_ATTENTION_OUT])->dtype};
    node.attrs[PARTIAL] = (weft_attr){.given = true, .integer = true};
    weft_value part = weft_graph_add_node(graph, node);
    merge.in[WEFT_PARTS_OUT] = weft_graph_stack_parts(graph, part, ranks);
    merge.in[WEFT_PARTS_LSE] =
        weft_graph_stack_parts(graph, weft_graph_result(graph, part, "lse"), ranks);
    weft_value out = weft_graph_add_node(graph, merge);
    weft_graph_replace(graph, node.out[WEFT_ATTENTION_OUT], out);
    if (node.out[WEFT_ATTENTION_LSE])
        weft_graph_replace(graph, node.out[WEFT_ATTENTION_LSE],
                           weft_graph_result(graph, out, "lse"));
}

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
    a->latent = !node->in[V];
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
    };
    a.query_strides = strides_of(node, a.batch, a.queries);
    if (a.paged) {
        a.kv_heads = call->in[K].dims[1];
        a.paging = weft_call_paging(call, K, WEFT_PAGED_TABLE);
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

static weft_status explain_packing_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE,
                     "\"cu_seqlens\" are wrong at sequence %lld: they must rise from 0, and each "
                     "sequence must fit its rows%s",
                     (long long)index, call->node->in[WEFT_ATTENTION_BIAS] ? " and the bias" : "");
}

static const char *const layouts[] = {"bshd", "sbhd", "thd", NULL};
static const char *const softmaxes[] = {"vanilla", "off_by_one", "learnable", NULL};
static const char *const recipes[] = {"none", NULL};

// clang-format off
#define SHARED_ATTRS                                                                          \
    [SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .derived = true},                    \
    [WINDOW] = {.name = "window", .kind = WEFT_ATTR_INTS, .derived = true}

#define PLAIN_ATTRS                                                                           \
    SHARED_ATTRS,                                                                             \
    [CAUSAL] = {.name = "causal", .kind = WEFT_ATTR_FLAG},                                    \
    [LAYOUT] = {.name = "layout", .kind = WEFT_ATTR_CHOICE, .choices = layouts},              \
    [SOFTMAX] = {.name = "softmax", .kind = WEFT_ATTR_CHOICE, .choices = softmaxes},          \
    [FP8] = {.name = "fp8", .kind = WEFT_ATTR_CHOICE, .choices = recipes},                    \
    [SOFTCAP] = {.name = "softcap", .kind = WEFT_ATTR_FLOAT},                                 \
    [DROPOUT] = {.name = "dropout", .kind = WEFT_ATTR_FLOAT},                                 \
    [SHARED_KV] = {.name = "shared_kv", .kind = WEFT_ATTR_FLAG},                              \
    [V_DIM] = {.name = "v_dim", .kind = WEFT_ATTR_INT, .derived = true},                      \
    [PLACED] = {.name = "placed", .kind = WEFT_ATTR_FLAG, .internal = true},                  \
    [F32_OUT] = {.name = "f32_out", .kind = WEFT_ATTR_FLAG, .internal = true}

#define PLAIN_INPUTS                                                                          \
    {.name = "q"},                                                                            \
    {.name = "k"},                                                                            \
    {.name = "v", .optional = true},                                                          \
    {.name = "key_mask", .optional = true, .steers_cost = true},                              \
    {.name = "bias", .optional = true},                                                       \
    {.name = "alibi_slopes", .optional = true, .no_gradient = true},                          \
    {.name = "sink", .optional = true},                                                       \
    {.name = "rng", .optional = true},                                                        \
    {.name = "cu_seqlens_q", .optional = true, .steers_cost = true},                          \
    {.name = "cu_seqlens_q_padded", .optional = true, .steers_cost = true},                   \
    {.name = "cu_seqlens_kv", .optional = true, .steers_cost = true},                         \
    {.name = "cu_seqlens_kv_padded", .optional = true, .steers_cost = true}
// clang-format on

const weft_op weft_op_attention = {
    .name = "attention",
    .inputs = {PLAIN_INPUTS},
    .outputs = {{.name = "out"}, {.name = "lse"}, {.name = "max_logit", .no_gradient = true}},
    .attrs = {PLAIN_ATTRS},
    .infer = infer_plain,
    .shard = shard_plain,
    .gradient = weft_attention_gradient,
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
    .shard = gather_all,
    .cost = weft_attention_cost,
    .reference = weft_attention_backward_reference,
    .explain_fault = explain_packing_fault,
};

const weft_op weft_op_paged_attention = {
    .name = "paged_attention",
    .inputs = {{.name = "q"},
               {.name = "k"},
               {.name = "v"},
               {.name = "page_table"},
               {.name = "positions", .steers_cost = true}},
    .outputs = {{.name = "out"}, {.name = "lse"}},
    .attrs = {SHARED_ATTRS, [PARTIAL] = {.name = "f32_out", .kind = WEFT_ATTR_FLAG}},
    .infer = infer_paged,
    .shard = shard_paged,
    .shard_rewrite = merge_across_ranks,
    .cost = weft_attention_cost,
    .reference = weft_attention_reference,
    .explain_fault = weft_explain_paging_fault,
};
