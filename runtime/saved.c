#include "runtime/saved.h"

#include "passes/phases.h"

/* It is the plan's resident, or has `memories`, or else is used up. */
struct weft_saved {
    weft_plan *plan;
    weft_memory *memories; /* Per rank: the values, one after another. */
};

static void note_backward_read(weft_plan *plan, weft_value value) {
    weft_value owner = plan->owners[value];
    const weft_value_info *info = weft_info(plan->graph, owner);
    plan->is_saved[owner] = value && weft_is_transient(info) && !info->seed_of &&
                            info->producer < (int32_t)plan->forward_nodes;
}

weft_status weft_find_saved_values(weft_plan *plan) {
    const weft_graph *graph = plan->graph;
    if (!weft_has_phases(graph))
        return WEFT_OK;
    plan->is_saved = weft_arena_alloc(&plan->arena, graph->values.count * sizeof(bool));
    if (!plan->is_saved)
        return weft_out_of_memory();
    for (size_t i = plan->forward_nodes; i < graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            note_backward_read(plan, graph->nodes.items[i].in[port]);
    bool *is_gradient = NULL;
    WEFT_RETURN_IF(weft_find_gradient_outputs(graph, &is_gradient));
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (is_gradient[i])
            note_backward_read(plan, graph->outputs.items[i].value);
    free(is_gradient);
    return WEFT_OK;
}

static int64_t saved_bytes(const weft_plan *plan, weft_value value, int rank) {
    if (!plan->is_saved[value])
        return 0;
    weft_type type = weft_local_type(weft_type_of(plan->graph, value), rank, plan->context->ranks);
    return weft_type_bytes(&type);
}

/* A collective may read as much as the largest share. */
static int64_t room_for(const weft_plan *plan, weft_value value) {
    if (!plan->is_saved[value])
        return 0;
    return weft_round_up(
        weft_capacity_bytes(weft_type_of(plan->graph, value), plan->context->ranks),
        WEFT_TENSOR_ALIGNMENT);
}

weft_address weft_saved_address(const weft_saved *saved, int rank) {
    return saved->memories ? saved->memories[rank].address : 0;
}

void weft_saved_locate(const weft_saved *saved, int rank, weft_address *addresses) {
    const weft_plan *plan = saved->plan;
    if (!saved->memories)
        return;
    weft_address next = saved->memories[rank].address;
    for (weft_value value = 1; (size_t)value < plan->graph->values.count; value++) {
        addresses[value] = plan->is_saved[value] ? next : addresses[value];
        next += (weft_address)room_for(plan, value);
    }
}

static weft_status copy_out(weft_saved *saved, int rank) {
    const weft_plan *plan = saved->plan;
    weft_context *context = plan->context;
    const weft_program *program = &plan->programs[rank];
    weft_queue *queue = context->rank[rank].queue;
    int64_t bytes = 0;
    for (weft_value value = 1; (size_t)value < plan->graph->values.count; value++)
        bytes += room_for(plan, value);
    WEFT_RETURN_IF(weft_memory_alloc(context, rank, bytes, &saved->memories[rank]));
    weft_saved_locate(saved, rank, program->addresses);
    weft_status status = WEFT_OK;
    for (weft_value value = 1; (size_t)value < plan->graph->values.count && !status; value++) {
        weft_block block = weft_flat_block(saved_bytes(plan, value, rank));
        if (block.row_bytes)
            status = context->backend->copy(queue, WEFT_ON_DEVICE, program->addresses[value],
                                            program->homes[value], &block);
    }
    return weft_status_first(status, context->backend->finish(queue));
}

static weft_status copy_out_member(void *saved, int member) {
    return copy_out(saved, ((weft_saved *)saved)->plan->context->first_local + member);
}

static void release_memories(weft_saved *saved) {
    weft_context *context = saved->plan->context;
    for (int rank = 0; saved->memories && rank < context->ranks; rank++)
        weft_memory_release(context, &saved->memories[rank]);
    free(saved->memories);
    saved->memories = NULL;
}

static void use_up(weft_saved *saved) {
    release_memories(saved);
    if (saved->plan->resident == saved)
        saved->plan->resident = NULL;
}

static weft_status evict_resident(weft_plan *plan) {
    weft_status status = WEFT_OK;
    weft_saved *saved = plan->resident;
    WEFT_ALLOC(saved->memories, (size_t)plan->context->ranks);
    WEFT_TRY_IN(weft_team_run(plan->context->team, copy_out_member, saved),
                "setting aside the values of an earlier forward call");
    plan->resident = NULL;
done:
    if (status)
        release_memories(saved);
    return status;
}

weft_status weft_saved_before_run(const weft_run *run) {
    weft_plan *plan = run->plan;
    bool backward = run->phase == WEFT_BACKWARD_ONLY;
    WEFT_EXPECT(!backward || run->saved->memories || plan->resident == run->saved, WEFT_E_INVALID,
                "an earlier backward call has used these saved values up: pass it WEFT_KEEP_SAVED, "
                "or call weft_plan_forward again");
    /* A backward call reuses the memory of each saved value that it is done with. */
    bool may_overwrite = !plan->resident || (plan->resident == run->saved && !run->keeps_saved);
    return may_overwrite ? WEFT_OK : evict_resident(plan);
}

void weft_saved_after_run(const weft_run *run, bool succeeded) {
    if (run->phase == WEFT_FORWARD_ONLY && succeeded)
        run->plan->resident = run->saved;
    if (run->phase == WEFT_BACKWARD_ONLY && !run->keeps_saved)
        use_up(run->saved);
}

static weft_status check_phases(const weft_plan *plan) {
    WEFT_EXPECT(plan->is_saved, WEFT_E_INVALID,
                "separate forward and backward calls need a plan that was compiled with "
                "`gradients`, has a seed, and updates no state");
    return WEFT_OK;
}

weft_status weft_plan_forward(weft_plan *plan, const weft_tensor *inputs, size_t input_count,
                              const weft_tensor *outputs, size_t output_count, weft_saved **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(plan && (inputs || !input_count) && (outputs || !output_count));
    weft_status status = WEFT_OK;
    weft_run run = {.plan = plan, .phase = WEFT_FORWARD_ONLY};
    WEFT_TRY(check_phases(plan));
    WEFT_ALLOC(run.saved, 1);
    run.saved->plan = plan;
    WEFT_TRY(weft_run_with(run, NULL, inputs, input_count, outputs, output_count));
    *out = run.saved;
    run.saved = NULL;
done:
    weft_saved_destroy(run.saved);
    return status;
}

weft_status weft_plan_backward(weft_plan *plan, weft_saved *saved, const weft_tensor *seeds,
                               size_t seed_count, const weft_tensor *gradients,
                               size_t gradient_count, unsigned flags) {
    WEFT_NEED(plan && (seeds || !seed_count) && (gradients || !gradient_count));
    WEFT_RETURN_IF(check_phases(plan));
    WEFT_EXPECT(saved, WEFT_E_INVALID, "there are no saved values: call weft_plan_forward first");
    WEFT_EXPECT(saved->plan == plan, WEFT_E_INVALID, "the saved values belong to another plan");
    WEFT_EXPECT(!(flags & ~WEFT_KEEP_SAVED), WEFT_E_INVALID, "unknown flags %#x", flags);
    weft_run run = {.plan = plan,
                    .phase = WEFT_BACKWARD_ONLY,
                    .saved = saved,
                    .keeps_saved = flags & WEFT_KEEP_SAVED};
    return weft_run_with(run, NULL, seeds, seed_count, gradients, gradient_count);
}

void weft_saved_destroy(weft_saved *saved) {
    if (!saved)
        return;
    weft_context *context = saved->plan->context;
    weft_take_turn(context);
    use_up(saved);
    weft_end_turn(context);
    free(saved);
}
