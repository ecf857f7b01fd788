#include "runtime/step.h"

#include "runtime/group.h"
#include "runtime/host.h"
#include "runtime/reference.h"

/* Null if the node runs its operator's own code. So do collectives on the host, since the threads
 * that run kernels serve the compute queue. */
static const weft_compiler *compiler_for(const weft_context *context, const weft_node *node) {
    return node->op->collective && weft_on_host(context) ? NULL : context->backend->compiler;
}

/* Ranks that share memory gather by reading each share straight into its place. */
static bool is_exchange(const weft_context *context, const weft_call *call) {
    weft_collective kind = call->node->op->collective;
    if (kind == WEFT_ALL_GATHER)
        return context->collectives->shares_memory && weft_exchange_spread(call) == WEFT_SPLIT;
    return kind != WEFT_LOCAL;
}

weft_status weft_step_lower(const weft_context *context, weft_lowering *lowering, weft_step *step) {
    const weft_call *call = lowering->call;
    if (!is_exchange(context, call))
        return weft_lower(compiler_for(context, call->node), lowering);
    lowering->forms[0] = call->in[0].dtype;
    step->round_count = weft_transfer_rounds(call);
    for (int round = 0; round < step->round_count; round++)
        WEFT_RETURN_IF(weft_transfer_plan(call, round, context->collectives->shares_memory,
                                          &step->rounds[round]));
    lowering->scratch_bytes = step->rounds[0].scratch_bytes;
    if (!weft_on_host(context))
        return weft_lower_transfer(context->backend->compiler, lowering, &step->rounds[0]);
    WEFT_EXPECT(!call->node->broken, WEFT_E_COMPILE, "no kernel, as WEFT_FAULT asks");
    return WEFT_OK;
}

weft_address weft_step_input(const weft_site *site, const weft_step *step, int port) {
    const weft_address *addresses = site->plan->programs[site->rank].addresses;
    return step->weights[port] ? step->weights[port]
                               : addresses[site->plan->owners[step->node->in[port]]];
}

static void fill_slots(const weft_site *site, const weft_step *step, weft_address *slots) {
    const weft_program *program = &site->plan->programs[site->rank];
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        slots[WEFT_SLOT_IN + port] = weft_step_input(site, step, port);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        slots[WEFT_SLOT_OUT + port] = program->addresses[site->plan->owners[step->node->out[port]]];
    slots[WEFT_SLOT_SCRATCH] = step->borrows_scratch
                                   ? program->arena + (weft_address)step->node->spare_offset
                                   : program->scratch[weft_scratch_for(site->plan, step->node)];
    slots[WEFT_SLOT_CONSTANT] = program->fixed + (weft_address)step->constant_offset;
    slots[WEFT_SLOT_FAULT] = program->fixed + (weft_address)step->fault_offset;
}

static weft_status move_on_host(const weft_meeting *meeting, const weft_moves *moves,
                                const weft_address *slots) {
    for (size_t i = 0; i < moves->count; i++) {
        const weft_move *move = &moves->items[i];
        WEFT_RETURN_IF(weft_host_move(meeting, move, slots[move->to_slot], slots[move->from_slot]));
    }
    return WEFT_OK;
}

static weft_status exchange(const weft_context *context, const weft_meeting *meeting,
                            const weft_transfer *transfer, const weft_address *slots) {
    if (!weft_on_host(context) || context->collectives->shares_memory)
        return context->collectives->exchange(meeting, transfer, slots);
    WEFT_RETURN_IF(move_on_host(meeting, &transfer->packs, slots));
    WEFT_RETURN_IF(context->collectives->exchange(meeting, transfer, slots));
    return move_on_host(meeting, &transfer->unpacks, slots);
}

static weft_status communicate(const weft_site *site, const weft_step *step, int round,
                               const weft_address *slots) {
    const weft_context *context = site->plan->context;
    weft_meeting meeting = weft_meeting_of(context, site->rank, step->node->op->name,
                                           weft_node_label(site->plan->graph, step->node));
    meeting.queue = site->queue;
    meeting.background = site->background;
    meeting.share_out = site->background ? NULL : context->backend->share_out;
    if (step->round_count)
        return exchange(context, &meeting, &step->rounds[round], slots);
    return context->collectives->all_gather(&meeting,
                                            slots[step->staged ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT],
                                            slots[WEFT_SLOT_IN], step->collective_bytes);
}

static weft_status launch(const weft_site *site, const weft_bound_launch *bound,
                          const weft_address *slots) {
    _Alignas(128) char args[WEFT_MAX_ARGS_BYTES];
    weft_launch_arguments(&bound->launch, slots, args);
    return site->plan->context->backend->launch(site->queue, bound->kernel, &bound->launch, args);
}

static weft_status run(const weft_site *site, const weft_step *step) {
    const weft_context *context = site->plan->context;
    weft_address slots[WEFT_SLOT_COUNT];
    fill_slots(site, step, slots);
    for (size_t i = 0; i < step->early_launches; i++)
        WEFT_RETURN_IF(launch(site, &step->launches[i], slots));
    if (step->node->op->collective)
        WEFT_RETURN_IF(communicate(site, step, 0, slots));
    for (size_t i = step->early_launches; i < step->launch_count; i++)
        WEFT_RETURN_IF(launch(site, &step->launches[i], slots));
    for (int round = 1; round < step->round_count; round++)
        WEFT_RETURN_IF(communicate(site, step, round, slots));
    if (step->round_count || compiler_for(context, step->node))
        return WEFT_OK;
    weft_call call;
    weft_node_call(site->plan->graph, step->node, site->rank, context->ranks, &call);
    return weft_reference_run(&call, slots);
}

weft_status weft_step_run(const weft_site *site, const weft_step *step) {
    if (site->ranges)
        site->ranges->open(step->node->op->name, weft_node_label(site->plan->graph, step->node));
    weft_status status = run(site, step);
    if (site->ranges)
        site->ranges->close();
    return status ? weft_node_wrap(status, site->plan->graph, step->node) : WEFT_OK;
}
