/* `sparse_attention`, its form with sinks, their backward pass, and `indexer_kl_loss`. */
#include "graph/ops/sparse_rules.h"

#include "graph/graph.h"
#include "graph/ops/attention_sharding.h"
#include "graph/ops/checks.h"

#include <math.h>

enum { Q = WEFT_SPARSE_Q, K = WEFT_SPARSE_K, V = WEFT_SPARSE_V, INDICES = WEFT_SPARSE_INDICES };
enum { SINK_K = WEFT_SPARSE_SINK_K, SINK_V = WEFT_SPARSE_SINK_V };
enum { MEAN, SUM };

static bool is_backward(const weft_node *node) {
    return node->op == &weft_op_sparse_attention_backward;
}

static weft_token_ports ports_of(const weft_node *node) {
    return (weft_token_ports){.layout = (weft_token_layout)node->attrs[WEFT_SPARSE_LAYOUT].integer,
                              .packing = WEFT_SPARSE_CU_Q,
                              .paging = is_backward(node) ? 0 : WEFT_SPARSE_TABLE};
}

static int64_t kv_heads_of(const weft_node *node, const weft_type *k) {
    bool paged = !is_backward(node) && node->in[WEFT_SPARSE_TABLE];
    return k->dims[paged ? 1 : k->rank - 2];
}

static weft_type with_width(weft_type type, weft_dtype dtype, int64_t width) {
    type.dtype = dtype;
    type.dims[type.rank - 1] = width;
    return type;
}

static weft_dtype out_dtype_of(const weft_node *node, const weft_type *q) {
    return node->attrs[WEFT_SPARSE_IS_PART].integer ? WEFT_F32 : q->dtype;
}

/* Checks q, k and the indices. */
static weft_status check_selection(const weft_node *node, const weft_type *in) {
    const weft_type *q = &in[Q];
    WEFT_RETURN_IF(weft_check_tokens(node, in, ports_of(node)));
    WEFT_RETURN_IF(weft_check_type(node, in, K, with_width(in[K], q->dtype, weft_width(q))));
    int64_t heads = q->dims[q->rank - 2], kv_heads = kv_heads_of(node, &in[K]);
    WEFT_EXPECT(kv_heads ? heads % kv_heads == 0 : heads == 0, WEFT_E_SHAPE,
                "the %lld heads of \"q\" are not a multiple of the %lld of \"k\"", (long long)heads,
                (long long)kv_heads);
    int64_t slots = weft_width(&in[INDICES]);
    WEFT_EXPECT(slots <= WEFT_LONGEST_SEQUENCE, WEFT_E_RANGE, "a query has at most %d slots",
                WEFT_LONGEST_SEQUENCE);
    return weft_check_type(node, in, INDICES,
                           with_width(weft_leading(q, q->rank - 1, WEFT_I32), WEFT_I32, slots));
}

static weft_status check_sinks(const weft_node *node, const weft_type *in, int64_t value_width) {
    weft_type due = {.dtype = in[Q].dtype,
                     .rank = 3,
                     .dims = {in[SINK_K].dims[0], kv_heads_of(node, &in[K]), weft_width(&in[Q])}};
    WEFT_RETURN_IF(weft_check_type(node, in, SINK_K, due));
    WEFT_EXPECT(!node->in[SINK_K] || node->in[SINK_V] || value_width <= due.dims[2], WEFT_E_SHAPE,
                "input \"sink_k\" is too narrow to hold the values");
    return weft_check_type(node, in, SINK_V, with_width(due, due.dtype, value_width));
}

static weft_status infer_forward(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *q = &in[Q];
    const weft_attr *v_dim = &node->attrs[WEFT_SPARSE_V_DIM];
    WEFT_RETURN_IF(check_selection(node, in));
    WEFT_EXPECT(v_dim->given != (node->in[V] != WEFT_NO_VALUE), WEFT_E_INVALID,
                "give either input \"v\" or attribute \"v_dim\"");
    WEFT_EXPECT(v_dim->integer >= 0 && v_dim->integer <= weft_width(q), WEFT_E_SHAPE,
                "attribute \"v_dim\" must be from 0 to the keys' %lld channels",
                (long long)weft_width(q));
    int64_t value_width = node->in[V] ? weft_width(&in[V]) : v_dim->integer;
    WEFT_RETURN_IF(weft_check_type(node, in, V, with_width(in[K], q->dtype, value_width)));
    out[WEFT_SPARSE_OUT] = with_width(*q, out_dtype_of(node, q), value_width);
    out[WEFT_SPARSE_LSE] = out[WEFT_SPARSE_SLOTS_LSE] = weft_leading(q, q->rank - 1, WEFT_F32);
    return check_sinks(node, in, value_width);
}

static int64_t sink_width_of(const weft_node *node, const weft_type *in) {
    return weft_width(&in[Q]) + (node->in[SINK_V] ? weft_width(&in[SINK_V]) : 0);
}

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    static const int statistics[] = {WEFT_SPARSE_IN_SLOTS_LSE, WEFT_SPARSE_DSLOTS_LSE,
                                     WEFT_SPARSE_IN_LSE, WEFT_SPARSE_DELTA};
    weft_type forward[WEFT_MAX_OUTPUTS] = {0};
    WEFT_RETURN_IF(infer_forward(node, in, forward));
    WEFT_EXPECT(!node->in[WEFT_SPARSE_IN_SLOTS_LSE] == !node->in[WEFT_SPARSE_DSLOTS_LSE],
                WEFT_E_INVALID, "inputs \"slots_lse\" and \"dslots_lse\" go together");
    WEFT_EXPECT((node->in[V] || !node->out[WEFT_SPARSE_DV]) &&
                    (node->in[SINK_K] || !node->out[WEFT_SPARSE_DSINKS]),
                WEFT_E_INVALID, "a gradient lacks its input");
    for (size_t i = 0; i < WEFT_COUNT(statistics); i++)
        WEFT_RETURN_IF(weft_check_type(node, in, statistics[i], forward[WEFT_SPARSE_LSE]));
    out[WEFT_SPARSE_DQ] = in[Q];
    out[WEFT_SPARSE_DK] = weft_leading(&in[K], in[K].rank, WEFT_F32);
    out[WEFT_SPARSE_DV] = weft_leading(&in[V], in[V].rank, WEFT_F32);
    if (node->in[SINK_K])
        out[WEFT_SPARSE_DSINKS] = with_width(in[SINK_K], WEFT_F32, sink_width_of(node, in));
    return weft_check_type(node, in, WEFT_SPARSE_DOUT, forward[WEFT_SPARSE_OUT]);
}

static weft_status infer_loss(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(check_selection(node, in));
    out[WEFT_KL_LOSS] = (weft_type){.dtype = WEFT_F32};
    out[WEFT_KL_DSCORES] = weft_leading(&in[INDICES], in[INDICES].rank, WEFT_F32);
    return weft_check_type(node, in, WEFT_KL_SCORES, out[WEFT_KL_DSCORES]);
}

static void attend_across_ranks(weft_graph *graph, weft_node node, int ranks, weft_placement home) {
    weft_dtype dtype = weft_type_of(graph, node.in[Q])->dtype;
    node.attrs[WEFT_SPARSE_IS_PART] = weft_attr_of(true);
    weft_value part = weft_graph_add_node(graph, node);
    weft_value out =
        weft_merge_ranks(graph, part, weft_graph_result(graph, part, "lse"), dtype, ranks, home);
    weft_graph_replace(graph, node.out[WEFT_SPARSE_OUT], out);
    if (node.out[WEFT_SPARSE_LSE])
        weft_graph_replace(graph, node.out[WEFT_SPARSE_LSE], weft_graph_result(graph, out, "lse"));
    if (!node.out[WEFT_SPARSE_SLOTS_LSE])
        return;
    /* Of this second merge only the lse has a meaning. */
    weft_value slots = weft_merge_ranks(graph, part, weft_graph_result(graph, part, "slots_lse"),
                                        dtype, ranks, home);
    weft_graph_replace(graph, node.out[WEFT_SPARSE_SLOTS_LSE],
                       weft_graph_result(graph, slots, "lse"));
}

static void shard_forward(weft_sharding *sharding) {
    if (weft_shard_by_cache(sharding, ports_of(sharding->node), V))
        return;
    weft_shard_queries(sharding, ports_of(sharding->node).layout,
                       1U << Q | 1U << INDICES | 1U << WEFT_SPARSE_POSITIONS, ~0U);
}

static void shard_backward(weft_sharding *sharding) {
    weft_shard_queries(sharding, ports_of(sharding->node).layout,
                       1U << Q | 1U << INDICES | 1U << WEFT_SPARSE_IN_SLOTS_LSE |
                           1U << WEFT_SPARSE_DSLOTS_LSE | 1U << WEFT_SPARSE_DOUT |
                           1U << WEFT_SPARSE_IN_LSE | 1U << WEFT_SPARSE_DELTA,
                       1U << WEFT_SPARSE_DQ);
}

/* Each rank divides by the count of all ranks' queries, so even a mean is a partial sum. */
static void shard_loss(weft_sharding *sharding) {
    weft_shard_queries(sharding, ports_of(sharding->node).layout,
                       1U << Q | 1U << INDICES | 1U << WEFT_KL_SCORES, 1U << WEFT_KL_DSCORES);
}

static double scale_of(const weft_call *call, int attr) {
    const weft_attr *scale = &call->node->attrs[attr];
    return scale->given ? scale->real : 1 / sqrt((double)weft_max(weft_width(&call->in[Q]), 1));
}

weft_sparse weft_call_sparse(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *q = &call->in[Q];
    weft_sparse s = {.tokens = weft_call_tokens(call, ports_of(node)),
                     .heads = q->dims[q->rank - 2],
                     .kv_heads = kv_heads_of(node, &call->in[K]),
                     .key_width = weft_width(q),
                     .slots = weft_width(&call->in[INDICES]),
                     .dtype = q->dtype,
                     .scale = scale_of(call, WEFT_SPARSE_SCALE)};
    if (node->op == &weft_op_indexer_kl_loss) {
        s.coeff = node->attrs[WEFT_KL_COEFF].real;
        s.mean = node->attrs[WEFT_KL_REDUCTION].integer == MEAN;
        s.wants_dscores = node->out[WEFT_KL_DSCORES];
        return s;
    }
    s.out_dtype = out_dtype_of(node, q);
    s.latent = !node->in[V];
    s.value_width = s.latent ? node->attrs[WEFT_SPARSE_V_DIM].integer : weft_width(&call->in[V]);
    s.causal = s.tokens.paged || node->attrs[WEFT_SPARSE_CAUSAL].integer;
    s.has_sinks = node->in[SINK_K];
    if (s.has_sinks) {
        s.latent_sinks = !node->in[SINK_V];
        bool is_later_part = node->attrs[WEFT_SPARSE_IS_PART].integer && call->rank > 0;
        s.sinks = is_later_part ? 0 : call->in[SINK_K].dims[0];
        s.sink_width = sink_width_of(node, call->in);
        s.sink_scale = scale_of(call, WEFT_SPARSE_SINK_SCALE);
    }
    if (is_backward(node)) {
        s.has_dslots_lse = node->in[WEFT_SPARSE_DSLOTS_LSE];
        s.wants_dk = node->out[WEFT_SPARSE_DK];
        s.wants_dv = node->out[WEFT_SPARSE_DV];
        s.wants_dsinks = node->out[WEFT_SPARSE_DSINKS];
    } else {
        s.wants_lse = node->out[WEFT_SPARSE_LSE];
        s.wants_slots_lse = node->out[WEFT_SPARSE_SLOTS_LSE];
    }
    return s;
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    weft_tokens tokens = weft_call_tokens(call, ports_of(call->node));
    if (index < WEFT_INDEX_FAULT / 2)
        return weft_explain_token_fault(&tokens, index);
    return WEFT_FAIL(WEFT_E_RANGE,
                     "input \"indices\" holds %lld, which is neither -1 nor a key of its sequence",
                     (long long)(index - WEFT_INDEX_FAULT));
}

static weft_index_range index_range(const weft_call *call) {
    weft_tokens t = weft_call_sparse(call).tokens;
    return (weft_index_range){.limit = t.paged ? t.paging.table_width * t.paging.page_size : t.keys,
                              .takes_none = true,
                              .in_sequence = t.packed};
}

static const char *const reductions[] = {[MEAN] = "mean", [SUM] = "sum", NULL};

// clang-format off
#define SHARED_RULES .cost = weft_sparse_cost, .explain_fault = explain_fault

#define SHARED_ATTRS                                                                              \
    [WEFT_SPARSE_LAYOUT] = {.name = "layout", .kind = WEFT_ATTR_CHOICE,                           \
                            .choices = weft_token_layouts},                                       \
    [WEFT_SPARSE_SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .derived = true}

#define PLAIN_ATTRS                                                                               \
    SHARED_ATTRS,                                                                                 \
    [WEFT_SPARSE_CAUSAL] = {.name = "causal", .kind = WEFT_ATTR_FLAG},                            \
    [WEFT_SPARSE_V_DIM] = {.name = "v_dim", .kind = WEFT_ATTR_INT, .derived = true},              \
    [WEFT_SPARSE_IS_PART] = {.name = "is_part", .kind = WEFT_ATTR_FLAG, .internal = true}

#define SINK_ATTRS                                                                                \
    PLAIN_ATTRS,                                                                                  \
    [WEFT_SPARSE_SINK_SCALE] = {.name = "sink_scale", .kind = WEFT_ATTR_FLOAT, .derived = true}

#define PLAIN_INPUTS                                                                              \
    {.name = "q"},                                                                                \
    {.name = "k"},                                                                                \
    {.name = "v", .optional = true},                                                              \
    {.name = "indices", .steers_cost = true},                                                     \
    WEFT_PACKING_INPUTS
// clang-format on

const weft_op weft_op_sparse_attention = {
    .name = "sparse_attention",
    .inputs = {PLAIN_INPUTS, WEFT_PAGING_INPUTS},
    .outputs = {{.name = "out"}, {.name = "lse"}},
    .attrs = {PLAIN_ATTRS},
    .infer = infer_forward,
    .shard = shard_forward,
    .shard_rewrite = attend_across_ranks,
    .gradient = weft_sparse_gradient,
    .masks_seeds = true,
    .reference = weft_sparse_reference,
    SHARED_RULES,
    .index_range = index_range,
};

const weft_op weft_op_sink_sparse_attention = {
    .name = "sink_sparse_attention",
    .inputs = {PLAIN_INPUTS,
               WEFT_PAGING_INPUTS,
               {.name = "sink_k"},
               {.name = "sink_v", .optional = true}},
    .outputs = {{.name = "out"}, {.name = "lse"}, {.name = "slots_lse"}},
    .attrs = {SINK_ATTRS},
    .internal = true,
    .infer = infer_forward,
    .shard = shard_forward,
    .shard_rewrite = attend_across_ranks,
    .gradient = weft_sparse_gradient,
    .masks_seeds = true,
    .reference = weft_sparse_reference,
    SHARED_RULES,
};

const weft_op weft_op_sparse_attention_backward = {
    .name = "sparse_attention_backward",
    .inputs = {PLAIN_INPUTS,
               {.name = "slots_lse", .optional = true},
               {.name = "dslots_lse", .optional = true},
               {.name = "sink_k", .optional = true},
               {.name = "sink_v", .optional = true},
               {.name = "dout"},
               {.name = "lse"},
               {.name = "delta"}},
    .outputs = {{.name = "dq"}, {.name = "dk"}, {.name = "dv"}, {.name = "dsinks"}},
    .attrs = {SINK_ATTRS},
    .internal = true,
    .infer = infer_backward,
    .shard = shard_backward,
    .reference = weft_sparse_backward_reference,
    SHARED_RULES,
};

const weft_op weft_op_indexer_kl_loss = {
    .name = "indexer_kl_loss",
    .inputs = {{.name = "q", .no_gradient = true},
               {.name = "k", .no_gradient = true},
               {.name = "scores"},
               {.name = "indices", .steers_cost = true},
               WEFT_PACKING_INPUTS},
    .outputs = {{.name = "loss"}, {.name = "dscores", .no_gradient = true}},
    .attrs =
        {SHARED_ATTRS, [WEFT_KL_COEFF] = {.name = "coeff", .kind = WEFT_ATTR_FLOAT, .fallback = 1},
         [WEFT_KL_REDUCTION] = {.name = "reduction",
                                .kind = WEFT_ATTR_CHOICE,
                                .choices = reductions}},
    .infer = infer_loss,
    .shard = shard_loss,
    .gradient = weft_kl_gradient,
    .reference = weft_kl_reference,
    SHARED_RULES,
    .index_range = index_range,
};
