/* context-parallel: shares the sequence and the state out among the ranks, then walks the graph,
 * asks each operator's rule what it needs, and inserts the collectives that provide it. */
#include "base/table.h"
#include "passes/attention_scheme.h"
#include "passes/resting_weights.h"
#include "passes/shared_experts.h"
#include "passes/vocabulary.h"

#include <string.h>

typedef struct walk {
    weft_placer placer;
    const weft_pass_target *target;
    weft_resting_weights resting;
    weft_table outputs; /* From a name to its value. */
    size_t *ends;       /* Per old node: the count of all nodes once it was placed. */
} walk;

static void share_out_sources(weft_graph *graph, const weft_pass_target *target) {
    weft_layout layout =
        weft_layout_of(target->cp_mode == WEFT_CP_HEAD_TAIL ? WEFT_CONTIGUOUS : WEFT_ZIGZAG,
                       (int)weft_max(graph->segments, 1));
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        if (info->sharing && weft_graph_edit(graph))
            info->type.placement = weft_shared_placement(info->sharing);
        if (info->holds_terms && weft_graph_edit(graph))
            info->type.placement.spread = WEFT_PARTIAL_SUM;
        if (info->split_axis >= 0 && !info->seed_of && weft_graph_edit(graph))
            info->type.placement =
                (weft_placement){WEFT_SPLIT, info->split_axis,
                                 info->origin == WEFT_FROM_STATE ? WEFT_CONTIGUOUS : layout};
        if (info->by_class)
            info->type.placement.layout = WEFT_ALIGNED;
    }
}

/* A seed is read only after its output is made, and then lies as that does. */
static void place_seed(const walk *w, weft_value value) {
    const weft_graph *graph = w->placer.graph;
    weft_value_info *info = weft_info(graph, value);
    int64_t output = info->seed_of ? weft_table_get_name(&w->outputs, info->seed_of) : -1;
    if (output < 0)
        return;
    weft_placement placement =
        weft_type_of(graph, weft_graph_current(graph, (weft_value)output))->placement;
    if (placement.spread == WEFT_SPLIT)
        info->type.placement = placement;
    info->split_axis = placement.spread == WEFT_SPLIT ? placement.axis : -1;
}

/* A partial sum in the shape of an input that had to be gathered is that input's gradient. It goes
 * back to where the input lay; otherwise its readers would each run whole on every rank. */
static void scatter_sums(walk *w, size_t index, const weft_value *given) {
    weft_graph *graph = w->placer.graph;
    for (int out = 0; out < WEFT_MAX_OUTPUTS; out++)
        for (int in = 0; in < WEFT_MAX_INPUTS && !graph->error; in++) {
            weft_node *node = &graph->nodes.items[index];
            weft_value_info result = *weft_info(graph, node->out[out]);
            weft_type home = *weft_type_of(graph, given[in]);
            weft_placement gathered = weft_type_of(graph, node->in[in])->placement;
            if (result.type.placement.spread != WEFT_PARTIAL_SUM ||
                home.placement.spread != WEFT_SPLIT ||
                (gathered.spread != WEFT_REPLICATED && !gathered.region.whole_segment) ||
                !weft_same_shape(&result.type, &home))
                continue;
            weft_value old = node->out[out];
            result.name = NULL;
            weft_value part = node->out[out] = weft_graph_add_value(graph, result);
            weft_graph_replace(graph, old, weft_place(&w->placer, part, home.placement));
            break;
        }
}

/* Only a token axis is common to an input [...,heads,width] and all results. */
static weft_placement home_of(const weft_graph *graph, weft_value value) {
    const weft_type *type = weft_type_of(graph, value);
    bool by_token = type->placement.spread == WEFT_SPLIT && type->placement.axis < type->rank - 2;
    return by_token ? type->placement : (weft_placement){0};
}

static weft_status place_node(walk *w, size_t index) {
    weft_graph *graph = w->placer.graph;
    weft_node node = graph->nodes.items[index];
    if (weft_is_resting(&w->resting, node.out[0]))
        return WEFT_OK;
    graph->label = weft_node_label(graph, &node);
    weft_resting_weights_visit(&w->resting, graph->label);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        node.in[port] = weft_gather_resting(&w->resting, weft_graph_current(graph, node.in[port]));
        place_seed(w, node.in[port]);
    }
    if (node.op == &weft_op_attention || node.op == &weft_op_attention_backward) {
        weft_scheme scheme = weft_choose_scheme(graph, &node, w->target);
        if (scheme.queries.lanes) {
            weft_apply_scheme(&w->placer, &node, &scheme, w->target->ranks);
            return weft_status_copy(graph->error);
        }
    }
    weft_typing typing;
    weft_node given = node;
    WEFT_RETURN_IF(weft_node_infer(graph, &node, &typing));
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        node.in[port] = weft_place(&w->placer, node.in[port], typing.want[port]);
    WEFT_RETURN_IF(weft_status_copy(graph->error));
    WEFT_RETURN_IF(weft_node_retype(graph, &node));
    graph->nodes.items[index] = node;
    if (node.op->shard_rewrite && weft_is_partial(weft_type_of(graph, node.out[0])->placement))
        node.op->shard_rewrite(graph, node, w->target->ranks, home_of(graph, given.in[0]));
    else
        scatter_sums(w, index, given.in);
    return WEFT_OK;
}

/* Moves new nodes ahead of the old one that they serve, in the order in which they were made.
 * Tidying alone would follow one result through all of a ring's steps, and keep the others alive.
 */
static weft_status interleave(weft_graph *graph, const size_t *ends, size_t old_count) {
    if (graph->nodes.count == old_count)
        return WEFT_OK;
    weft_node *made = weft_zeroed(graph->nodes.count, sizeof *made), *nodes = graph->nodes.items;
    if (!made)
        return weft_out_of_memory();
    memcpy(made, nodes, graph->nodes.count * sizeof *made);
    for (size_t old = 0, added = old_count, at = 0; old < old_count; old++) {
        while (added < ends[old])
            nodes[at++] = made[added++];
        nodes[at++] = made[old];
    }
    free(made);
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            if (nodes[i].out[port])
                weft_info(graph, nodes[i].out[port])->producer = (int32_t)i;
    return WEFT_OK;
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    weft_status status = WEFT_OK;
    walk w = {.placer = {.graph = graph}, .target = target};
    if (target->ranks == 1)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_split_vocabulary(graph, target));
    size_t old_count = graph->nodes.count;
    WEFT_ALLOC(w.ends, old_count);
    for (size_t i = 0; i < graph->outputs.count; i++)
        WEFT_TRY(weft_table_put_name(&w.outputs, graph->outputs.items[i].name,
                                     graph->outputs.items[i].value));
    weft_share_out_experts(graph, target);
    share_out_sources(graph, target);
    WEFT_TRY(weft_find_resting_weights(graph, &w.resting));
    for (size_t i = 0; i < old_count; i++) {
        WEFT_TRY(place_node(&w, i));
        w.ends[i] = graph->nodes.count;
    }
    WEFT_TRY(interleave(graph, w.ends, old_count));
    /* A split output is collected from the ranks as it lies; a partial one has to be reduced. */
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_value value = weft_graph_current(graph, graph->outputs.items[i].value);
        graph->label = graph->outputs.items[i].name;
        if (weft_is_resting(&w.resting, value))
            graph->outputs.items[i].value = weft_gather_resting(&w.resting, value);
        else if (weft_is_partial(weft_type_of(graph, value)->placement))
            graph->outputs.items[i].value = weft_place(&w.placer, value, (weft_placement){0});
    }
done:
    weft_resting_weights_release(&w.resting);
    free(w.ends);
    free(w.placer.next.items);
    weft_table_release(&w.outputs);
    return status;
}

const weft_pass weft_pass_context_parallel = {
    .name = "context-parallel", .required = true, .run = run};
