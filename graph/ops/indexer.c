/* `indexer`, the operator that gives its gradients, and the one that merges the ranks' choices. */
#include "graph/ops/indexer_reference.h"

#include "graph/gradient.h"
#include "graph/ops/checks.h"
#include "graph/ops/collective.h"

#include <string.h>

enum { Q = WEFT_INDEXER_Q, K = WEFT_INDEXER_K, WEIGHTS = WEFT_INDEXER_WEIGHTS };
enum { LAYOUT, TOP_K, SCALE, CAUSAL };

static weft_token_ports ports_of(const weft_node *node) {
    return (weft_token_ports){.layout = (weft_token_layout)node->attrs[LAYOUT].integer,
                              .packing = WEFT_INDEXER_PACKING,
                              .paging = WEFT_INDEXER_PAGING};
}

static bool is_paged(const weft_node *node) {
    return node->in[WEFT_INDEXER_PAGING] != WEFT_NO_VALUE;
}

weft_indexer weft_call_indexer(const weft_call *call) {
    const weft_node *node = call->node;
    weft_tokens tokens = weft_call_tokens(call, ports_of(node));
    return (weft_indexer){
        .tokens = tokens,
        .heads = weft_width(&call->in[WEIGHTS]),
        .width = weft_width(&call->in[Q]),
        .top_k = node->attrs[TOP_K].integer,
        .key_capacity =
            tokens.paged ? tokens.paging.table_width * tokens.paging.slot_count : tokens.keys,
        .dtype = call->in[Q].dtype,
        .scale = node->attrs[SCALE].real,
        .causal = node->attrs[CAUSAL].integer,
        .has_key_mask = node->in[WEFT_INDEXER_KEY_MASK] != WEFT_NO_VALUE,
    };
}

static weft_status check_keys(const weft_node *node, const weft_type *in) {
    weft_type due = weft_leading(&in[K], in[K].rank, in[Q].dtype);
    due.dims[is_paged(node) ? 1 : due.rank - 2] = 1;
    due.dims[due.rank - 1] = weft_width(&in[Q]);
    WEFT_RETURN_IF(weft_check_type(node, in, K, due));
    WEFT_EXPECT(!is_paged(node) ||
                    (node->attrs[CAUSAL].integer && !node->in[WEFT_INDEXER_KEY_MASK]),
                WEFT_E_INVALID, "over a cache it is always causal, and takes no \"key_mask\"");
    weft_type mask = weft_leading(&in[K], in[K].rank - 2, WEFT_BOOL);
    if (node->attrs[LAYOUT].integer == WEFT_SBHD) {
        mask.dims[0] = in[K].dims[1];
        mask.dims[1] = in[K].dims[0];
    }
    return weft_check_type(node, in, WEFT_INDEXER_KEY_MASK, mask);
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    int64_t top_k = node->attrs[TOP_K].integer;
    WEFT_RETURN_IF(weft_check_tokens(node, in, ports_of(node)));
    WEFT_RETURN_IF(check_keys(node, in));
    WEFT_EXPECT(top_k >= 0 && top_k <= WEFT_LONGEST_SEQUENCE, WEFT_E_INVALID,
                "attribute \"top_k\" must be from 0 to %d", WEFT_LONGEST_SEQUENCE);
    weft_type per_token = weft_leading(&in[Q], in[Q].rank - 1, in[Q].dtype);
    WEFT_RETURN_IF(weft_check_type(node, in, WEIGHTS, per_token));
    per_token.dims[per_token.rank - 1] = top_k;
    out[WEFT_INDEXER_INDICES] = weft_leading(&per_token, per_token.rank, WEFT_I32);
    out[WEFT_INDEXER_SCORES] = weft_leading(&per_token, per_token.rank, WEFT_F32);
    return WEFT_OK;
}

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type forward[WEFT_MAX_OUTPUTS] = {0};
    WEFT_EXPECT(!is_paged(node), WEFT_E_UNSUPPORTED, "no gradient flows through a cache");
    WEFT_RETURN_IF(infer(node, in, forward));
    out[WEFT_INDEXER_DQ] = in[Q];
    out[WEFT_INDEXER_DK] = weft_leading(&in[K], in[K].rank, WEFT_F32);
    out[WEFT_INDEXER_DWEIGHTS] = in[WEIGHTS];
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_INDEXER_CHOSEN, forward[WEFT_INDEXER_INDICES]));
    return weft_check_type(node, in, WEFT_INDEXER_DSCORES, forward[WEFT_INDEXER_SCORES]);
}

static weft_status infer_merge(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *parts = &in[WEFT_CHOICES_SCORES];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_CHOICES_SCORES, 2, WEFT_MAX_RANK));
    WEFT_RETURN_IF(
        weft_check_type(node, in, WEFT_CHOICES_SCORES, weft_leading(parts, parts->rank, WEFT_F32)));
    weft_type merged = {.dtype = WEFT_F32, .rank = parts->rank - 1};
    memcpy(merged.dims, parts->dims + 1, (size_t)merged.rank * sizeof *merged.dims);
    out[WEFT_INDEXER_INDICES] = weft_leading(&merged, merged.rank, WEFT_I32);
    out[WEFT_INDEXER_SCORES] = merged;
    return weft_check_type(node, in, WEFT_CHOICES_INDICES,
                           weft_leading(parts, parts->rank, WEFT_I32));
}

/* A winner among all keys is one among its rank's, so the ranks exchange nothing else. */
static void choose_across_ranks(weft_graph *graph, weft_node node, int ranks, weft_placement home) {
    weft_value own = weft_graph_add_node(graph, node);
    weft_node merge = weft_node_of(&weft_op_merge_choices);
    merge.in[WEFT_CHOICES_INDICES] = weft_graph_stack_parts(graph, own, ranks, home);
    merge.in[WEFT_CHOICES_SCORES] =
        weft_graph_stack_parts(graph, weft_graph_result(graph, own, "scores"), ranks, home);
    weft_value indices = weft_graph_add_node(graph, merge);
    weft_graph_replace(graph, node.out[WEFT_INDEXER_INDICES], indices);
    if (node.out[WEFT_INDEXER_SCORES])
        weft_graph_replace(graph, node.out[WEFT_INDEXER_SCORES],
                           weft_graph_result(graph, indices, "scores"));
}

static void shard(weft_sharding *sharding) {
    enum { POSITIONS = WEFT_INDEXER_PAGING + 1 };
    if (weft_shard_by_cache(sharding, ports_of(sharding->node), 0))
        return;
    weft_shard_queries(sharding, ports_of(sharding->node).layout,
                       1U << Q | 1U << WEIGHTS | 1U << POSITIONS,
                       1U << WEFT_INDEXER_INDICES | 1U << WEFT_INDEXER_SCORES);
}

static void shard_backward(weft_sharding *sharding) {
    weft_shard_queries(sharding, ports_of(sharding->node).layout,
                       1U << Q | 1U << WEIGHTS | 1U << WEFT_INDEXER_CHOSEN |
                           1U << WEFT_INDEXER_DSCORES,
                       1U << WEFT_INDEXER_DQ | 1U << WEFT_INDEXER_DWEIGHTS);
}

static void differentiate(weft_gradient *gradient) {
    static const int input_of[] = {
        [WEFT_INDEXER_DQ] = Q, [WEFT_INDEXER_DK] = K, [WEFT_INDEXER_DWEIGHTS] = WEIGHTS};
    weft_graph *graph = gradient->graph;
    weft_node node = {.op = &weft_op_indexer_backward};
    memcpy(node.in, gradient->node.in, sizeof node.in);
    memcpy(node.attrs, gradient->node.attrs, sizeof node.attrs);
    node.in[WEFT_INDEXER_KEY_MASK] = WEFT_NO_VALUE; /* The choice has taken it into account. */
    node.in[WEFT_INDEXER_CHOSEN] = gradient->node.out[WEFT_INDEXER_INDICES];
    node.in[WEFT_INDEXER_DSCORES] = gradient->dy[WEFT_INDEXER_SCORES];
    size_t index = graph->nodes.count;
    weft_graph_add_node(graph, node);
    for (int port = 0; port < (int)WEFT_COUNT(input_of); port++)
        if (gradient->wanted[input_of[port]])
            gradient->dx[input_of[port]] = weft_graph_want(graph, index, port);
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    weft_tokens tokens = weft_call_tokens(call, ports_of(call->node));
    return weft_explain_token_fault(&tokens, index);
}

// clang-format off
#define INPUTS                                                                               \
    {.name = "q"},                                                                           \
    {.name = "k"},                                                                           \
    {.name = "weights"},                                                                     \
    {.name = "key_mask", .optional = true},                                                  \
    WEFT_PACKING_INPUTS,                                                                     \
    WEFT_PAGING_INPUTS

#define ATTRS                                                                                \
    [LAYOUT] = {.name = "layout", .kind = WEFT_ATTR_CHOICE, .choices = weft_token_layouts},  \
    [TOP_K] = {.name = "top_k", .kind = WEFT_ATTR_INT, .required = true},                    \
    [SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .fallback = 1},                     \
    [CAUSAL] = {.name = "causal", .kind = WEFT_ATTR_FLAG, .fallback = 1}
// clang-format on

const weft_op weft_op_indexer = {
    .name = "indexer",
    .inputs = {INPUTS},
    .outputs = {{.name = "indices"}, {.name = "scores"}},
    .attrs = {ATTRS},
    .infer = infer,
    .gradient = differentiate,
    .shard = shard,
    .shard_rewrite = choose_across_ranks,
    .cost = weft_indexer_cost,
    .reference = weft_indexer_reference,
    .explain_fault = explain_fault,
};

const weft_op weft_op_merge_choices = {
    .name = "merge_choices",
    .inputs = {{.name = "indices", .feature_axes = 1}, {.name = "scores", .feature_axes = 1}},
    .outputs = {{.name = "indices", .feature_axes = 1}, {.name = "scores", .feature_axes = 1}},
    .internal = true,
    .infer = infer_merge,
    .reference = weft_merge_choices_reference,
};

const weft_op weft_op_indexer_backward = {
    .name = "indexer_backward",
    .inputs = {INPUTS, {.name = "indices"}, {.name = "dscores"}},
    .outputs = {{.name = "dq"}, {.name = "dk"}, {.name = "dweights"}},
    .attrs = {ATTRS},
    .internal = true,
    .infer = infer_backward,
    .shard = shard_backward,
    .cost = weft_indexer_cost,
    .reference = weft_indexer_backward_reference,
    .explain_fault = explain_fault,
};
