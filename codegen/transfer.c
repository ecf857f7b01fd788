#include "codegen/transfer.h"

#include "codegen/compiler.h"

/* Up to this size, a second round would take longer than sending everything to every rank. */
enum { SHORT_REDUCTION_BYTES = 1024, SLICE_ALIGNMENT = 16 };

typedef struct planner {
    const weft_call *call;
    int round;
    bool shared_memory;
    weft_transfer *transfer;
} planner;

weft_box weft_box_of_block(weft_block block) {
    return (weft_box){.to_offset = block.to_offset,
                      .from_offset = block.from_offset,
                      .row_bytes = block.row_bytes,
                      .counts = {1, 1, block.rows},
                      .to_strides = {0, 0, block.to_pitch},
                      .from_strides = {0, 0, block.from_pitch}};
}

int weft_transfer_rounds(const weft_call *call) {
    bool reduces = call->node->op->collective == WEFT_ALL_REDUCE;
    return reduces && weft_type_bytes(&call->out[0]) > SHORT_REDUCTION_BYTES ? 2 : 1;
}

static weft_block slice_of(const weft_call *call, int rank) {
    int64_t total = weft_type_bytes(&call->out[0]);
    int64_t size = weft_round_up(weft_ceil_div(total, call->ranks), SLICE_ALIGNMENT);
    int64_t begin = weft_min(rank * size, total);
    weft_block slice = weft_flat_block(weft_min(size, total - begin));
    slice.to_offset = slice.from_offset = begin;
    return slice;
}

static void find_route(const planner *p, int sender, int receiver, weft_route *route) {
    if (weft_transfer_rounds(p->call) == 1) {
        weft_exchange_route(p->call, sender, receiver, route);
        return;
    }
    weft_block slice = slice_of(p->call, p->round ? sender : receiver);
    *route = (weft_route){0};
    if (slice.row_bytes && !(p->round && sender == receiver))
        *route = (weft_route){slice.row_bytes, 1, {weft_box_of_block(slice)}};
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
    weft_message message = {peer, transfer->from_slot, box.from_offset,
                            weft_box_rows(&box) * box.row_bytes};
    weft_box probe = box;
    if (!make_dense(&probe, probe.from_strides)) {
        message = stage(transfer, message);
        box.to_offset = message.offset;
        make_dense(&box, box.to_strides);
        WEFT_RETURN_IF(
            WEFT_PUSH(&transfer->packs, (weft_move){WEFT_SLOT_SCRATCH, transfer->from_slot, rank,
                                                    WEFT_COMBINE_COPY, box}));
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

static weft_status plan_sends(const planner *p) {
    const weft_call *call = p->call;
    weft_transfer *transfer = p->transfer;
    weft_peers peers = weft_exchange_peers(call, call->rank, true);
    for (int peer = peers.begin; peer < peers.end; peer++) {
        weft_route route;
        find_route(p, call->rank, peer, &route);
        if (peer == call->rank || route.bytes == 0)
            continue;
        WEFT_RETURN_IF(WEFT_PUSH(&transfer->readers, peer));
        for (int i = 0; i < route.count && !p->shared_memory; i++)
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

static weft_status plan_receives(const planner *p) {
    const weft_call *call = p->call;
    weft_transfer *transfer = p->transfer;
    weft_spread spread = p->round ? WEFT_REPLICATED : weft_exchange_spread(call);
    weft_combine reduction = spread == WEFT_PARTIAL_SUM   ? WEFT_COMBINE_SUM
                             : spread == WEFT_PARTIAL_MAX ? WEFT_COMBINE_MAX
                                                          : WEFT_COMBINE_COPY;
    int64_t bytes = weft_transfer_rounds(call) == 1 ? weft_type_bytes(&call->out[0])
                                                    : slice_of(call, call->rank).row_bytes;
    bool undefined = reduction != WEFT_COMBINE_COPY && bytes > 0;
    weft_peers peers = weft_exchange_peers(call, call->rank, false);
    for (int peer = peers.begin; peer < peers.end; peer++) {
        weft_route route;
        find_route(p, peer, call->rank, &route);
        if (route.bytes == 0)
            continue;
        /* A first part that covers the output saves clearing it. */
        weft_combine combine = undefined && route.bytes == bytes ? WEFT_COMBINE_COPY : reduction;
        if (undefined && route.bytes < bytes)
            WEFT_RETURN_IF(clear_output(call, transfer));
        undefined = false;
        for (int i = 0; i < route.count; i++) {
            weft_move move = {WEFT_SLOT_OUT, transfer->from_slot, peer, combine, route.boxes[i]};
            WEFT_RETURN_IF(p->shared_memory || peer == call->rank
                               ? WEFT_PUSH(&transfer->unpacks, move)
                               : receive_box(transfer, move, combine == WEFT_COMBINE_COPY));
        }
    }
    return undefined ? clear_output(call, transfer) : WEFT_OK;
}

weft_status weft_transfer_plan(const weft_call *call, int round, bool shared_memory,
                               weft_transfer *out) {
    planner p = {call, round, shared_memory, out};
    out->from_slot = round ? WEFT_SLOT_OUT : WEFT_SLOT_IN;
    WEFT_RETURN_IF(plan_sends(&p));
    return plan_receives(&p);
}

void weft_transfer_release(weft_transfer *transfer) {
    free(transfer->packs.items);
    free(transfer->unpacks.items);
    free(transfer->sends.items);
    free(transfer->receives.items);
    free(transfer->readers.items);
    *transfer = (weft_transfer){0};
}
