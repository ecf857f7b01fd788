#include "passes/resting_weights.h"

#include "graph/ops/collective.h"
#include "passes/layers.h"

#include <string.h>

/* Longer chains of nodes are placed like any others. */
enum { DEEPEST = 4 };

struct weft_resting {
    int depth;        /* 1 for a weight, more for what is made from it, and else 0. */
    weft_dtype dtype; /* In which operators see a weight. */
    weft_value whole;
    int64_t visit; /* In which that was made. */
};

static bool has_one_input_and_output(const weft_node *node) {
    int ports = 0;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        ports += node->in[port] != WEFT_NO_VALUE;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        ports += node->out[port] != WEFT_NO_VALUE;
    return node->in[0] && ports == 2;
}

weft_status weft_find_resting_weights(weft_graph *graph, weft_resting_weights *out) {
    *out = (weft_resting_weights){graph, .count = graph->values.count};
    out->values = weft_zeroed(out->count, sizeof *out->values);
    if (!out->values)
        return weft_out_of_memory();
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        if (info->sharing != WEFT_SHARE_AT_REST)
            continue;
        out->values[graph->sources.items[i]] = (struct weft_resting){1, info->type.dtype};
        /* It rests and travels in the narrower dtype. */
        if (weft_is_float(info->storage) &&
            weft_dtype_size(info->storage) < weft_dtype_size(info->type.dtype))
            info->type.dtype = info->storage;
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        int depth = out->values[node->in[0]].depth;
        if (depth > 0 && depth < DEEPEST && has_one_input_and_output(node))
            out->values[node->out[0]].depth = depth + 1;
    }
    return WEFT_OK;
}

void weft_resting_weights_release(weft_resting_weights *weights) {
    free(weights->values);
}

bool weft_is_resting(const weft_resting_weights *weights, weft_value value) {
    return (size_t)value < weights->count && weights->values[value].depth > 0;
}

void weft_resting_weights_visit(weft_resting_weights *weights, const char *label) {
    bool is_same = label && weights->label && strcmp(label, weights->label) == 0;
    weights->visit += !is_same && !weft_share_layer(label, weights->label);
    weights->label = label;
}

static weft_value gather_weight(weft_graph *graph, weft_value weight, weft_dtype dtype) {
    weft_value whole = weft_graph_place(graph, weight, (weft_placement){0});
    return weft_type_of(graph, weight)->dtype == dtype
               ? whole
               : WEFT_APPLY(graph, "cast", WEFT_IN("x", whole),
                            WEFT_TEXT("dtype", weft_dtype_name(dtype)));
}

weft_value weft_gather_resting(weft_resting_weights *weights, weft_value value) {
    if (!weft_is_resting(weights, value))
        return value;
    struct weft_resting *resting = &weights->values[value];
    if (resting->whole && resting->visit == weights->visit)
        return resting->whole;
    resting->visit = weights->visit;
    if (resting->depth == 1)
        return resting->whole = gather_weight(weights->graph, value, resting->dtype);
    weft_node node = *weft_producer(weights->graph, value);
    node.in[0] = weft_gather_resting(weights, node.in[0]);
    return resting->whole = weft_graph_add_node(weights->graph, node);
}
