#include "runtime/execute.h"

#include "runtime/group.h"
#include "runtime/host.h"
#include "runtime/reference.h"
#include "runtime/tensors.h"
#include "runtime/timeline.h"

typedef struct executor {
    const weft_run *run;
    const weft_plan *plan;
    weft_context *context;
    const weft_backend *backend;
    int rank;
    weft_queue *queue;
    weft_program *program;
    weft_timeline timeline;
} executor;

static weft_status clear_faults(const executor *e) {
    weft_program *program = e->program;
    size_t bytes = program->fault_count * sizeof(weft_fault);
    if (program->faults_dirty && bytes) {
        memset(program->faults, 0, bytes);
        WEFT_RETURN_IF(e->backend->write(e->context->rank[e->rank].device, program->fixed,
                                         program->faults, (int64_t)bytes));
    }
    program->faults_dirty = true;
    return WEFT_OK;
}

static weft_status fetch_faults(const executor *e) {
    weft_block faults = weft_flat_block((int64_t)(e->program->fault_count * sizeof(weft_fault)));
    if (!faults.row_bytes)
        return WEFT_OK;
    return e->backend->copy(e->queue, WEFT_TO_HOST, (uintptr_t)e->program->faults,
                            e->program->fixed, &faults);
}

static weft_status report_faults(const executor *e) {
    for (size_t i = 0; i < e->program->step_count; i++) {
        const weft_step *step = &e->program->steps[i];
        if (!step->node->op->explain_fault)
            continue;
        const weft_fault *fault = &e->program->faults[(size_t)step->fault_offset / sizeof *fault];
        if (!fault->raised)
            continue;
        weft_call call;
        weft_node_call(e->plan->graph, step->node, e->rank, e->context->ranks, &call);
        return weft_node_wrap(step->node->op->explain_fault(&call, fault->index), e->plan->graph,
                              step->node);
    }
    e->program->faults_dirty = false;
    return WEFT_OK;
}

static void fill_slots(const executor *e, const weft_step *step, weft_address *slots) {
    const weft_program *program = e->program;
    const weft_value *owners = e->plan->owners;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        slots[WEFT_SLOT_IN + port] = step->weights[port]
                                         ? step->weights[port]
                                         : program->addresses[owners[step->node->in[port]]];
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        slots[WEFT_SLOT_OUT + port] = program->addresses[owners[step->node->out[port]]];
    slots[WEFT_SLOT_SCRATCH] = program->scratch;
    slots[WEFT_SLOT_CONSTANT] = program->fixed + (weft_address)step->constant_offset;
    slots[WEFT_SLOT_FAULT] = program->fixed + (weft_address)step->fault_offset;
}

static void move_on_host(const weft_moves *moves, const weft_address *slots) {
    for (size_t i = 0; i < moves->count; i++) {
        const weft_move *move = &moves->items[i];
        weft_host_move(move, slots[move->to_slot], slots[move->from_slot]);
    }
}

static weft_status exchange(const executor *e, const weft_meeting *meeting,
                            const weft_transfer *transfer, const weft_address *slots) {
    const weft_collectives *collectives = e->context->collectives;
    bool moves_here = weft_on_host(e->context) && !collectives->shares_memory;
    if (moves_here)
        move_on_host(&transfer->packs, slots);
    WEFT_RETURN_IF(collectives->exchange(meeting, transfer, slots));
    if (moves_here)
        move_on_host(&transfer->unpacks, slots);
    return WEFT_OK;
}

static weft_status communicate(const executor *e, const weft_step *step,
                               const weft_address *slots) {
    const weft_collectives *collectives = e->context->collectives;
    const weft_node *node = step->node;
    weft_meeting meeting =
        weft_meeting_of(e->context, e->rank, node->op->name, weft_node_label(e->plan->graph, node));
    weft_address to = slots[step->staged ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT],
                 from = slots[WEFT_SLOT_IN];
    if (step->exchanges)
        return exchange(e, &meeting, &step->transfer, slots);
    if (node->op->collective == WEFT_ALL_GATHER)
        return collectives->all_gather(&meeting, to, from, step->collective_bytes);
    return collectives->all_reduce(&meeting, to, from,
                                   step->collective_bytes / (int64_t)sizeof(float),
                                   weft_type_of(e->plan->graph, node->in[0])->placement.spread);
}

static weft_status launch(const executor *e, const weft_bound_launch *bound,
                          const weft_address *slots) {
    _Alignas(128) char args[WEFT_MAX_ARGS_BYTES];
    memcpy(args, bound->launch.args, bound->launch.args_size);
    for (size_t i = 0; i < bound->launch.pointer_count; i++) {
        weft_pointer pointer = bound->launch.pointers[i];
        weft_address address;
        memcpy(&address, args + pointer.field, sizeof address);
        address += slots[pointer.slot];
        memcpy(args + pointer.field, &address, sizeof address);
    }
    return e->backend->launch(e->queue, bound->kernel, &bound->launch, args);
}

/* A copy to pageable memory blocks, and would do so for ever behind a lost peer. This wait ends. */
static weft_status await_peers(const executor *e) {
    const weft_collectives *collectives = e->context->collectives;
    if (!e->plan->communicates || !collectives->finish)
        return WEFT_OK;
    weft_meeting meeting =
        weft_meeting_of(e->context, e->rank, "the wait for the collectives", NULL);
    return collectives->finish(&meeting);
}

static weft_status run_step(executor *e, size_t index) {
    const weft_step *step = &e->program->steps[index];
    weft_address slots[WEFT_SLOT_COUNT];
    fill_slots(e, step, slots);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (weft_timeline_wants(&e->timeline, step->node, port)) {
            WEFT_RETURN_IF(await_peers(e));
            WEFT_RETURN_IF(
                weft_timeline_save(&e->timeline, step->node->in[port], slots[WEFT_SLOT_IN + port]));
        }
    for (size_t i = 0; i < step->early_launches; i++)
        WEFT_RETURN_IF(launch(e, &step->launches[i], slots));
    if (step->node->op->collective)
        WEFT_RETURN_IF(communicate(e, step, slots));
    for (size_t i = step->early_launches; i < step->launch_count; i++)
        WEFT_RETURN_IF(launch(e, &step->launches[i], slots));
    if (!e->backend->compiler && !step->exchanges) {
        weft_call call;
        weft_node_call(e->plan->graph, step->node, e->rank, e->context->ranks, &call);
        WEFT_RETURN_IF(weft_reference_run(&call, slots));
    }
    return weft_timeline_mark(&e->timeline);
}

static weft_status run_program(executor *e) {
    WEFT_RETURN_IF(weft_timeline_begin(&e->timeline, e->plan, e->rank));
    memcpy(e->program->addresses, e->program->homes,
           e->plan->graph->values.count * sizeof(weft_address));
    WEFT_RETURN_IF(weft_take_inputs(e->run, e->rank));
    WEFT_RETURN_IF(clear_faults(e));
    WEFT_RETURN_IF(weft_timeline_mark(&e->timeline));
    for (size_t i = 0; i < e->program->step_count; i++) {
        WEFT_EXPECT(!*e->context->cancelled, WEFT_E_CANCELLED, "cancelled");
        weft_status status = run_step(e, i);
        if (status)
            return weft_node_wrap(status, e->plan->graph, e->program->steps[i].node);
    }
    WEFT_RETURN_IF(await_peers(e));
    WEFT_RETURN_IF(weft_give_outputs(e->run, e->rank));
    WEFT_RETURN_IF(fetch_faults(e));
    return weft_timeline_mark(&e->timeline);
}

weft_status weft_execute(void *run, int member) {
    weft_plan *plan = ((weft_run *)run)->plan;
    weft_context *context = plan->context;
    int rank = context->first_local + member;
    executor e = {.run = run,
                  .plan = plan,
                  .context = context,
                  .backend = context->backend,
                  .rank = rank,
                  .queue = context->rank[rank].queue,
                  .program = &plan->programs[rank]};
    weft_status status = run_program(&e);
    if (status && plan->communicates)
        context->collectives->abort(context->group);
    /* Even after a failure: queued work must not outlive the caller's tensors. */
    weft_status finished = e.backend->finish(e.queue);
    bool queue_finished = !finished;
    status = weft_status_first(status, finished);
    status = weft_status_first(status, weft_timeline_end(&e.timeline, queue_finished));
    if (status)
        return context->ranks > 1 ? weft_status_wrap(status, "rank %d", rank) : status;
    return report_faults(&e);
}
