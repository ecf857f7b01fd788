/* A graph's storage, and the edits that everything else is made of. */
#include "graph/graph.h"

#include <stdatomic.h>
#include <string.h>

/* A clone adds to a pool of its own, so threads can clone one graph at the same time. */
struct weft_pool {
    atomic_int owners;
    struct weft_pool *parent;
    weft_arena arena;
};

static weft_status create_bare(struct weft_pool *parent, weft_graph **out) {
    weft_graph *graph = calloc(1, sizeof *graph);
    struct weft_pool *pool = calloc(1, sizeof *pool);
    if (!graph || !pool) {
        free(graph);
        free(pool);
        return weft_out_of_memory();
    }
    pool->owners = 1;
    pool->parent = parent;
    if (parent)
        parent->owners++;
    graph->pool = pool;
    *out = graph;
    return WEFT_OK;
}

static weft_status hand_over(weft_graph *graph, weft_graph **out) {
    weft_status status = graph->error;
    graph->error = WEFT_OK;
    if (status)
        weft_graph_destroy(graph);
    else
        *out = graph;
    return status;
}

weft_status weft_graph_create(weft_graph **out) {
    WEFT_NEED_OUT(out);
    weft_graph *graph;
    WEFT_RETURN_IF(create_bare(NULL, &graph));
    weft_graph_add_value(graph, (weft_value_info){.producer = -1, .split_axis = -1});
    return hand_over(graph, out);
}

void weft_graph_destroy(weft_graph *graph) {
    if (!graph)
        return;
    for (struct weft_pool *pool = graph->pool, *parent; pool && --pool->owners == 0;
         pool = parent) {
        parent = pool->parent;
        weft_arena_release(&pool->arena);
        free(pool);
    }
    free(graph->values.items);
    free(graph->nodes.items);
    free(graph->sources.items);
    free(graph->parameters.items);
    free(graph->outputs.items);
    free(graph->symbols.items);
    weft_status_free(graph->error);
    free(graph);
}

#define CLONE_ARRAY(member)                                                                        \
    do {                                                                                           \
        size_t count = graph->member.count;                                                        \
        if (count && weft_graph_note(clone, WEFT_RESERVE(&clone->member, count))) {                \
            memcpy(clone->member.items, graph->member.items, count * sizeof *graph->member.items); \
            clone->member.count = count;                                                           \
        }                                                                                          \
    } while (0)

weft_status weft_graph_clone(const weft_graph *graph, weft_graph **out) {
    weft_graph *clone;
    WEFT_RETURN_IF(create_bare(graph->pool, &clone));
    CLONE_ARRAY(values);
    CLONE_ARRAY(nodes);
    CLONE_ARRAY(sources);
    CLONE_ARRAY(parameters);
    CLONE_ARRAY(outputs);
    CLONE_ARRAY(symbols);

    clone->segments = graph->segments;
    clone->bound = graph->bound;
    clone->arena_bytes = graph->arena_bytes;
    return hand_over(clone, out);
}

bool weft_graph_note(weft_graph *graph, weft_status status) {
    graph->error = weft_status_first(graph->error, status);
    return !status && !graph->error;
}

bool weft_graph_edit(weft_graph *graph) {
    if (++graph->edits == graph->edit_limit)
        weft_graph_note(graph, WEFT_FAIL(WEFT_E_COMPILE, "stopped halfway, as WEFT_FAULT asks"));
    return !graph->error;
}

void *weft_graph_keep(weft_graph *graph, const void *data, size_t size) {
    void *copy = weft_arena_copy(&graph->pool->arena, data, size);
    if (!copy)
        weft_graph_note(graph, weft_out_of_memory());
    return copy;
}

const char *weft_graph_keep_text(weft_graph *graph, const char *text) {
    return text ? weft_graph_keep(graph, text, strlen(text) + 1) : NULL;
}

weft_attr weft_graph_keep_formula(weft_graph *graph, const weft_expr *formula) {
    return (weft_attr){.given = true, .expr = weft_graph_keep(graph, formula, sizeof *formula)};
}

weft_value weft_graph_add_value(weft_graph *graph, weft_value_info info) {
    info.offset = -1;
    if (graph->values.count >= INT32_MAX)
        weft_graph_note(graph, WEFT_FAIL(WEFT_E_RANGE, "the graph has too many values"));
    if (graph->error || !weft_graph_note(graph, WEFT_PUSH(&graph->values, info)))
        return WEFT_NO_VALUE;
    return (weft_value)graph->values.count - 1;
}

weft_node weft_node_of(const weft_op *op) {
    weft_node node = {.op = op};
    for (int i = 0; i < WEFT_MAX_ATTRS && op->attrs[i].name; i++) {
        if (op->attrs[i].kind == WEFT_ATTR_FLOAT)
            node.attrs[i].real = op->attrs[i].fallback;
        else
            node.attrs[i].integer = (int64_t)op->attrs[i].fallback;
    }
    return node;
}

static weft_value add_result(weft_graph *graph, size_t node) {
    return weft_graph_add_value(graph,
                                (weft_value_info){.producer = (int32_t)node, .split_axis = -1});
}

weft_value weft_graph_add_node(weft_graph *graph, weft_node node) {
    if (!weft_graph_edit(graph))
        return WEFT_NO_VALUE;
    node.made_by = node.made_by ? node.made_by : graph->editor;
    node.label = node.label ? node.label : graph->label;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        node.in[port] = weft_graph_current(graph, node.in[port]);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (port == 0 || node.out[port])
            node.out[port] = add_result(graph, graph->nodes.count);
    if (!graph->error && graph->bound)
        weft_graph_note(graph, weft_node_retype(graph, &node));
    if (graph->error || !weft_graph_note(graph, WEFT_PUSH(&graph->nodes, node)))
        return WEFT_NO_VALUE;
    return node.out[0];
}

weft_value weft_graph_want(weft_graph *graph, size_t node, int port) {
    if (graph->error)
        return WEFT_NO_VALUE;
    weft_node *owner = &graph->nodes.items[node];
    if (!owner->out[port] && weft_graph_edit(graph)) {
        owner->out[port] = add_result(graph, node);
        if (graph->bound)
            weft_graph_note(graph, weft_node_retype(graph, owner));
    }
    return owner->out[port];
}

weft_value weft_graph_current(const weft_graph *graph, weft_value value) {
    while (weft_info(graph, value)->replacement)
        value = weft_info(graph, value)->replacement;
    return value;
}

weft_status weft_graph_count_uses(const weft_graph *graph, int32_t **out) {
    int32_t *uses = calloc(graph->values.count, sizeof *uses);
    if (!uses)
        return weft_out_of_memory();
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            uses[graph->nodes.items[i].in[port]]++;
    for (size_t i = 0; i < graph->outputs.count; i++)
        uses[graph->outputs.items[i].value]++;
    *out = uses;
    return WEFT_OK;
}

weft_status weft_graph_find_owners(const weft_graph *graph, weft_value **out) {
    weft_value *owners = calloc(graph->values.count, sizeof *owners);
    if (!owners)
        return weft_out_of_memory();
    for (size_t value = 0; value < graph->values.count; value++)
        owners[value] = (weft_value)value;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        if (node->op->is_view || node->op->updates_state)
            owners[node->out[0]] = owners[node->in[0]];
    }
    *out = owners;
    return WEFT_OK;
}

const char *weft_node_label(const weft_graph *graph, const weft_node *node) {
    if (node->label)
        return node->label;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (weft_info(graph, node->out[port])->name)
            return weft_info(graph, node->out[port])->name;
    return node->op->name;
}

weft_status weft_node_wrap(weft_status status, const weft_graph *graph, const weft_node *node) {
    return weft_status_wrap(status, "node \"%s\" (%s)", weft_node_label(graph, node),
                            node->op->name);
}
