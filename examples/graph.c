/* Builds causal self-attention for one device, and runs it on two ranks. */
#include <stdio.h>
#include <weft/runtime.h>

enum { TOKENS = 5, WIDTH = 4 };

static void build(weft_graph *graph) {
    int64_t shape[] = {1, weft_graph_dim(graph, "tokens", true), 1, WIDTH};
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, shape, 4);
    weft_value y = WEFT_APPLY(graph, "attention", WEFT_IN("q", x), WEFT_IN("k", x), WEFT_IN("v", x),
                              WEFT_FLAG("causal", true), WEFT_FLOAT("scale", 0));
    weft_graph_output(graph, "y", y);
}

int main(int argc, char **argv) {
    float x[TOKENS][WIDTH] = {{0}, {2}, {4}, {6}, {8}}, y[TOKENS][WIDTH] = {{0}};
    DLTensor tensor = {.device = {kDLCPU, 0},
                       .ndim = 4,
                       .dtype = weft_dtype_to_dlpack(WEFT_F32),
                       .shape = (int64_t[]){1, TOKENS, 1, WIDTH}};
    weft_tensor input = {"x", tensor}, output = {"y", tensor};
    input.tensor.data = x;
    output.tensor.data = y;

    weft_graph *graph = NULL;
    weft_context *context = NULL;
    weft_plan *plan = NULL;
    weft_context_options where = {
        .size = sizeof where, .device = argc > 1 ? argv[1] : "cpu", .ranks = 2};
    weft_compile_options sizes = {.size = sizeof sizes, .inputs = &input, .input_count = 1};
    weft_status status = weft_graph_create(&graph);
    if (!status) {
        build(graph);
        status = weft_context_create(&where, &context);
    }
    if (!status)
        status = weft_compile(context, graph, &sizes, &plan);
    if (!status)
        status = weft_plan_run(plan, &input, 1, &output, 1);

    /* With a scale of 0 all visible keys weigh alike, so these are running means. */
    if (status)
        fprintf(stderr, "%s\n", weft_status_message(status));
    else
        printf("%.1f %.1f %.1f %.1f %.1f\n", y[0][0], y[1][0], y[2][0], y[3][0], y[4][0]);
    int failed = status != WEFT_OK;
    weft_status_free(status);
    weft_plan_destroy(plan);
    weft_context_destroy(context);
    weft_graph_destroy(graph);
    return failed;
}
