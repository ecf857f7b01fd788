#include "runtime/dims.h"

#include "graph/gradient.h"

#include <string.h>

weft_status weft_index_inputs(const weft_compile_options *options, weft_given_inputs *out) {
    *out = (weft_given_inputs){.tensors = options->input_count ? options->inputs : NULL};
    for (size_t i = options->input_count; i-- > 0;)
        if (options->inputs[i].name)
            WEFT_RETURN_IF(weft_table_put_name(&out->by_name, options->inputs[i].name, (int64_t)i));
    return WEFT_OK;
}

const DLTensor *weft_find_input(const weft_given_inputs *inputs, const char *name) {
    int64_t index = weft_table_get_name(&inputs->by_name, name);
    return index < 0 ? NULL : &inputs->tensors[index].tensor;
}

static weft_status read_sizes(const weft_graph *graph, const weft_type *declared,
                              const DLTensor *tensor, int64_t *sizes) {
    weft_type type;
    WEFT_RETURN_IF(weft_type_of_tensor(tensor, &type));
    WEFT_EXPECT(type.rank == declared->rank, WEFT_E_SHAPE, "it is %s, but must have %d axes",
                weft_name_type(&type).text, declared->rank);
    for (int axis = 0; axis < type.rank; axis++) {
        int64_t dim = declared->dims[axis];
        WEFT_EXPECT(dim < 0 || dim == type.dims[axis], WEFT_E_SHAPE,
                    "it is %s, but axis %d must have the size %lld", weft_name_type(&type).text,
                    axis, (long long)dim);
        if (dim >= 0)
            continue;
        size_t symbol = weft_dim_symbol(dim);
        WEFT_EXPECT(sizes[symbol] < 0 || sizes[symbol] == type.dims[axis], WEFT_E_SHAPE,
                    "it is %s, but axis %d is the dim \"%s\", which is %lld elsewhere",
                    weft_name_type(&type).text, axis, graph->symbols.items[symbol].name,
                    (long long)sizes[symbol]);
        sizes[symbol] = type.dims[axis];
    }
    return WEFT_OK;
}

static weft_status size_is_missing(const weft_graph *graph, size_t symbol) {
    const char *name = graph->symbols.items[symbol].name;
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        for (int axis = 0; axis < info->type.rank; axis++)
            WEFT_EXPECT(info->type.dims[axis] != weft_symbol_dim(symbol), WEFT_E_NOT_FOUND,
                        "input \"%s\" is missing, so the dim \"%s\" has no size", info->name, name);
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        for (int a = 0; a < WEFT_MAX_ATTRS; a++)
            for (int64_t k = 0;
                 node->op->attrs[a].kind == WEFT_ATTR_SHAPE && k < node->attrs[a].integer; k++)
                if (node->attrs[a].list[k] == weft_symbol_dim(symbol))
                    return weft_node_wrap(
                        WEFT_FAIL(WEFT_E_NOT_FOUND, "no input has a dim \"%s\"", name), graph,
                        node);
    }
    return WEFT_OK; /* Nothing uses it. */
}

static weft_status find_sizes(const weft_graph *graph, const weft_compile_options *options,
                              const weft_given_inputs *inputs, int64_t *sizes) {
    for (size_t symbol = 0; symbol < graph->symbols.count; symbol++) {
        sizes[symbol] = -1;
        for (size_t i = 0; i < options->dim_count; i++) {
            const weft_dim_size *dim = &options->dims[i];
            if (!dim->name || strcmp(dim->name, graph->symbols.items[symbol].name) != 0)
                continue;
            WEFT_EXPECT(dim->size >= 0, WEFT_E_SHAPE, "the dim \"%s\" is negative", dim->name);
            sizes[symbol] = dim->size;
        }
    }
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        const DLTensor *tensor = weft_find_input(inputs, info->name);
        if (tensor)
            WEFT_RETURN_IF(weft_status_wrap(read_sizes(graph, &info->type, tensor, sizes),
                                            "input \"%s\"", info->name));
    }
    for (size_t symbol = 0; symbol < graph->symbols.count; symbol++)
        if (sizes[symbol] < 0)
            WEFT_RETURN_IF(size_is_missing(graph, symbol));
    return WEFT_OK;
}

weft_status weft_add_seeds(weft_graph *graph, const weft_given_inputs *inputs) {
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_named_value y = graph->outputs.items[i];
        weft_value_info seed = {.name = weft_graph_format(graph, WEFT_GRADIENT_PREFIX "%s", y.name),
                                .origin = WEFT_FROM_INPUT,
                                .type = *weft_type_of(graph, y.value),
                                .split_axis = -1,
                                .seed_of = y.name,
                                .producer = -1};
        if (graph->error || !weft_is_float(seed.type.dtype) ||
            (inputs->tensors && !weft_find_input(inputs, seed.name)))
            continue;
        weft_value value = weft_graph_add_value(graph, seed);
        WEFT_RETURN_IF(WEFT_PUSH(&graph->sources, value));
    }
    return weft_status_copy(graph->error);
}

weft_status weft_bind_dims(const weft_graph *graph, const weft_compile_options *options,
                           weft_graph **out) {
    weft_status status = WEFT_OK;
    int64_t *sizes = NULL;
    weft_graph *bound = NULL;
    weft_given_inputs inputs = {0};
    WEFT_REQUIRE((options->dims || !options->dim_count) &&
                     (options->inputs || !options->input_count),
                 WEFT_E_INVALID, "options: dims or inputs are counted, but null");
    WEFT_REQUIRE(!graph->bound, WEFT_E_INVALID, "a graph in a pass cannot be compiled");
    WEFT_TRY(weft_graph_verify(graph));
    WEFT_ALLOC(sizes, graph->symbols.count);
    WEFT_TRY(weft_index_inputs(options, &inputs));
    WEFT_TRY(find_sizes(graph, options, &inputs, sizes));
    WEFT_TRY(weft_graph_clone(graph, &bound));
    WEFT_TRY(weft_graph_bind(bound, sizes));
    if (options->gradients)
        WEFT_TRY(weft_add_seeds(bound, &inputs));
    *out = bound;
    bound = NULL;
done:
    weft_graph_destroy(bound);
    weft_table_release(&inputs.by_name);
    free(sizes);
    return status;
}
