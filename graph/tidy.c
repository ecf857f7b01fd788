/* Finishes a round of edits: replacements take effect, and only needed nodes stay, in order. */
#include "graph/graph.h"

typedef enum mark { UNNEEDED, NEEDED, ON_PATH, PLACED } mark;

typedef struct walk {
    weft_graph *graph;
    mark *marks;    /* Per node. */
    bool *read;     /* Per value. */
    int32_t *stack; /* Chains can be longer than the call stack allows. */
    weft_node *sorted;
    size_t placed;
} walk;

static void apply_replacements(weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
            weft_value *value = &graph->nodes.items[i].in[port];
            *value = weft_graph_current(graph, *value);
        }
    for (size_t i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].value = weft_graph_current(graph, graph->outputs.items[i].value);
}

static void need(walk *w, weft_value value, size_t *depth) {
    int32_t node = weft_info(w->graph, value)->producer;
    w->read[value] = true;
    if (node >= 0 && w->marks[node] == UNNEEDED) {
        w->marks[node] = NEEDED;
        w->stack[(*depth)++] = node;
    }
}

static void mark_needed(walk *w) {
    const weft_graph *graph = w->graph;
    size_t depth = 0;
    for (size_t i = 0; i < graph->outputs.count; i++)
        need(w, graph->outputs.items[i].value, &depth);
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i].op->updates_state)
            need(w, weft_graph_current(graph, graph->nodes.items[i].out[0]), &depth);
    while (depth > 0) {
        const weft_node *node = &graph->nodes.items[w->stack[--depth]];
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            need(w, node->in[port], &depth);
    }
}

/* Places a needed node, after whatever it reads. */
static weft_status place(walk *w, int32_t root) {
    if (root < 0 || w->marks[root] != NEEDED)
        return WEFT_OK;
    size_t depth = 0;
    w->stack[depth++] = root;
    while (depth > 0) {
        int32_t index = w->stack[depth - 1], waiting_for = -1;
        const weft_node *node = &w->graph->nodes.items[index];
        w->marks[index] = ON_PATH;
        for (int port = 0; port < WEFT_MAX_INPUTS && waiting_for < 0; port++) {
            int32_t producer = weft_info(w->graph, node->in[port])->producer;
            if (producer >= 0 && w->marks[producer] != PLACED)
                waiting_for = producer;
        }
        if (waiting_for < 0) {
            w->marks[index] = PLACED;
            w->sorted[w->placed++] = *node;
            depth--;
        } else if (w->marks[waiting_for] == ON_PATH) {
            return weft_node_wrap(WEFT_FAIL(WEFT_E_INVALID, "it depends on its own result"),
                                  w->graph, node);
        } else {
            w->stack[depth++] = waiting_for;
        }
    }
    return WEFT_OK;
}

static void adopt_order(walk *w) {
    weft_graph *graph = w->graph;
    graph->edits += graph->nodes.count - w->placed;
    for (size_t value = 0; value < graph->values.count; value++)
        graph->values.items[value].producer = -1;
    for (size_t i = 0; i < w->placed; i++) {
        weft_node *node = &w->sorted[i];
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
            if (port > 0 && node->out[port] && !w->read[node->out[port]]) {
                node->out[port] = WEFT_NO_VALUE;
                graph->edits++;
            }
            if (node->out[port])
                weft_info(graph, node->out[port])->producer = (int32_t)i;
        }
        graph->nodes.items[i] = *node;
    }
    graph->nodes.count = w->placed;
    /* A value that is gone goes on pointing at its replacement, which lets a check follow it. */
    for (size_t value = 0; value < graph->values.count; value++) {
        weft_value_info *info = &graph->values.items[value];
        if (info->producer >= 0 || info->origin != WEFT_FROM_NODE)
            info->replacement = WEFT_NO_VALUE;
    }
}

weft_status weft_graph_tidy(weft_graph *graph) {
    weft_status status = WEFT_OK;
    walk w = {.graph = graph};
    WEFT_TRY(weft_status_copy(graph->error));
    WEFT_ALLOC(w.marks, graph->nodes.count);
    WEFT_ALLOC(w.stack, graph->nodes.count);
    WEFT_ALLOC(w.sorted, graph->nodes.count);
    WEFT_ALLOC(w.read, graph->values.count);
    apply_replacements(graph);
    mark_needed(&w);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        WEFT_TRY(place(&w, (int32_t)i));
        /* A replacement runs where the old node did, which keeps it ahead of state updates. */
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
            weft_value now = weft_graph_current(graph, graph->nodes.items[i].out[port]);
            WEFT_TRY(place(&w, weft_info(graph, now)->producer));
        }
    }
    adopt_order(&w);
done:
    free(w.marks);
    free(w.stack);
    free(w.sorted);
    free(w.read);
    return status;
}
