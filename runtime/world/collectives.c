/* Collectives between the host memories of processes. */
#include "runtime/context.h"
#include "runtime/host.h"
#include "runtime/world/trade.h"

#include <string.h>

typedef struct process_group {
    weft_world *world;
    weft_trade trade; /* Kept for its lists' memory. */
    atomic_bool aborted;
} process_group;

static weft_status open_group(weft_context *context, weft_group **out) {
    process_group *group = calloc(1, sizeof *group);
    if (!group)
        return weft_out_of_memory();
    group->world = context->world;
    group->trade.aborted = &group->aborted;
    *out = (weft_group *)group;
    return WEFT_OK;
}

static void close_group(weft_group *handle) {
    weft_trade_release(&((process_group *)handle)->trade);
    free(handle);
}

static void abort_group(weft_group *handle) {
    ((process_group *)handle)->aborted = true;
}

static weft_status carry_out(const weft_meeting *meeting) {
    process_group *group = (process_group *)meeting->group;
    group->trade.in_background = meeting->background;
    return weft_world_trade(group->world, &group->trade);
}

static weft_status list_messages(const weft_messages *messages, const weft_address *slots,
                                 weft_parcels *parcels) {
    for (size_t i = 0; i < messages->count; i++) {
        const weft_message *message = &messages->items[i];
        char *data = (char *)weft_host_pointer(slots[message->slot]) + message->offset;
        WEFT_RETURN_IF(WEFT_PUSH(parcels, (weft_parcel){message->peer, data, message->bytes}));
    }
    return WEFT_OK;
}

static weft_status exchange(const weft_meeting *meeting, const weft_transfer *transfer,
                            const weft_address *slots) {
    weft_trade *trade = &((process_group *)meeting->group)->trade;
    WEFT_RETURN_IF(list_messages(&transfer->sends, slots, &trade->sends));
    WEFT_RETURN_IF(list_messages(&transfer->receives, slots, &trade->receives));
    return carry_out(meeting);
}

static weft_status all_gather(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes) {
    process_group *group = (process_group *)meeting->group;
    char *whole = weft_host_pointer(to), *share = weft_host_pointer(from);
    for (int peer = 0; peer < group->world->size; peer++) {
        if (peer == meeting->rank)
            continue;
        WEFT_RETURN_IF(WEFT_PUSH(&group->trade.sends, (weft_parcel){peer, share, bytes}));
        WEFT_RETURN_IF(
            WEFT_PUSH(&group->trade.receives, (weft_parcel){peer, whole + peer * bytes, bytes}));
    }
    WEFT_RETURN_IF(carry_out(meeting));
    memmove(whole + meeting->rank * bytes, share, (size_t)bytes);
    return WEFT_OK;
}

const weft_collectives weft_process_collectives = {
    .open = open_group,
    .close = close_group,
    .all_gather = all_gather,
    .exchange = exchange,
    .abort = abort_group,
};
