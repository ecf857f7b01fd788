/* Checks the tensors of a run, and sets the ranks going. */
#include "graph/gradient.h"
#include "runtime/group.h"
#include "runtime/saved.h"

static weft_status check_tensor(const weft_context *context, const DLTensor *tensor,
                                const weft_type *due) {
    weft_type type;
    WEFT_RETURN_IF(weft_type_of_tensor(tensor, &type));
    WEFT_EXPECT(type.dtype == due->dtype && weft_same_shape(&type, due), WEFT_E_SHAPE,
                "it is %s, but must be %s", weft_name_type(&type).text, weft_name_type(due).text);
    WEFT_EXPECT(weft_tensor_is_contiguous(tensor), WEFT_E_UNSUPPORTED, "it must be contiguous");
    WEFT_EXPECT(tensor->data || weft_elements(due) == 0, WEFT_E_INVALID, "it has no data");
    WEFT_EXPECT(
        weft_tensor_on_host(tensor) || tensor->device.device_type == context->backend->memory,
        WEFT_E_INVALID, "it is in memory that the %s device cannot reach", context->backend->name);
    return WEFT_OK;
}

static bool is_gradient_output(const weft_plan *plan, size_t index) {
    const char *subject = weft_gradient_subject(plan->graph->outputs.items[index].name);
    int64_t source = subject ? weft_table_get_name(&plan->source_index, subject) : -1;
    return source >= 0 && weft_info(plan->graph, plan->graph->sources.items[source])->wants_grad;
}

/* Unknown inputs are ignored, but a seed would then be missing from the gradients. */
static weft_status match_input(weft_run *run, const weft_tensor *input) {
    const weft_plan *plan = run->plan;
    const char *name = input->name ? input->name : "", *output = weft_gradient_subject(name);
    int64_t index = weft_table_get_name(&plan->source_index, name);
    if (index >= 0)
        run->inputs[index] = &input->tensor;
    if (index >= 0 || !output || run->phase == WEFT_FORWARD_ONLY)
        return WEFT_OK;
    int64_t seeded = weft_table_get_name(&plan->output_index, output);
    WEFT_EXPECT(seeded < 0 || !is_gradient_output(plan, plan->graph->outputs.count - 1) ||
                    !weft_is_float(
                        weft_type_of(plan->graph, plan->graph->outputs.items[seeded].value)->dtype),
                WEFT_E_INVALID,
                "the seed \"%s\" was not among the inputs that the plan was compiled for", name);
    return WEFT_OK;
}

static bool belongs_to_run(const weft_run *run, bool backward) {
    return run->phase != (backward ? WEFT_FORWARD_ONLY : WEFT_BACKWARD_ONLY);
}

static weft_status match_source(weft_run *run, weft_state *state, size_t index) {
    const weft_plan *plan = run->plan;
    const weft_value_info *info = weft_info(plan->graph, plan->graph->sources.items[index]);
    bool taken = info->origin != WEFT_FROM_PARAMETER && belongs_to_run(run, info->seed_of != NULL);
    if (!taken)
        run->inputs[index] = NULL;
    WEFT_EXPECT(run->inputs[index] || !taken || info->origin != WEFT_FROM_INPUT, WEFT_E_NOT_FOUND,
                "input \"%s\" is missing", info->name);
    if (run->inputs[index])
        WEFT_RETURN_IF(
            weft_status_wrap(check_tensor(plan->context, run->inputs[index], &info->type),
                             "input \"%s\"", info->name));
    if (info->origin != WEFT_FROM_STATE)
        return WEFT_OK;
    return weft_status_wrap(weft_state_find(state, plan->context, info, &run->states[index]),
                            "state \"%s\"", info->name);
}

static weft_status match_output(weft_run *run, const weft_tensor *output) {
    const weft_plan *plan = run->plan;
    const char *name = output->name ? output->name : "";
    int64_t index = weft_table_get_name(&plan->output_index, name);
    WEFT_EXPECT(index >= 0, WEFT_E_NOT_FOUND, "the graph has no output \"%s\"", name);
    WEFT_EXPECT(!run->outputs[index], WEFT_E_INVALID, "output \"%s\" is given twice", name);
    bool backward = run->saved && is_gradient_output(plan, (size_t)index);
    WEFT_EXPECT(belongs_to_run(run, backward), WEFT_E_INVALID,
                "output \"%s\" comes from the %s call", name, backward ? "backward" : "forward");
    run->outputs[index] = &output->tensor;
    const weft_type *type = weft_type_of(plan->graph, plan->graph->outputs.items[index].value);
    return weft_status_wrap(check_tensor(plan->context, &output->tensor, type), "output \"%s\"",
                            name);
}

static void leave_outputs_to_first(weft_run *run) {
    const weft_graph *graph = run->plan->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (weft_type_of(graph, graph->outputs.items[i].value)->placement.spread == WEFT_SPLIT)
            run->outputs[i] = NULL;
}

static weft_status check_stream(const weft_context *context) {
    const weft_capturer *capturer = context->backend->capturer;
    return capturer ? capturer->refuse_foreign_capture(context->rank[context->first_local].queue)
                    : WEFT_OK;
}

static weft_status check_and_run(weft_run run, weft_state *state, const weft_tensor *inputs,
                                 size_t input_count, const weft_tensor *outputs,
                                 size_t output_count) {
    weft_status status = WEFT_OK;
    const weft_plan *plan = run.plan;
    const weft_graph *graph = plan->graph;

    WEFT_REQUIRE(plan->context->has_devices, WEFT_E_INVALID,
                 "this plan was compiled for a target only, and cannot run");
    WEFT_TRY(check_stream(plan->context));
    WEFT_ALLOC(run.inputs, graph->sources.count);
    WEFT_ALLOC(run.states, graph->sources.count);
    WEFT_ALLOC(run.outputs, graph->outputs.count);
    for (size_t i = 0; i < input_count; i++)
        WEFT_TRY(match_input(&run, &inputs[i]));
    for (size_t i = 0; i < graph->sources.count; i++)
        WEFT_TRY(match_source(&run, state ? state : plan->state, i));
    for (size_t i = 0; i < output_count; i++)
        WEFT_TRY(match_output(&run, &outputs[i]));
    if (plan->context->options.outputs_to_first && plan->context->first_local > 0)
        leave_outputs_to_first(&run);
    WEFT_TRY(weft_saved_before_run(&run));
    status = weft_start_ranks(&run);
    weft_saved_after_run(&run, !status);
done:

    free(run.inputs);
    free(run.states);
    free(run.outputs);
    return status;
}

weft_status weft_run_with(weft_run run, weft_state *state, const weft_tensor *inputs,
                          size_t input_count, const weft_tensor *outputs, size_t output_count) {
    weft_context *context = run.plan->context;
    weft_take_turn(context);
    weft_status status = weft_context_begin_call(context);
    if (!status)
        status = weft_context_end_call(
            context, check_and_run(run, state, inputs, input_count, outputs, output_count));
    weft_end_turn(context);
    return status;
}

weft_status weft_plan_run_on(weft_plan *plan, weft_state *state, const weft_tensor *inputs,
                             size_t input_count, const weft_tensor *outputs, size_t output_count) {
    return weft_run_with((weft_run){.plan = plan}, state, inputs, input_count, outputs,
                         output_count);
}

weft_status weft_plan_run_whole(weft_plan *plan, weft_state *state, const weft_tensor *inputs,
                                size_t input_count, const weft_tensor *outputs,
                                size_t output_count) {
    weft_context *context = plan->context;
    weft_take_turn(context);
    context->defers_cancel = !context->world;
    weft_status status = weft_plan_run_on(plan, state, inputs, input_count, outputs, output_count);
    context->defers_cancel = false;
    weft_end_turn(context);
    return status;
}

weft_status weft_plan_run(weft_plan *plan, const weft_tensor *inputs, size_t input_count,
                          const weft_tensor *outputs, size_t output_count) {
    WEFT_NEED(plan && (inputs || !input_count) && (outputs || !output_count));
    return weft_plan_run_on(plan, NULL, inputs, input_count, outputs, output_count);
}
