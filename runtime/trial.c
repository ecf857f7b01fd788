#include "runtime/trial.h"

#include "base/random.h"
#include "graph/ops/collective.h"
#include "runtime/dims.h"
#include "runtime/made_up.h"
#include "runtime/weights.h"

#include <string.h>

const char *weft_state_subject(const char *name) {
    size_t length = strlen(WEFT_STATE_PREFIX);
    return strncmp(name, WEFT_STATE_PREFIX, length) == 0 ? name + length : NULL;
}

weft_status weft_tensor_list_add(weft_tensor_list *list, const char *name, DLTensor tensor) {
    name = weft_arena_format(&list->arena, "%s", name);
    if (!name)
        return weft_out_of_memory();
    WEFT_RETURN_IF(weft_table_put_name(&list->by_name, name, (int64_t)list->tensors.count));
    return WEFT_PUSH(&list->tensors, (weft_tensor){name, tensor});
}

static weft_status add_zeros(weft_tensor_list *list, const char *name, const weft_type *type) {
    const weft_type *kept = weft_arena_copy(&list->arena, type, sizeof *type);
    void *data = weft_arena_alloc(&list->arena, (size_t)weft_type_bytes(type));
    return kept && data ? weft_tensor_list_add(list, name, weft_host_tensor(kept, data))
                        : weft_out_of_memory();
}

const weft_tensor *weft_tensor_list_find(const weft_tensor_list *list, const char *name) {
    int64_t index = weft_table_get_name(&list->by_name, name);
    return index < 0 ? NULL : &list->tensors.items[index];
}

void weft_tensor_list_release(weft_tensor_list *list) {
    free(list->tensors.items);
    weft_table_release(&list->by_name);
    weft_arena_release(&list->arena);
    *list = (weft_tensor_list){0};
}

static weft_status make_up_quantised(weft_trial *trial, const weft_value_info *info,
                                     uint64_t seed) {
    weft_quantised_layout layout =
        weft_quantised_layout_of(info->storage, weft_rows(&info->type), weft_width(&info->type));
    void *memory = weft_arena_alloc(&trial->inputs.arena, (size_t)layout.bytes);
    if (!memory)
        return weft_out_of_memory();
    weft_random_matrix random;
    weft_random_matrix_place(&random, layout, memory);
    weft_random_matrix_draw(&random, 0, layout.rows, 0.5, seed);
    return weft_weights_add_scaled(trial->weights, info->name, &random.matrix, 1, 0);
}

static weft_status supply(weft_trial *trial, const weft_maker *maker, weft_value source,
                          bool has_weights) {
    const weft_value_info *info = weft_info(maker->graph, source);
    bool parameter = info->origin == WEFT_FROM_PARAMETER;
    const DLTensor *given = weft_find_input(&maker->inputs, info->name);
    if (parameter && has_weights)
        return WEFT_OK;
    if (weft_is_quantised(info->storage))
        return make_up_quantised(trial, info, (uint64_t)source);
    if (!parameter && given && given->data && weft_tensor_on_host(given))
        return weft_tensor_list_add(&trial->inputs, info->name, *given);
    WEFT_RETURN_IF(add_zeros(&trial->inputs, info->name, &info->type));
    const DLTensor *made = &weft_tensor_list_find(&trial->inputs, info->name)->tensor;
    WEFT_RETURN_IF(weft_make_up(maker, source, made->data));
    return parameter ? weft_weights_add(trial->weights, info->name, made, 1, 0) : WEFT_OK;
}

weft_status weft_trial_create(const weft_context *context, int ranks, const weft_graph *bound,
                              const weft_compile_options *options, weft_trial *out) {
    *out = (weft_trial){0};
    WEFT_RETURN_IF(weft_context_create_reference(context, ranks, &out->reference));
    WEFT_RETURN_IF(weft_weights_create(out->reference, &out->weights));
    if (options->weights)
        WEFT_RETURN_IF(weft_weights_copy_sources(out->weights, options->weights));
    weft_maker maker;
    weft_status status = weft_maker_create(bound, options, &maker);
    for (size_t i = 0; i < bound->sources.count && !status; i++)
        status = supply(out, &maker, bound->sources.items[i], options->weights != NULL);
    weft_maker_release(&maker);
    return status;
}

void weft_trial_release(weft_trial *trial) {
    weft_weights_destroy(trial->weights);
    weft_context_destroy(trial->reference);
    weft_tensor_list_release(&trial->inputs);
}

weft_status weft_trial_run_plan(const weft_trial *trial, weft_plan *plan, weft_tensor_list *out) {
    const weft_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        WEFT_RETURN_IF(add_zeros(out, graph->outputs.items[i].name,
                                 weft_type_of(graph, graph->outputs.items[i].value)));
    return weft_plan_run(plan, trial->inputs.tensors.items, trial->inputs.tensors.count,
                         out->tensors.items, out->tensors.count);
}

/* A plan reads a state from its memory, so the first version stands for the last. */
static weft_status expose_state(weft_graph *graph) {
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value value = graph->sources.items[i];
        if (weft_info(graph, value)->origin != WEFT_FROM_STATE)
            continue;
        const char *name =
            weft_graph_format(graph, WEFT_STATE_PREFIX "%s", weft_info(graph, value)->name);
        if (weft_is_partial(weft_type_of(graph, value)->placement))
            value = weft_graph_place(graph, value, (weft_placement){0});
        WEFT_RETURN_IF(WEFT_PUSH(&graph->outputs, (weft_named_value){name, value}));
    }
    return weft_status_copy(graph->error);
}

weft_status weft_trial_run(const weft_trial *trial, weft_context *context, weft_weights *weights,
                           const weft_graph *graph, weft_tensor_list *out) {
    weft_status status = WEFT_OK;
    weft_graph *exposed = NULL;
    weft_plan *plan = NULL;
    const char *culprit = NULL;
    WEFT_TRY(weft_graph_clone(graph, &exposed));
    WEFT_TRY(expose_state(exposed));
    for (size_t i = 0; i < exposed->nodes.count; i++)
        exposed->nodes.items[i].broken = false;
    weft_take_turn(context);
    status = weft_context_begin_call(context);
    if (!status)
        status = weft_context_end_call(context,
                                       weft_plan_build(context, exposed, weights, &plan, &culprit));
    weft_end_turn(context);
    if (!status)
        status = weft_trial_run_plan(trial, plan, out);
done:
    weft_plan_destroy(plan);
    weft_graph_destroy(exposed);
    return status;
}
