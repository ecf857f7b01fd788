#include "graph/ops/attention_sharding.h"

#include "graph/graph.h"
#include "graph/ops/attention_node.h"
#include "graph/ops/cache.h"
#include "graph/ops/collective.h"

#include <math.h>

/* Whether a packed query and the key at its diagonal have the same row. */
static bool shares_rows(const weft_node *node) {
    const weft_value *in = node->in;
    return !in[WEFT_ATTENTION_CU_KV] ||
           (in[WEFT_ATTENTION_CU_KV] == in[WEFT_ATTENTION_CU_Q] &&
            in[WEFT_ATTENTION_CU_KV_PADDED] == in[WEFT_ATTENTION_CU_Q_PADDED]);
}

weft_attention_outline weft_outline_attention(const weft_node *node, const weft_type *in) {
    weft_attention_outline o = {.token_axis = token_axis(node),
                                .shared_kv = is_shared(node),
                                .queries = in[Q].dims[token_axis(node)],
                                .keys = keys_of(node, &in[K]),
                                .heads = heads_of(&in[Q]),
                                .kv_heads = heads_of(&in[K])};
    bool causal = node->attrs[CAUSAL].integer;
    int64_t left = weft_min(window_side(node, 0), longest);
    int64_t right = causal ? 0 : weft_min(window_side(node, 1), longest);
    int64_t diagonal = is_packed(node) ? 0 : o.keys - o.queries;
    o.windowed = left >= 0 && o.queries > 0 && (!is_packed(node) || shares_rows(node));
    o.before = left - diagonal;
    o.after = (right < 0 ? longest : right) + diagonal;

    double seen =
        (double)o.keys / (is_packed(node) ? (double)weft_max(sequences_of(node, in), 1) : 1);
    seen =
        fmin(causal ? seen / 2 : seen, left < 0 || right < 0 ? seen : (double)(left + right + 1));
    int64_t value_width = node->in[V] ? weft_width(&in[V]) : node->attrs[V_DIM].integer;
    o.flops = 2 * seen * (double)weft_rows(&in[Q]) * (double)(weft_width(&in[Q]) + value_width);
    return o;
}

static void find_axes(const weft_node *node, int port, const weft_type *type, weft_region *region) {
    region->token_axis = region->head_axis = -1;
    switch (port) {
    case Q:
    case K:
    case V:
    case WEFT_BACKWARD_DOUT:
        region->token_axis = token_axis(node);
        region->head_axis = type->rank - 2;
        break;
    case WEFT_BACKWARD_LSE:
    case WEFT_BACKWARD_DELTA:
        region->token_axis = token_axis(node);
        region->head_axis = type->rank - 1;
        break;
    case WEFT_ATTENTION_KEY_MASK:
        region->token_axis = type->rank - 1;
        break;
    case WEFT_ATTENTION_BIAS:
        /* A packed call indexes its bias by position within a sequence, so it needs all rows. */
        region->token_axis = is_packed(node) || type->dims[2] == 1 ? -1 : 2;
        region->head_axis = type->dims[1] == 1 ? -1 : 1;
        break;
    case WEFT_ATTENTION_SLOPES:
    case WEFT_ATTENTION_SINK:
        region->head_axis = type->rank - 1;
        break;
    default:
        break;
    }
}

/* Equal shares get equal placements, so that nothing moves in vain. */
static weft_placement simplest(weft_region region) {
    if (region.lanes == 1)
        region.head_axis = -1;
    if (region.token_axis < 0 && region.head_axis < 0)
        return (weft_placement){0};
    if (region.lanes == 1 && !region.shift && !region.queries && !region.whole_segment &&
        weft_order_of(region.layout) != WEFT_HEAD_TAIL)
        return (weft_placement){WEFT_SPLIT, region.token_axis, region.layout};
    if (region.head_axis < 0)
        region.heads = region.kv_heads = 0;
    if (region.token_axis < 0) {
        region.layout = WEFT_ZIGZAG;
        region.shift = 0;
        region.whole_segment = false;
    }
    return (weft_placement){.spread = WEFT_REGIONAL, .region = region};
}

weft_placement weft_attention_placement(const weft_node *node, int port, const weft_type *type,
                                        weft_region region, int ranks) {
    if (!region.lanes || !type->dtype)
        return (weft_placement){0};
    find_axes(node, port, type, &region);
    if (region.lanes == ranks)
        region.token_axis = -1;
    return simplest(region);
}

/* Ranks that have the same elements of a result each have a term of it. */
static weft_placement as_parts(weft_placement placement, weft_spread spread) {
    if (placement.spread == WEFT_SPLIT)
        placement.region = (weft_region){
            .lanes = 1, .token_axis = placement.axis, .head_axis = -1, .layout = placement.layout};
    return (weft_placement){.spread = spread, .region = placement.region};
}

static weft_placement per_head(weft_region region) {
    region.token_axis = -1;
    region.head_axis = region.lanes ? 0 : -1;
    return simplest(region);
}

void weft_shard_attention(weft_sharding *sharding) {
    const weft_node *node = sharding->node;
    weft_placement *want = sharding->want, *result = sharding->result;
    if (!node->attrs[PLACED].integer)
        return;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        want[port] = sharding->in[port].placement;
    if (node->op == &weft_op_attention) {
        result[WEFT_ATTENTION_OUT] = result[WEFT_ATTENTION_LSE] = want[Q];
        result[WEFT_ATTENTION_MAX_LOGIT] = as_parts(per_head(want[Q].region), WEFT_PARTIAL_MAX);
        return;
    }
    bool partial = node->attrs[F32_KEYS].integer;
    weft_placement bias = want[WEFT_ATTENTION_BIAS];
    result[WEFT_BACKWARD_DQ] = want[Q];
    result[WEFT_BACKWARD_DK] = partial ? as_parts(want[K], WEFT_PARTIAL_SUM) : want[K];
    result[WEFT_BACKWARD_DV] = partial ? as_parts(want[V], WEFT_PARTIAL_SUM) : want[V];
    result[WEFT_BACKWARD_DBIAS] =
        bias.spread == WEFT_SPLIT ? bias : as_parts(bias, WEFT_PARTIAL_SUM);
}

/* The cache never moves: every rank attends with all queries to the keys that it holds. */
void weft_shard_paged_attention(weft_sharding *sharding) {
    if (!weft_is_dealt_out(&sharding->in[K]) ||
        (sharding->node->in[V] && !weft_is_dealt_out(&sharding->in[V])))
        return;
    sharding->want[K] = sharding->in[K].placement;
    sharding->want[V] = sharding->in[V].placement;
    sharding->result[WEFT_ATTENTION_OUT].spread = WEFT_PARTIAL_SOFTMAX;
    sharding->result[WEFT_ATTENTION_LSE].spread = WEFT_PARTIAL_SOFTMAX;
}

weft_value weft_merge_ranks(weft_graph *graph, weft_value out, weft_value lse, weft_dtype dtype,
                            int ranks, weft_placement home) {
    weft_node merge = weft_node_of(&weft_op_merge_parts);
    merge.attrs[WEFT_PARTS_DTYPE] = weft_attr_of(dtype);
    merge.in[WEFT_PARTS_OUT] = weft_graph_stack_parts(graph, out, ranks, home);
    merge.in[WEFT_PARTS_LSE] = weft_graph_stack_parts(graph, lse, ranks, home);
    return weft_graph_add_node(graph, merge);
}

void weft_merge_across_ranks(weft_graph *graph, weft_node node, int ranks, weft_placement home) {
    weft_dtype dtype = weft_type_of(graph, node.out[WEFT_ATTENTION_OUT])->dtype;
    node.attrs[PARTIAL] = weft_attr_of(true);
    weft_value part = weft_graph_add_node(graph, node);
    weft_value out =
        weft_merge_ranks(graph, part, weft_graph_result(graph, part, "lse"), dtype, ranks, home);
    weft_graph_replace(graph, node.out[WEFT_ATTENTION_OUT], out);
    if (node.out[WEFT_ATTENTION_LSE])
        weft_graph_replace(graph, node.out[WEFT_ATTENTION_LSE],
                           weft_graph_result(graph, out, "lse"));
}
