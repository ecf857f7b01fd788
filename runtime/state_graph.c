/* The builder calls with which models put states into a graph. */
#include "graph/builder.h"
#include "runtime/state.h"

weft_value weft_graph_state(weft_graph *graph, const char *name, weft_dtype dtype,
                            const int64_t *shape, int rank, int split_axis) {
    weft_value_info info = {
        .name = name, .origin = WEFT_FROM_STATE, .type = {dtype, rank}, .split_axis = split_axis};
    return weft_graph_add_source(graph, info, shape);
}

weft_value weft_graph_typed_state(weft_graph *graph, const char *name, weft_state_type type) {
    weft_value state =
        weft_graph_state(graph, name, type.dtype, type.dims, type.rank, type.split_axis);
    if (state)
        weft_info(graph, state)->by_class = type.by_class;
    return state;
}

weft_value weft_graph_terms(weft_graph *graph, const char *name, int64_t length) {
    weft_value terms = weft_graph_state(graph, name, WEFT_F32, &length, 1, -1);
    if (terms)
        weft_info(graph, terms)->holds_terms = true;
    return terms;
}

void weft_graph_accumulate_gradient(weft_graph *graph, weft_value parameter, weft_value sum,
                                    weft_value keep) {
    weft_graph_want_gradient(graph, parameter);
    if (graph->error)
        return;
    weft_info(graph, parameter)->gradient_state = sum;
    weft_info(graph, parameter)->keeps_gradient = keep;
}

void weft_graph_set_segments(weft_graph *graph, int segments) {
    graph->segments = segments;
}
