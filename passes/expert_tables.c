#include "passes/expert_tables.h"

#include "passes/shared_experts.h"

bool weft_is_local_permute(const weft_graph *graph, const weft_node *node) {
    return node && node->op == &weft_op_moe_permute &&
           weft_type_of(graph, node->in[WEFT_PERMUTE_INDICES])->rank < WEFT_MAX_RANK;
}

static bool same_sort(const weft_graph *graph, const weft_node *a, const weft_node *b) {
    bool same = a->op == b->op &&
                weft_graph_current(graph, a->in[0]) == weft_graph_current(graph, b->in[0]);
    for (int attr = WEFT_SORT_EXPERTS; attr <= WEFT_SORT_PER_RANK && same; attr++)
        same = a->attrs[attr].integer == b->attrs[attr].integer;
    return same;
}

static weft_node sort_for(const weft_graph *graph, const weft_node *permute) {
    weft_node sort = weft_node_of(&weft_op_moe_sort);
    sort.label = weft_node_label(graph, permute);
    sort.in[0] = permute->in[WEFT_PERMUTE_INDICES];
    sort.attrs[WEFT_SORT_EXPERTS] = permute->attrs[WEFT_SORT_EXPERTS];
    return sort;
}

static weft_expert_tables tables_of(weft_graph *graph, weft_node sort) {
    size_t index = 0;
    while (index < graph->nodes.count && !same_sort(graph, &graph->nodes.items[index], &sort))
        index++;
    if (index == graph->nodes.count)
        weft_graph_add_node(graph, sort);
    weft_expert_tables tables = {.slots = weft_graph_want(graph, index, WEFT_SORT_SLOTS)};
    tables.counts = weft_graph_want(graph, index, WEFT_SORT_COUNTS);
    tables.rows = weft_graph_want(graph, index, WEFT_SORT_ROWS);
    return tables;
}

/* The most slots of one token that can go to one rank. Only a router never repeats an expert. */
static int64_t slots_per_rank(const weft_graph *graph, const weft_node *sort, int ranks) {
    int64_t top_k = weft_width(weft_type_of(graph, sort->in[0]));
    int64_t held = weft_ceil_div(sort->attrs[WEFT_SORT_EXPERTS].integer, ranks);
    const weft_node *maker = weft_producer(graph, sort->in[0]);
    while (maker && maker->op->is_view && weft_width(weft_type_of(graph, maker->in[0])) == top_k)
        maker = weft_producer(graph, maker->in[0]);
    return maker && maker->op == &weft_op_moe_route ? weft_min(top_k, held) : top_k;
}

weft_expert_tables weft_graph_expert_tables(weft_graph *graph, weft_node permute,
                                            const weft_pass_target *target) {
    weft_node sort = sort_for(graph, &permute);
    if (weft_shares_experts(graph, target, permute.out[WEFT_PERMUTE_COUNTS])) {
        sort.attrs[WEFT_SORT_RANKS] = weft_attr_of(target->ranks);
        sort.attrs[WEFT_SORT_PER_RANK] = weft_attr_of(slots_per_rank(graph, &sort, target->ranks));
    }
    return tables_of(graph, sort);
}

weft_expert_tables weft_graph_global_tables(weft_graph *graph, weft_node permute,
                                            const weft_pass_target *target) {
    weft_node sort = sort_for(graph, &permute);
    if (target->ranks > 1)
        sort.attrs[WEFT_SORT_GLOBAL] = weft_attr_of(true);
    return tables_of(graph, sort);
}

weft_node weft_expert_product(const weft_graph *graph, const weft_node *product, weft_value x,
                              weft_expert_tables tables) {
    weft_node node = weft_node_of(&weft_op_expert_matmul);
    node.label = weft_node_label(graph, product);
    node.in[WEFT_GROUPED_X] = x;
    node.in[WEFT_GROUPED_W] = product->in[WEFT_GROUPED_W];
    node.in[WEFT_GROUPED_BIAS] = product->in[WEFT_GROUPED_BIAS];
    node.in[WEFT_GROUPED_COUNTS] = tables.counts;
    node.in[WEFT_GROUPED_SLOTS] = tables.slots;
    node.in[WEFT_GROUPED_SLOT_ROWS] = tables.rows;
    node.attrs[WEFT_GROUPED_LAYOUT] = product->attrs[WEFT_GROUPED_LAYOUT];
    return node;
}
