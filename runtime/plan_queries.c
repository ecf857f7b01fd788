/* What a finished plan tells of itself, and its end. */
#include "graph/ops/collective.h"
#include "runtime/replay.h"

void weft_plan_release_programs(weft_plan *plan) {
    for (int rank = 0; plan->programs && rank < plan->context->ranks; rank++) {
        weft_program *program = &plan->programs[rank];
        for (size_t i = 0; i < program->memories.count; i++)
            weft_memory_release(plan->context, &program->memories.items[i]);
        free(program->memories.items);
        for (size_t i = 0; i < program->step_count; i++)
            for (int round = 0; round < WEFT_MAX_ROUNDS; round++)
                weft_transfer_release(&program->steps[i].rounds[round]);
        *program = (weft_program){0};
    }
}

void weft_plan_destroy(weft_plan *plan) {
    if (!plan)
        return;
    weft_take_turn(plan->context);
    weft_replays_destroy(plan);
    weft_plan_release_programs(plan);
    weft_state_destroy(plan->state);
    weft_end_turn(plan->context);
    free(plan->inputs.items);
    weft_table_release(&plan->source_index);
    weft_table_release(&plan->output_index);
    weft_arena_release(&plan->arena);
    weft_graph_destroy(plan->graph);
    free(plan->first_alike);
    free(plan->owners);
    free(plan->programs);
    free(plan);
}

bool weft_plan_input(const weft_plan *plan, size_t index, weft_tensor *out) {
    if (index >= plan->inputs.count)
        return false;
    const weft_value_info *info = weft_info(plan->graph, plan->inputs.items[index]);
    *out = (weft_tensor){info->name, weft_host_tensor(&info->type, NULL)};
    return true;
}

bool weft_plan_output(const weft_plan *plan, size_t index, weft_tensor *out) {
    if (index >= plan->graph->outputs.count)
        return false;
    const weft_named_value *output = &plan->graph->outputs.items[index];
    *out = (weft_tensor){output->name,
                         weft_host_tensor(weft_type_of(plan->graph, output->value), NULL)};
    return true;
}

weft_status weft_plan_measure(const weft_plan *plan, int rank, weft_plan_usage *usage) {
    WEFT_NEED(plan);
    int ranks = plan->context->ranks;
    WEFT_EXPECT(rank >= 0 && rank < ranks, WEFT_E_RANGE, "there is no rank %d of %d", rank, ranks);
    const weft_program *program = &plan->programs[rank];
    weft_plan_usage whole = program->usage;
    for (size_t i = 0; i < program->step_count; i++) {
        weft_call call;
        weft_node_call(plan->graph, program->steps[i].node, rank, ranks, &call);
        whole.flops += weft_call_cost(&call, NULL).flops;
        whole.sent_bytes += weft_call_sent_bytes(&call);
    }
    return weft_status_wrap(weft_struct_write(usage, &whole, sizeof whole), "usage");
}
