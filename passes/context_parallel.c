/* context-parallel: shares the sequence and the state out among the ranks, then walks the graph,
 * asks each operator's rule what it needs, and inserts the collectives that provide it. */
#include "base/table.h"
#include "graph/ops/collective.h"
#include "passes/pass.h"

const char *const weft_cp_mode_names[] = {"auto", "all-gather", "head-tail",
                                          "ring", "a2a",        "a2a+ring"};

typedef struct placer {
    weft_graph *graph;
    weft_table copies; /* From a value and a placement to its copy there, so each is made once. */
} placer;

static weft_value place(placer *p, weft_value value, weft_placement placement) {
    weft_placement present = weft_type_of(p->graph, value)->placement;
    if (!value || weft_same_placement(present, placement))
        return value;
    int32_t key[] = {value, (int32_t)placement.spread, placement.axis, (int32_t)placement.layout};
    int64_t copy = weft_table_get(&p->copies, key, sizeof key);
    if (copy >= 0)
        return (weft_value)copy;
    /* Going through the replicated copy shares it with its other readers. */
    if (placement.spread != WEFT_REPLICATED)
        value = place(p, value, (weft_placement){0});
    value = weft_graph_place(p->graph, value, placement);
    weft_graph_note(p->graph, weft_table_put(&p->copies, key, sizeof key, value));
    return value;
}

static weft_status place_node(placer *p, size_t index, int ranks) {
    weft_graph *graph = p->graph;
    weft_node node = graph->nodes.items[index];
    weft_typing typing;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        node.in[port] = weft_graph_current(graph, node.in[port]);
    WEFT_RETURN_IF(weft_node_infer(graph, &node, &typing));
    graph->label = weft_node_label(graph, &node);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        node.in[port] = place(p, node.in[port], typing.want[port]);
    WEFT_RETURN_IF(weft_status_copy(graph->error));
    WEFT_RETURN_IF(weft_node_retype(graph, &node));
    graph->nodes.items[index] = node;
    if (node.op->shard_rewrite && weft_is_partial(weft_type_of(graph, node.out[0])->placement))
        node.op->shard_rewrite(graph, node, ranks);
    return WEFT_OK;
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    weft_status status = WEFT_OK;
    placer p = {.graph = graph};
    if (target->ranks == 1)
        return WEFT_OK;
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        if (info->split_axis >= 0 && weft_graph_edit(graph))
            info->type.placement =
                (weft_placement){WEFT_SPLIT, info->split_axis,
                                 info->origin == WEFT_FROM_STATE ? WEFT_CONTIGUOUS : WEFT_ZIGZAG};
    }
    for (size_t i = 0, count = graph->nodes.count; i < count; i++)
        WEFT_TRY(place_node(&p, i, target->ranks));
    /* A split output is collected from the ranks as it lies; a partial one has to be reduced. */
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_value value = weft_graph_current(graph, graph->outputs.items[i].value);
        graph->label = graph->outputs.items[i].name;
        if (weft_is_partial(weft_type_of(graph, value)->placement))
            graph->outputs.items[i].value = place(&p, value, (weft_placement){0});
    }
done:
    weft_table_release(&p.copies);
    return status;
}

const weft_pass weft_pass_context_parallel = {
    .name = "context-parallel", .required = true, .run = run};
