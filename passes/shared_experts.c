#include "passes/shared_experts.h"

#include "graph/ops/moe_node.h"
#include "graph/ops/moe_sharing.h"

static const int weight_ports[] = {WEFT_GROUPED_W, WEFT_GROUPED_BIAS};

/* The source that a weight is, or is a view or a cast of, if ranks can share it out by expert. */
static weft_value_info *source_of(const weft_graph *graph, weft_value weight) {
    int64_t experts = weft_type_of(graph, weight)->dims[0];
    for (const weft_node *maker; (maker = weft_producer(graph, weight)) &&
                                 (maker->op->is_view || maker->op == &weft_op_cast);)
        weight = maker->in[0];
    weft_value_info *info = weft_info(graph, weight);
    return weft_may_be_weight(info) && info->type.rank > 0 && info->type.dims[0] == experts ? info
                                                                                            : NULL;
}

static bool has_shared_weight(const weft_graph *graph, const weft_node *product) {
    for (size_t i = 0; i < WEFT_COUNT(weight_ports); i++) {
        const weft_value_info *source = source_of(graph, product->in[weight_ports[i]]);
        if (source && source->sharing == WEFT_SHARE_EXPERTS)
            return true;
    }
    return false;
}

bool weft_shares_experts(const weft_graph *graph, const weft_pass_target *target,
                         weft_value counts) {
    if (target->ranks == 1 || target->expert_parallel)
        return target->ranks > 1;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        if (node->op == &weft_op_grouped_matmul && node->in[WEFT_GROUPED_COUNTS] == counts &&
            has_shared_weight(graph, node))
            return true;
    }
    return false;
}

static void mark_weights(weft_graph *graph, const weft_node *product) {
    for (size_t i = 0; i < WEFT_COUNT(weight_ports); i++) {
        weft_value_info *source = source_of(graph, product->in[weight_ports[i]]);
        if (source && weft_graph_edit(graph))
            source->sharing = WEFT_SHARE_EXPERTS;
    }
}

static bool is_shared_sort(const weft_node *node) {
    return node && node->op == &weft_op_moe_sort && node->attrs[WEFT_SORT_RANKS].integer;
}

static bool works_on_global_rows(const weft_node *node) {
    bool sums =
        node->op == &weft_op_grouped_weight_gradient || node->op == &weft_op_grouped_bias_gradient;
    return node->op == &weft_op_grouped_matmul ||
           (sums && node->in[WEFT_GROUPED_COUNTS] && !node->in[WEFT_GROUPED_SLOTS]);
}

void weft_share_out_experts(weft_graph *graph, const weft_pass_target *target) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        weft_node *node = &graph->nodes.items[i];
        weft_value counts = node->in[WEFT_GROUPED_COUNTS];
        bool told = is_shared_sort(node) ||
                    (works_on_global_rows(node) && weft_shares_experts(graph, target, counts));
        if (told && weft_graph_edit(graph))
            node->target = weft_by_expert();
        if ((node->op == &weft_op_grouped_matmul && told) ||
            (node->op == &weft_op_expert_matmul && is_shared_sort(weft_producer(graph, counts))))
            mark_weights(graph, node);
    }
}
