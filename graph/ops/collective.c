/* all_gather, all_reduce, `shard`, which keeps a rank's share of a replicated value, and
 * `as_stack`, which sees the ranks' parts of a partial value as the shares of their stack. */
#include "graph/ops/collective.h"

#include "graph/graph.h"
#include "graph/ops/exchange.h"

enum { STACK };

static weft_status infer_stack(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_EXPECT(weft_is_partial(in[0].placement) && in[0].rank < WEFT_MAX_RANK, WEFT_E_INVALID,
                "there are no parts to stack");
    out[0] = (weft_type){in[0].dtype, in[0].rank + 1, {node->attrs[STACK].integer}};
    for (int axis = 0; axis < in[0].rank; axis++)
        out[0].dims[axis + 1] = in[0].dims[axis];
    return WEFT_OK;
}

static weft_status infer_gather(const weft_node *node, const weft_type *in, weft_type *out) {
    if (node->attrs[STACK].integer)
        return infer_stack(node, in, out);
    WEFT_EXPECT(in[0].placement.spread == WEFT_SPLIT, WEFT_E_INVALID, "there is nothing to gather");
    out[0] = in[0];
    return WEFT_OK;
}

static void take_as_placed(weft_sharding *sharding) {
    sharding->want[0] = sharding->in[0].placement;
}

void weft_shard_to_target(weft_sharding *sharding) {
    take_as_placed(sharding);
    sharding->result[0] = sharding->node->target;
}

static bool arrives_in_order(const weft_type *type, int ranks) {
    int axis = type->placement.axis;
    return weft_order_of(type->placement.layout) == WEFT_CONTIGUOUS &&
           weft_dims_product(type, 0, axis) == 1 && type->dims[axis] % ranks == 0;
}

/* Shares arrive one after another, each as long as the largest; these restore sequence order. */
static weft_status gather_pieces(const weft_call *call, weft_pieces *pieces) {
    if (call->node->attrs[STACK].integer || arrives_in_order(call->global_in[0], call->ranks))
        return WEFT_OK;
    int64_t capacity = weft_capacity_bytes(call->global_in[0], call->ranks);
    for (int rank = 0; rank < call->ranks; rank++) {
        weft_block blocks[2];
        weft_share_blocks(call->global_in[0], rank, call->ranks, blocks);
        for (int run = 0; run < 2; run++) {
            weft_piece piece = {WEFT_GATHERED, weft_block_reversed(blocks[run])};
            piece.block.from_offset += rank * capacity;
            WEFT_RETURN_IF(WEFT_PUSH(pieces, piece));
        }
    }
    return WEFT_OK;
}

weft_cost weft_no_cost(const weft_call *call, const void *const *in) {
    (void)call, (void)in;
    return (weft_cost){0};
}

const weft_op weft_op_all_gather = {
    .name = "all_gather",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs = {[STACK] = {.name = "stack", .kind = WEFT_ATTR_INT}},
    .internal = true,
    .collective = WEFT_ALL_GATHER,
    .infer = infer_gather,
    .shard = take_as_placed,
    .cost = weft_no_cost,
    .pieces = gather_pieces,
};

const weft_op weft_op_as_stack = {
    .name = "as_stack",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs = {[STACK] = {.name = "stack", .kind = WEFT_ATTR_INT}},
    .internal = true,
    .is_view = true,
    .infer = infer_stack,
    .shard = weft_shard_to_target,
};

static weft_status infer_reduce(const weft_node *node, const weft_type *in, weft_type *out) {
    (void)node;
    weft_spread spread = in[0].placement.spread;
    WEFT_EXPECT(in[0].dtype == WEFT_F32 &&
                    (spread == WEFT_PARTIAL_SUM || spread == WEFT_PARTIAL_MAX),
                WEFT_E_INVALID, "only a partial sum or maximum in f32 can be reduced");
    out[0] = in[0];
    return WEFT_OK;
}

const weft_op weft_op_all_reduce = {
    .name = "all_reduce",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .internal = true,
    .collective = WEFT_ALL_REDUCE,
    .infer = infer_reduce,
    .shard = take_as_placed,
    .cost = weft_no_cost,
};

static weft_status infer_shard(const weft_node *node, const weft_type *in, weft_type *out) {
    (void)node;
    out[0] = in[0];
    return WEFT_OK;
}

static void shard_whole(weft_sharding *sharding) {
    sharding->result[0] = sharding->node->target;
}

static weft_status shard_pieces(const weft_call *call, weft_pieces *pieces) {
    weft_route route;
    weft_exchange_route(call, call->rank, call->rank, &route);
    for (const weft_box *box = route.boxes; box < route.boxes + route.count; box++)
        for (int64_t i = 0; i < box->counts[0] * box->counts[1]; i++) {
            int64_t outer = i / box->counts[1], inner = i % box->counts[1];
            weft_block block = {.to_offset = box->to_offset + outer * box->to_strides[0] +
                                             inner * box->to_strides[1],
                                .from_offset = box->from_offset + outer * box->from_strides[0] +
                                               inner * box->from_strides[1],
                                .to_pitch = weft_max(box->to_strides[2], box->row_bytes),
                                .from_pitch = weft_max(box->from_strides[2], box->row_bytes),
                                .rows = box->counts[2],
                                .row_bytes = box->row_bytes};
            WEFT_RETURN_IF(WEFT_PUSH(pieces, (weft_piece){0, block}));
        }
    return WEFT_OK;
}

const weft_op weft_op_shard = {
    .name = "shard",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .internal = true,
    .infer = infer_shard,
    .shard = shard_whole,
    .pieces = shard_pieces,
};

static weft_node node_on(const weft_op *op, weft_value value) {
    weft_node node = weft_node_of(op);
    node.in[0] = value;
    return node;
}

static const weft_op *mover(const weft_placement *from, const weft_placement *to) {
    bool plain = !from->region.lanes && !to->region.lanes;
    if (from->spread == WEFT_REPLICATED)
        return &weft_op_shard;
    if (plain && to->spread == WEFT_REPLICATED)
        return from->spread == WEFT_SPLIT ? &weft_op_all_gather : &weft_op_all_reduce;
    if (plain)
        return from->spread == WEFT_SPLIT ? &weft_op_all_to_all : &weft_op_reduce_scatter;
    bool regroups = weft_max(from->region.lanes, 1) != weft_max(to->region.lanes, 1);
    return regroups ? &weft_op_all_to_all : &weft_op_send_recv;
}

weft_value weft_graph_place(weft_graph *graph, weft_value value, weft_placement placement) {
    weft_placement present = weft_type_of(graph, value)->placement;
    if (!value || weft_same_placement(present, placement))
        return value;
    weft_node node = node_on(mover(&present, &placement), value);
    node.target = placement;
    return weft_graph_add_node(graph, node);
}

weft_value weft_graph_stack_parts(weft_graph *graph, weft_value value, int ranks,
                                  weft_placement home) {
    bool everywhere = home.spread == WEFT_REPLICATED;
    weft_node node = node_on(everywhere ? &weft_op_all_gather : &weft_op_as_stack, value);
    node.attrs[STACK] = weft_attr_of(ranks);
    if (everywhere)
        return weft_graph_add_node(graph, node);
    node.target = (weft_placement){WEFT_SPLIT, 0, WEFT_CONTIGUOUS};
    home.axis++;
    return weft_graph_place(graph, weft_graph_add_node(graph, node), home);
}

int64_t weft_call_sent_bytes(const weft_call *call) {
    weft_collective kind = call->node->op->collective;
    if (kind == WEFT_LOCAL)
        return 0;
    if (kind == WEFT_EXCHANGE) {
        int64_t bytes = 0;
        weft_peers peers = weft_exchange_peers(call, call->rank, true);
        for (int peer = peers.begin; peer < peers.end; peer++) {
            weft_route route;
            weft_exchange_route(call, call->rank, peer, &route);
            bytes += peer == call->rank ? 0 : route.bytes;
        }
        return bytes;
    }
    int64_t to_peers = weft_capacity_bytes(call->global_in[0], call->ranks) * (call->ranks - 1);
    return kind == WEFT_ALL_GATHER ? to_peers : weft_ceil_div(2 * to_peers, call->ranks);
}
