#include "runtime/execute.h"

#include "runtime/reference.h"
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

static weft_address address_of(const DLTensor *tensor) {
    return (weft_address)(uintptr_t)tensor->data + tensor->byte_offset;
}

/* Whether this rank's kernels can work directly on a caller's tensor for `value`. */
static bool serves_in_place(const executor *e, const DLTensor *tensor, weft_value value) {
    const weft_type *type = weft_type_of(e->plan->graph, value);
    bool here = weft_on_host(e->context) ||
                (!weft_tensor_on_host(tensor) &&
                 tensor->device.device_id == e->context->options.first_ordinal + e->rank);
    weft_address alignment =
        (weft_address)weft_max(e->backend->alignment, (int64_t)weft_dtype_size(type->dtype));
    return here && type->placement.spread == WEFT_REPLICATED && address_of(tensor) % alignment == 0;
}

/* Copies this rank's share between a caller's tensor and the plan's memory. */
static weft_status copy_share(const executor *e, const DLTensor *tensor, weft_value value,
                              bool inwards) {
    weft_address ours = e->program->addresses[e->plan->owners[value]], theirs = address_of(tensor);
    weft_direction direction = !weft_tensor_on_host(tensor) ? WEFT_ON_DEVICE
                               : inwards                    ? WEFT_TO_DEVICE
                                                            : WEFT_TO_HOST;
    bool same_memory = ours == theirs && (weft_on_host(e->context) || direction == WEFT_ON_DEVICE);
    weft_block blocks[2];
    weft_share_blocks(weft_type_of(e->plan->graph, value), e->rank, e->context->ranks, blocks);
    for (int run = 0; run < 2 && !same_memory; run++) {
        weft_block block = inwards ? blocks[run] : weft_block_reversed(blocks[run]);
        if (block.rows && block.row_bytes)
            WEFT_RETURN_IF(e->backend->copy(e->queue, direction, inwards ? ours : theirs,
                                            inwards ? theirs : ours, &block));
    }
    return WEFT_OK;
}

static weft_status take_inputs(const executor *e) {
    const weft_graph *graph = e->plan->graph;
    weft_program *program = e->program;
    memcpy(program->addresses, program->homes, graph->values.count * sizeof(weft_address));
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value value = graph->sources.items[i];
        const DLTensor *tensor = e->run->inputs[i];
        if (e->run->states[i])
            program->addresses[value] = e->run->states[i][e->rank].address;
        else if (tensor && serves_in_place(e, tensor, value))
            program->addresses[value] = address_of(tensor);
        if (tensor)
            WEFT_RETURN_IF(copy_share(e, tensor, value, true));
    }
    for (size_t i = 0; i < graph->outputs.count && e->rank == 0; i++) {
        weft_value value = graph->outputs.items[i].value, owner = e->plan->owners[value];
        const DLTensor *tensor = e->run->outputs[i];
        if (tensor && weft_info(graph, owner)->origin == WEFT_FROM_NODE &&
            serves_in_place(e, tensor, value))
            program->addresses[owner] = address_of(tensor);
    }
    size_t fault_bytes = program->fault_count * sizeof(weft_fault);
    if (program->faults_dirty && fault_bytes) {
        memset(program->faults, 0, fault_bytes);
        WEFT_RETURN_IF(e->backend->write(e->context->rank[e->rank].device, program->fixed,
                                         program->faults, (int64_t)fault_bytes));
    }
    program->faults_dirty = true;
    return WEFT_OK;
}

/* Every rank hands over its share of a split output; rank 0 hands over the replicated ones. */
static weft_status give_outputs(const executor *e) {
    const weft_graph *graph = e->plan->graph;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_value value = graph->outputs.items[i].value;
        if (e->run->outputs[i] &&
            (e->rank == 0 || weft_type_of(graph, value)->placement.spread == WEFT_SPLIT))
            WEFT_RETURN_IF(copy_share(e, e->run->outputs[i], value, false));
    }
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

static weft_status communicate(const executor *e, const weft_step *step,
                               const weft_address *slots) {
    const weft_collectives *collectives = e->backend->collectives;
    weft_address to = slots[step->staged ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT],
                 from = slots[WEFT_SLOT_IN];
    if (step->node->op->collective == WEFT_ALL_GATHER)
        return collectives->all_gather(e->context->group, e->rank, e->queue, to, from,
                                       step->collective_bytes);
    return collectives->all_reduce(
        e->context->group, e->rank, e->queue, to, from,
        step->collective_bytes / (int64_t)sizeof(float),
        weft_type_of(e->plan->graph, step->node->in[0])->placement.spread);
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
    const weft_collectives *collectives = e->backend->collectives;
    if (!e->plan->communicates || !collectives->finish)
        return WEFT_OK;
    return collectives->finish(e->context->group, e->rank, e->queue);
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
    if (step->node->op->collective)
        WEFT_RETURN_IF(communicate(e, step, slots));
    for (size_t i = 0; i < step->launch_count; i++)
        WEFT_RETURN_IF(launch(e, &step->launches[i], slots));
    if (!e->backend->compiler) {
        weft_call call;
        weft_node_call(e->plan->graph, step->node, e->rank, e->context->ranks, &call);
        WEFT_RETURN_IF(weft_reference_run(&call, slots));
    }
    return weft_timeline_mark(&e->timeline);
}

static weft_status run_program(executor *e) {
    WEFT_RETURN_IF(weft_timeline_begin(&e->timeline, e->plan, e->rank));
    WEFT_RETURN_IF(take_inputs(e));
    WEFT_RETURN_IF(weft_timeline_mark(&e->timeline));
    for (size_t i = 0; i < e->program->step_count; i++) {
        WEFT_EXPECT(!*e->context->cancelled, WEFT_E_CANCELLED, "cancelled");
        weft_status status = run_step(e, i);
        if (status)
            return weft_node_wrap(status, e->plan->graph, e->program->steps[i].node);
    }
    WEFT_RETURN_IF(await_peers(e));
    WEFT_RETURN_IF(give_outputs(e));
    return weft_timeline_mark(&e->timeline);
}

weft_status weft_execute(void *run, int rank) {
    weft_plan *plan = ((weft_run *)run)->plan;
    weft_context *context = plan->context;
    executor e = {.run = run,
                  .plan = plan,
                  .context = context,
                  .backend = context->backend,
                  .rank = rank,
                  .queue = context->rank[rank].queue,
                  .program = &plan->programs[rank]};
    weft_status status = run_program(&e);
    if (status && plan->communicates)
        e.backend->collectives->abort(context->group);
    /* Even after a failure: queued work must not outlive the caller's tensors. */
    weft_status finished = e.backend->finish(e.queue);
    bool queue_finished = !finished;
    status = weft_status_first(status, finished);
    status = weft_status_first(status, weft_timeline_end(&e.timeline, queue_finished));
    if (status)
        return context->ranks > 1 ? weft_status_wrap(status, "rank %d", rank) : status;
    return report_faults(&e);
}
