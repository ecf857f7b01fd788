#include "runtime/tensors.h"

#include "runtime/saved.h"

/* Whether this rank's kernels can work directly on a caller's tensor for `value`. */
static bool serves_in_place(const weft_run *run, int rank, const DLTensor *tensor,
                            weft_value value) {
    const weft_plan *plan = run->plan;
    if (run->saved && plan->is_saved[plan->owners[value]]) /* It has to outlive the caller's. */
        return false;
    const weft_context *context = plan->context;
    const weft_type *type = weft_type_of(plan->graph, value);
    bool here =
        weft_on_host(context) ||
        (!weft_tensor_on_host(tensor) &&
         tensor->device.device_id == context->options.first_ordinal + rank - context->first_local);
    weft_address alignment =
        (weft_address)weft_max(context->backend->alignment, (int64_t)weft_dtype_size(type->dtype));
    return here && type->placement.spread == WEFT_REPLICATED &&
           weft_tensor_address(tensor) % alignment == 0;
}

/* Lists the copies of this rank's share between a caller's tensor and the plan's memory. */
static weft_status list_share(const weft_plan *plan, int rank, const DLTensor *tensor,
                              weft_value value, bool inwards, weft_copies *copies) {
    const weft_context *context = plan->context;
    weft_address ours = plan->programs[rank].addresses[plan->owners[value]];
    bool is_at_home = ours == plan->programs[rank].homes[plan->owners[value]];
    weft_address theirs = weft_tensor_address(tensor);
    weft_direction direction = !weft_tensor_on_host(tensor) ? WEFT_ON_DEVICE
                               : inwards                    ? WEFT_TO_DEVICE
                                                            : WEFT_TO_HOST;
    bool same_memory = ours == theirs && (weft_on_host(context) || direction == WEFT_ON_DEVICE);
    weft_block blocks[2];
    weft_share_blocks(weft_type_of(plan->graph, value), rank, context->ranks, blocks);
    for (int run = 0; run < 2 && !same_memory; run++) {
        weft_block block = inwards ? blocks[run] : weft_block_reversed(blocks[run]);
        if (block.rows && block.row_bytes)
            WEFT_RETURN_IF(
                WEFT_PUSH(copies, (weft_copy){direction, inwards ? ours : theirs,
                                              inwards ? theirs : ours, block, is_at_home}));
    }
    return WEFT_OK;
}

static weft_status take_inputs(const weft_run *run, int rank, weft_copies *copies) {
    const weft_plan *plan = run->plan;
    const weft_graph *graph = plan->graph;
    weft_address *addresses = plan->programs[rank].addresses;
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value value = graph->sources.items[i];
        const DLTensor *tensor = run->inputs[i];
        if (run->states[i])
            addresses[value] = run->states[i][rank].address;
        else if (tensor && serves_in_place(run, rank, tensor, value))
            addresses[value] = weft_tensor_address(tensor);
        /* Only checks give terms, to a new state, so the other ranks' are zeros. */
        if (tensor && !(rank > 0 && weft_is_partial(weft_type_of(graph, value)->placement)))
            WEFT_RETURN_IF(list_share(plan, rank, tensor, value, true, copies));
    }
    for (size_t i = 0; i < graph->outputs.count && rank == plan->context->first_local; i++) {
        weft_value value = graph->outputs.items[i].value, owner = plan->owners[value];
        const DLTensor *tensor = run->outputs[i];
        if (tensor && weft_info(graph, owner)->origin == WEFT_FROM_NODE &&
            serves_in_place(run, rank, tensor, value))
            addresses[owner] = weft_tensor_address(tensor);
    }
    return WEFT_OK;
}

/* Every rank hands over its share of a split output; the first of a process hands over the
 * replicated ones. */
static weft_status give_outputs(const weft_run *run, int rank, weft_copies *copies) {
    const weft_graph *graph = run->plan->graph;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_value value = graph->outputs.items[i].value;
        if (run->outputs[i] && (rank == run->plan->context->first_local ||
                                weft_type_of(graph, value)->placement.spread == WEFT_SPLIT))
            WEFT_RETURN_IF(list_share(run->plan, rank, run->outputs[i], value, false, copies));
    }
    return WEFT_OK;
}

static weft_status fetch_faults(const weft_program *program, weft_copies *copies) {
    weft_block faults = weft_flat_block((int64_t)(program->fault_count * sizeof(weft_fault)));
    if (!faults.row_bytes)
        return WEFT_OK;
    return WEFT_PUSH(copies, (weft_copy){WEFT_TO_HOST, (uintptr_t)program->faults, program->fixed,
                                         faults, .is_at_home = true});
}

weft_status weft_handover_plan(const weft_run *run, int rank, weft_handover *out) {
    const weft_program *program = &run->plan->programs[rank];
    memcpy(program->addresses, program->homes,
           run->plan->graph->values.count * sizeof(weft_address));
    if (run->saved)
        weft_saved_locate(run->saved, rank, program->addresses);
    WEFT_RETURN_IF(take_inputs(run, rank, &out->inputs));
    WEFT_RETURN_IF(give_outputs(run, rank, &out->outputs));
    return fetch_faults(program, &out->outputs);
}

void weft_handover_release(weft_handover *handover) {
    free(handover->inputs.items);
    free(handover->outputs.items);
}

weft_status weft_queue_copies(const weft_backend *backend, weft_queue *queue,
                              const weft_copies *copies) {
    for (size_t i = 0; i < copies->count; i++) {
        const weft_copy *copy = &copies->items[i];
        if (!copy->is_staged)
            WEFT_RETURN_IF(
                backend->copy(queue, copy->direction, copy->to, copy->from, &copy->block));
    }
    return WEFT_OK;
}
