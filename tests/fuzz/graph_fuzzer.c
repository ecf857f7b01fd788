/* An accepted graph can be dumped, saved and loaded again. It is then compiled with small dims, on
 * one rank and on two, and run if it is cheap. */
#include "graph/graph.h"
#include "models/host_tensor.h"
#include "tests/fuzz/mutate.h"

#include <string.h>

enum { MOST_TENSORS = 32, MOST_BYTES = 1 << 15, MOST_FLOPS = 200000 };

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_json(data, size, capacity, seed);
}

typedef struct tensor_set {
    weft_tensor items[MOST_TENSORS];
    size_t count;
} tensor_set;

/* An axis can be long even where there are no elements. */
static bool is_small(const int64_t *shape, int rank) {
    double elements = 1;
    for (int axis = 0; axis < rank; axis++)
        elements *= (double)weft_max(shape[axis], 1);
    return elements <= MOST_BYTES;
}

/* Floats are 0, and integers rise by `step`, as positions and offsets do. */
static bool add_with_data(tensor_set *set, weft_tensor tensor, int64_t step) {
    DLTensor *t = &tensor.tensor;
    if (set->count == MOST_TENSORS || !is_small(t->shape, t->ndim))
        return false;
    size_t bytes = weft_tensor_bytes(t), width = t->dtype.bits / 8;
    t->data = calloc(bytes ? bytes : 1, 1);
    demand(t->data);
    for (size_t i = 0; t->dtype.code == kDLInt && i < bytes / width; i++)
        memcpy((char *)t->data + i * width, &(int64_t){(int64_t)i * step}, width);
    set->items[set->count++] = tensor;
    return true;
}

static void release(tensor_set *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->items[i].tensor.data);
}

/* Those that it leaves out make compiling fail. */
static void add_parameters(const weft_graph *graph, tensor_set *set, weft_weights *weights) {
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        bool is_fixed = info->origin == WEFT_FROM_PARAMETER;
        for (int axis = 0; axis < info->type.rank; axis++)
            is_fixed &= info->type.dims[axis] >= 0;
        weft_tensor tensor = weft_host_tensor_of(info->name, info->type.dtype, NULL,
                                                 info->type.dims, info->type.rank);
        if (is_fixed && add_with_data(set, tensor, 0))
            accepted(
                weft_weights_add(weights, info->name, &set->items[set->count - 1].tensor, 1, 0));
    }
}

static void run_if_cheap(weft_plan *plan, int64_t step) {
    weft_plan_usage usage = {.size = sizeof usage};
    demand_ok(weft_plan_measure(plan, 0, &usage));
    bool is_cheap = usage.flops <= MOST_FLOPS && usage.activation_bytes <= 8 * (int64_t)MOST_BYTES;
    tensor_set inputs = {0}, outputs = {0};
    weft_tensor tensor;
    for (size_t i = 0; is_cheap && weft_plan_input(plan, i, &tensor); i++)
        is_cheap = add_with_data(&inputs, tensor, step);
    for (size_t i = 0; is_cheap && weft_plan_output(plan, i, &tensor); i++)
        is_cheap = add_with_data(&outputs, tensor, 0);
    if (is_cheap)
        accepted(weft_plan_run(plan, inputs.items, inputs.count, outputs.items, outputs.count));
    release(&inputs);
    release(&outputs);
}

static void compile(const weft_graph *graph, int ranks, size_t way) {
    weft_dim_size dims[MOST_TENSORS];
    weft_compile_options options = {.size = sizeof options, .dims = dims};
    for (const char *name; options.dim_count < MOST_TENSORS &&
                           (name = weft_graph_dim_name(graph, options.dim_count, &(bool){0}));)
        dims[options.dim_count++] = (weft_dim_size){name, 4 + (int64_t)(way % 2)};
    for (size_t i = 0; i < graph->sources.count; i++)
        options.gradients |= weft_info(graph, graph->sources.items[i])->wants_grad;
    tensor_set parameters = {0};
    demand_ok(weft_weights_create(small_context(ranks), &options.weights));
    add_parameters(graph, &parameters, options.weights);
    weft_plan *plan = NULL;
    if (accepted(weft_compile(small_context(ranks), graph, &options, &plan)))
        run_if_cheap(plan, (int64_t)(way % 3));
    weft_plan_destroy(plan);
    weft_weights_destroy(options.weights);
    release(&parameters);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    weft_graph *graph = NULL, *copy = NULL;
    if (!accepted(weft_graph_load(write_input("graph.json", data, size), &graph)))
        return 0;
    char *text = NULL;
    demand_ok(weft_graph_dump(graph, size % 2 ? WEFT_DUMP_TEXT : WEFT_DUMP_DOT, &text));
    weft_free(text);
    demand_ok(weft_graph_save(graph, scratch_file("copy.json")));
    demand_ok(weft_graph_load(scratch_file("copy.json"), &copy));
    demand(weft_graph_node_count(copy) == weft_graph_node_count(graph));
    for (int ranks = 1; ranks <= 2; ranks++)
        compile(graph, ranks, size);
    weft_graph_destroy(copy);
    weft_graph_destroy(graph);
    return 0;
}
