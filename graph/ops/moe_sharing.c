#include "graph/ops/moe_sharing.h"

#include "graph/gradient.h"
#include "graph/ops/collective.h"
#include "graph/ops/moe_node.h"

weft_held_experts weft_call_held_experts(const weft_call *call, const weft_type *by_expert) {
    weft_share share = weft_share_of(by_expert, 0, call->rank, call->ranks);
    return (weft_held_experts){share.start[0], weft_share_size(&share), share.total};
}

static void place_ports(weft_sharding *sharding, weft_placement sorted, unsigned sorted_inputs,
                        unsigned sorted_outputs) {
    const weft_op *op = sharding->node->op;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (op->inputs[port].feature_axes == WEFT_WHOLE)
            sharding->want[port] = weft_by_expert();
        else if (sorted_inputs >> port & 1)
            sharding->want[port] = sorted;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        sharding->result[port] = op->outputs[port].feature_axes == WEFT_WHOLE ? weft_by_expert()
                                 : sorted_outputs >> port & 1
                                     ? sorted
                                     : (weft_placement){.spread = WEFT_PARTIAL_SUM};
}

bool weft_shard_own_rows(weft_sharding *sharding, int rows, unsigned sorted_inputs,
                         unsigned sorted_outputs) {
    const weft_type *table = &sharding->in[rows];
    if (!weft_lists_own_rows(table))
        return false;
    place_ports(sharding, (weft_placement){WEFT_SPLIT, table->rank - 1, WEFT_CONTIGUOUS},
                sorted_inputs, sorted_outputs);
    sharding->want[rows] = table->placement;
    return true;
}

bool weft_shard_own_groups(weft_sharding *sharding) {
    if (!weft_keeps_to_own_experts(sharding->node))
        return false;
    place_ports(sharding, (weft_placement){0}, 0, 0);
    sharding->want[WEFT_GROUPED_X] = sharding->want[WEFT_GROUPED_COUNTS] = (weft_placement){0};
    return true;
}

/* Where a value with a row for each token lay before it was gathered. */
static weft_placement gathered_from(const weft_graph *graph, weft_value value) {
    const weft_node *mover = weft_producer(graph, value);
    if (!mover || !mover->op->collective)
        return (weft_placement){0};
    const weft_type *type = weft_type_of(graph, mover->in[0]);
    bool by_token = type->placement.spread == WEFT_SPLIT && type->placement.axis < type->rank - 1;
    return by_token ? type->placement : (weft_placement){0};
}

static weft_placement home_of_tokens(const weft_graph *graph, const weft_node *node) {
    int port = weft_op_input(node->op, "rows");
    return gathered_from(graph, port < 0 ? node->in[WEFT_GROUPED_X]
                                         : weft_producer(graph, node->in[port])->in[0]);
}

void weft_return_to_tokens(weft_graph *graph, weft_node node, int ranks, weft_placement unused) {
    (void)ranks, (void)unused;
    weft_dtype dtype = weft_type_of(graph, node.in[0])->dtype;
    weft_placement home = home_of_tokens(graph, &node);
    weft_value sum = weft_graph_place(graph, weft_graph_add_node(graph, node), home);
    weft_info(graph, node.out[0])->type.dtype = dtype; /* As its readers know it. */
    weft_graph_replace(graph, node.out[0], weft_graph_convert(graph, sum, dtype));
}
