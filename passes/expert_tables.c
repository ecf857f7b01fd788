#include "passes/expert_tables.h"

bool weft_is_local_permute(const weft_graph *graph, const weft_node *node) {
    return node && node->op == &weft_op_moe_permute &&
           weft_type_of(graph, node->in[WEFT_PERMUTE_INDICES])->rank < WEFT_MAX_RANK;
}

static bool same_sort(const weft_graph *graph, const weft_node *a, const weft_node *b) {
    return a->op == b->op &&
           weft_graph_current(graph, a->in[0]) == weft_graph_current(graph, b->in[0]) &&
           a->attrs[WEFT_SORT_EXPERTS].integer == b->attrs[WEFT_SORT_EXPERTS].integer &&
           a->attrs[WEFT_SORT_GLOBAL].integer == b->attrs[WEFT_SORT_GLOBAL].integer;
}

weft_expert_tables weft_graph_expert_tables(weft_graph *graph, weft_node permute, bool global) {
    weft_node sort = weft_node_of(&weft_op_moe_sort);
    sort.label = weft_node_label(graph, &permute);
    sort.in[0] = permute.in[WEFT_PERMUTE_INDICES];
    sort.attrs[WEFT_SORT_EXPERTS] = permute.attrs[WEFT_SORT_EXPERTS];
    sort.attrs[WEFT_SORT_GLOBAL].integer = sort.attrs[WEFT_SORT_GLOBAL].given = global;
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
