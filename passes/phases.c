#include "passes/phases.h"

#include "base/table.h"
#include "graph/gradient.h"

bool weft_has_seeds(const weft_graph *graph) {
    for (size_t i = 0; i < graph->sources.count; i++)
        if (weft_info(graph, graph->sources.items[i])->seed_of)
            return true;
    return false;
}

bool weft_has_phases(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i].op->updates_state &&
            graph->nodes.items[i].op != &weft_op_delay_amax)
            return false;
    return weft_has_seeds(graph);
}

weft_status weft_find_gradient_outputs(const weft_graph *graph, bool **out) {
    weft_status status = WEFT_OK;
    weft_table wanted = {0};
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_value_info *source = weft_info(graph, graph->sources.items[i]);
        if (source->wants_grad)
            WEFT_TRY(weft_table_put_name(&wanted, source->name, 0));
    }
    WEFT_ALLOC(*out, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const char *name = weft_gradient_subject(graph->outputs.items[i].name);
        (*out)[i] = name && weft_table_get_name(&wanted, name) >= 0;
    }
done:
    weft_table_release(&wanted);
    return status;
}

weft_status weft_reorder_nodes(weft_graph *graph, const int32_t *order) {
    weft_node *old = weft_zeroed(graph->nodes.count, sizeof *old);
    if (!old)
        return weft_out_of_memory();
    for (size_t i = 0; i < graph->nodes.count; i++)
        old[i] = graph->nodes.items[i];
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if ((size_t)order[i] != i)
            weft_graph_edit(graph);
        const weft_node *node = &old[order[i]];
        graph->nodes.items[i] = *node;
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            if (node->out[port])
                weft_info(graph, node->out[port])->producer = (int32_t)i;
    }
    free(old);
    return WEFT_OK;
}

static void mark_producer(const weft_graph *graph, weft_value value, bool *forward) {
    int32_t producer = weft_info(graph, value)->producer;
    if (producer >= 0)
        forward[producer] = true;
}

weft_status weft_order_phases(weft_graph *graph, size_t *forward_count) {
    weft_status status = WEFT_OK;
    bool *forward = NULL, *is_gradient = NULL;
    int32_t *order = NULL;
    size_t count = graph->nodes.count, placed = 0;
    *forward_count = count;
    if (!weft_has_phases(graph))
        return WEFT_OK;
    WEFT_ALLOC(forward, count);
    WEFT_ALLOC(order, count);
    WEFT_TRY(weft_find_gradient_outputs(graph, &is_gradient));
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!is_gradient[i])
            mark_producer(graph, graph->outputs.items[i].value, forward);
    for (size_t i = count; i-- > 0;)
        for (int port = 0; port < WEFT_MAX_INPUTS && forward[i]; port++)
            mark_producer(graph, graph->nodes.items[i].in[port], forward);
    for (size_t i = 0; i < count; i++)
        if (forward[i])
            order[placed++] = (int32_t)i;
    *forward_count = placed;
    for (size_t i = 0; i < count; i++)
        if (!forward[i])
            order[placed++] = (int32_t)i;
    if (*forward_count == 0 || (size_t)order[*forward_count - 1] == *forward_count - 1)
        goto done;
    for (size_t i = 0; i < count;
         i++) /* A schedule holds only for the order that it was made for. */
        graph->nodes.items[i].overlap = 0;
    WEFT_TRY(weft_reorder_nodes(graph, order));
done:
    free(is_gradient);
    free(forward);
    free(order);
    return status;
}
