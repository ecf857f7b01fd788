#include "runtime/tensors.h"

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

/* Copies this rank's share between a caller's tensor and the plan's memory. */
static weft_status copy_share(const weft_plan *plan, int rank, const DLTensor *tensor,
                              weft_value value, bool inwards) {
    const weft_context *context = plan->context;
    weft_address ours = plan->programs[rank].addresses[plan->owners[value]];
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
            WEFT_RETURN_IF(context->backend->copy(context->rank[rank].queue, direction,
                                                  inwards ? ours : theirs, inwards ? theirs : ours,
                                                  &block));
    }
    return WEFT_OK;
}

weft_status weft_take_inputs(const weft_run *run, int rank) {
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
            WEFT_RETURN_IF(copy_share(plan, rank, tensor, value, true));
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
weft_status weft_give_outputs(const weft_run *run, int rank) {
    const weft_graph *graph = run->plan->graph;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_value value = graph->outputs.items[i].value;
        if (run->outputs[i] && (rank == run->plan->context->first_local ||
                                weft_type_of(graph, value)->placement.spread == WEFT_SPLIT))
            WEFT_RETURN_IF(copy_share(run->plan, rank, run->outputs[i], value, false));
    }
    return WEFT_OK;
}
