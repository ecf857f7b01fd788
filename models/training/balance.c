/* The router's balance loss. Loads are counted within each example, so the loss does not depend on
 * which examples share a micro-batch. */
#include "models/builder.h"

static weft_value times(weft_graph *graph, weft_value a, weft_value b) {
    return WEFT_APPLY(graph, "mul", WEFT_IN("a", a), WEFT_IN("b", b));
}

static weft_value in_rows(weft_graph *graph, weft_value x, int64_t rows, int64_t width) {
    return WEFT_APPLY(graph, "reshape", WEFT_IN("x", x), WEFT_INTS("shape", rows, -1, width));
}

static double on_diagonal(const void *experts, int64_t index) {
    return index % (*(const int64_t *)experts + 1) == 0;
}

/* [B,S,experts]: how often each token chose each expert. */
static weft_value choices(weft_model_builder *builder, const weft_router *router) {
    weft_graph *graph = builder->graph;
    int64_t experts = *router->experts;
    weft_computed_request request = {"identity", experts * experts,
                                     (int64_t)WEFT_MAX_EXPERTS * WEFT_MAX_EXPERTS, on_diagonal,
                                     router->experts};
    weft_value table = weft_build_computed(builder, &request, WEFT_F32);
    table = WEFT_APPLY(graph, "reshape", WEFT_IN("x", table), WEFT_INTS("shape", experts, experts));
    weft_value slots =
        WEFT_APPLY(graph, "embedding", WEFT_IN("ids", router->chosen), WEFT_IN("table", table));
    return WEFT_APPLY(graph, "reduce_sum", WEFT_IN("x", slots), WEFT_INTS("axes", 2));
}

void weft_build_balance_loss(weft_model_builder *builder, const weft_router *router) {
    weft_graph *graph = builder->graph;
    int64_t experts = *router->experts, examples = builder->form.training->examples;
    weft_value shares = times(graph, choices(builder, router), builder->training.example_share);
    weft_value loads =
        WEFT_APPLY(graph, "reduce_sum", WEFT_IN("x", in_rows(graph, shares, examples, experts)),
                   WEFT_INTS("axes", 1), WEFT_FLAG("keep_dims", true));
    loads = weft_build_scaled(builder, loads, (double)experts / (double)router->top_k, WEFT_F32);
    loads = times(graph, loads, in_rows(graph, builder->training.is_real, examples, 1));

    /* Choosing every expert gives all their probabilities. */
    weft_value all = WEFT_APPLY(graph, "moe_route", WEFT_IN("logits", router->logits),
                                WEFT_INT("top_k", experts),
                                WEFT_TEXT("score", router->is_sigmoid ? "sigmoid" : "softmax_topk"),
                                WEFT_FLAG("normalize", router->is_sigmoid));
    weft_value terms = times(graph, weft_graph_result(graph, all, "weights"),
                             in_rows(graph, loads, builder->form.batch, experts));
    weft_build_side_loss(builder, WEFT_BALANCE_LOSS,
                         WEFT_APPLY(graph, "reduce_sum", WEFT_IN("x", terms)));
}
