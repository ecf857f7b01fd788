#include "codegen/transfer.h"

#include "codegen/compiler.h"

weft_box weft_box_of_block(weft_block block) {
    return (weft_box){.to_offset = block.to_offset,
                      .from_offset = block.from_offset,
                      .row_bytes = block.row_bytes,
                      .counts = {1, 1, block.rows},
                      .to_strides = {0, 0, block.to_pitch},
                      .from_strides = {0, 0, block.from_pitch}};
}

/* Makes one side of a box contiguous, and says whether it already was. */
static bool make_dense(const weft_box *box, int64_t *strides) {
    bool was_dense = true;
    int64_t bytes = box->row_bytes;
    for (int level = WEFT_BOX_LEVELS - 1; level >= 0; level--) {
        was_dense &= box->counts[level] == 1 || strides[level] == bytes;
        strides[level] = bytes;
        bytes *= box->counts[level];
    }
    return was_dense;
}

static weft_message stage(weft_transfer *transfer, weft_message message) {
    message.slot = WEFT_SLOT_SCRATCH;
    message.offset = transfer->scratch_bytes;
    transfer->scratch_bytes += weft_round_up(message.bytes, WEFT_TENSOR_ALIGNMENT);
    return message;
}

/* Each box is a message of its own, so each end decides alone whether it needs staging. */
static weft_status send_box(weft_transfer *transfer, int rank, int peer, weft_box box) {
    weft_message message = {peer, WEFT_SLOT_IN, box.from_offset,
                            weft_box_rows(&box) * box.row_bytes};
    weft_box probe = box;
    if (!make_dense(&probe, probe.from_strides)) {
        message = stage(transfer, message);
        box.to_offset = message.offset;
        make_dense(&box, box.to_strides);
        WEFT_RETURN_IF(WEFT_PUSH(&transfer->packs, (weft_move){WEFT_SLOT_SCRATCH, WEFT_SLOT_IN,
                                                               rank, WEFT_COMBINE_COPY, box}));
    }
    return WEFT_PUSH(&transfer->sends, message);
}

static weft_status receive_box(weft_transfer *transfer, weft_move move, bool may_land_in_place) {
    weft_box probe = move.box;
    weft_message message = {move.sender, WEFT_SLOT_OUT, probe.to_offset,
                            weft_box_rows(&probe) * probe.row_bytes};
    if (!may_land_in_place || !make_dense(&probe, probe.to_strides)) {
        message = stage(transfer, message);
        move.from_slot = WEFT_SLOT_SCRATCH;
        move.box.from_offset = message.offset;
        make_dense(&move.box, move.box.from_strides);
        WEFT_RETURN_IF(WEFT_PUSH(&transfer->unpacks, move));
    }
    return WEFT_PUSH(&transfer->receives, message);
}

static weft_status plan_sends(const weft_call *call, bool shared_memory, weft_transfer *transfer) {
    for (int peer = 0; peer < call->ranks; peer++) {
        weft_route route;
        weft_exchange_route(call, call->rank, peer, &route);
        if (peer == call->rank || route.bytes == 0)
            continue;
        WEFT_RETURN_IF(WEFT_PUSH(&transfer->readers, peer));
        for (int i = 0; i < route.count && !shared_memory; i++)
            WEFT_RETURN_IF(send_box(transfer, call->rank, peer, route.boxes[i]));
    }
    return WEFT_OK;
}

static weft_status clear_output(const weft_call *call, weft_transfer *transfer) {
    bool sums = weft_exchange_spread(call) == WEFT_PARTIAL_SUM;
    weft_block whole = weft_flat_block(weft_type_bytes(&call->out[0]));
    return WEFT_PUSH(&transfer->unpacks, (weft_move){WEFT_SLOT_OUT, WEFT_SLOT_OUT, call->rank,
                                                     sums ? WEFT_COMBINE_ZERO : WEFT_COMBINE_LOWEST,
                                                     weft_box_of_block(whole)});
}

static weft_status plan_receives(const weft_call *call, bool shared_memory,
                                 weft_transfer *transfer) {
    weft_spread spread = weft_exchange_spread(call);
    weft_combine reduction = spread == WEFT_PARTIAL_SUM   ? WEFT_COMBINE_SUM
                             : spread == WEFT_PARTIAL_MAX ? WEFT_COMBINE_MAX
                                                          : WEFT_COMBINE_COPY;
    int64_t bytes = weft_type_bytes(&call->out[0]);
    bool undefined = reduction != WEFT_COMBINE_COPY && bytes > 0;
    for (int peer = 0; peer < call->ranks; peer++) {
        weft_route route;
        weft_exchange_route(call, peer, call->rank, &route);
        if (route.bytes == 0)
            continue;
        /* A first part that covers the output saves clearing it. */
        weft_combine combine = undefined && route.bytes == bytes ? WEFT_COMBINE_COPY : reduction;
        if (undefined && route.bytes < bytes)
            WEFT_RETURN_IF(clear_output(call, transfer));
        undefined = false;
        for (int i = 0; i < route.count; i++) {
            weft_move move = {WEFT_SLOT_OUT, WEFT_SLOT_IN, peer, combine, route.boxes[i]};
            WEFT_RETURN_IF(shared_memory || peer == call->rank
                               ? WEFT_PUSH(&transfer->unpacks, move)
                               : receive_box(transfer, move, combine == WEFT_COMBINE_COPY));
        }
    }
    return undefined ? clear_output(call, transfer) : WEFT_OK;
}

weft_status weft_transfer_plan(const weft_call *call, bool shared_memory, weft_transfer *out) {
    if (weft_elements(call->global_out[0]) == 0)
        return WEFT_OK;
    WEFT_RETURN_IF(plan_sends(call, shared_memory, out));
    return plan_receives(call, shared_memory, out);
}

void weft_transfer_release(weft_transfer *transfer) {
    free(transfer->packs.items);
    free(transfer->unpacks.items);
    free(transfer->sends.items);
    free(transfer->receives.items);
    free(transfer->readers.items);
    *transfer = (weft_transfer){0};
}
