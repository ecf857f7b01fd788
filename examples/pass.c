/* Registers a pass that rewrites x * sigmoid(x) as silu(x), and runs a graph through it. */
#include <stdio.h>
#include <string.h>
#include <weft/runtime.h>

static weft_value port(const weft_graph *graph, size_t node, const char *name) {
    weft_arg arg;
    return weft_graph_node_arg(graph, node, name, &arg) ? (weft_value)arg.integer : WEFT_NO_VALUE;
}

static bool is_sigmoid_of(const weft_graph *graph, weft_value value, weft_value x) {
    int64_t node = weft_graph_producer(graph, value);
    weft_arg function;
    return node >= 0 && strcmp(weft_graph_node_op(graph, (size_t)node), "activation") == 0 &&
           weft_graph_node_arg(graph, (size_t)node, "function", &function) &&
           strcmp(function.text, "sigmoid") == 0 && port(graph, (size_t)node, "x") == x;
}

/* `graph` is a copy. weft drops the nodes that this leaves unread, and verifies the rest. */
static weft_status find_silu(void *rewrites, weft_graph *graph) {
    size_t count = weft_graph_node_count(graph);
    for (size_t node = 0; node < count; node++) {
        weft_value x = port(graph, node, "a");
        if (strcmp(weft_graph_node_op(graph, node), "mul") != 0 ||
            !is_sigmoid_of(graph, port(graph, node, "b"), x))
            continue;
        weft_value silu =
            WEFT_APPLY(graph, "activation", WEFT_IN("x", x), WEFT_TEXT("function", "silu"));
        weft_graph_replace(graph, port(graph, node, "y"), silu);
        ++*(int *)rewrites;
    }
    return WEFT_OK;
}

static void build(weft_graph *graph, const int64_t *shape) {
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, shape, 1);
    weft_value gate =
        WEFT_APPLY(graph, "activation", WEFT_IN("x", x), WEFT_TEXT("function", "sigmoid"));
    weft_graph_output(graph, "y", WEFT_APPLY(graph, "mul", WEFT_IN("a", x), WEFT_IN("b", gate)));
}

int main(int argc, char **argv) {
    int rewrites = 0;
    weft_user_pass pass = {.name = "find-silu", .run = find_silu, .user = &rewrites};
    /* With these two, a pass that changed the values would be an error. */
    weft_context_options where = {.size = sizeof where,
                                  .verify_passes = true,
                                  .strict = true,
                                  .device = argc > 1 ? argv[1] : "cpu",
                                  .passes = &pass,
                                  .pass_count = 1};
    float x[] = {-1, 0, 2}, y[3] = {0};
    int64_t shape[] = {3};
    DLDataType f32 = weft_dtype_to_dlpack(WEFT_F32);
    weft_tensor input = {"x", {x, {kDLCPU, 0}, 1, f32, shape}};
    weft_tensor output = {"y", {y, {kDLCPU, 0}, 1, f32, shape}};

    weft_graph *graph = NULL;
    weft_plan *plan = NULL;
    weft_context *context = NULL;
    weft_status status = weft_context_create(&where, &context);
    if (!status)
        status = weft_graph_create(&graph);
    if (!status) {
        build(graph, shape);
        status = weft_compile(context, graph, NULL, &plan);
    }
    if (!status)
        status = weft_plan_run(plan, &input, 1, &output, 1);
    weft_plan_destroy(plan);
    weft_graph_destroy(graph);
    weft_context_destroy(context);
    if (status) {
        fprintf(stderr, "%s\n", weft_status_message(status));
        weft_status_free(status);
        return 1;
    }
    printf("rewrites: %d\ny: %.3f %.3f %.3f\n", rewrites, y[0], y[1], y[2]);
    return 0;
}
