#include "runtime/world/trade.h"

#include <string.h>

/* One sweep over the parcels. */
typedef struct sweep {
    bool moved;
    int awaited; /* A peer with whom something is left to do, or -1. */
} sweep;

static void advance(weft_parcel *parcel, int64_t bytes, sweep *s) {
    parcel->data += bytes;
    parcel->bytes -= bytes;
    s->moved = true;
}

/* Whether an unfinished parcel of the same peer comes first. */
static bool is_held_up(const weft_parcel *parcels, size_t index) {
    for (size_t i = index; i-- > 0;)
        if (parcels[i].peer == parcels[index].peer && parcels[i].bytes)
            return true;
    return false;
}

/* Data moves only while both ends call the wire, so a send is not over until the wire says so. */
static weft_status send_some(weft_world *world, weft_parcel *parcel, sweep *s) {
    int unsent = 0;
    WEFT_RETURN_IF(world->calls->count_unsent(world->wire, parcel->peer, &unsent));
    while (parcel->bytes && unsent < WEFT_WIRE_WINDOW) {
        int64_t bytes = weft_min(parcel->bytes, WEFT_CHUNK_BYTES);
        WEFT_RETURN_IF(weft_world_send(world, parcel->peer, (weft_letter){.kind = WEFT_LETTER_DATA},
                                       parcel->data, (size_t)bytes));
        advance(parcel, bytes, s);
        unsent++;
    }
    s->awaited = unsent ? parcel->peer : s->awaited;
    return WEFT_OK;
}

static weft_status receive_some(weft_world *world, weft_parcel *parcel, sweep *s) {
    const weft_letter *letter = weft_world_peek(world, parcel->peer);
    int64_t bytes = weft_min(parcel->bytes, WEFT_CHUNK_BYTES);
    if (!letter)
        return WEFT_OK;
    WEFT_EXPECT(
        letter->kind == WEFT_LETTER_DATA && weft_letter_size(world, parcel->peer) == (size_t)bytes,
        WEFT_E_INVALID, "the processes are out of step: rank %d sent something else", parcel->peer);
    memcpy(parcel->data, weft_letter_body(letter), (size_t)bytes);
    weft_world_drop(world, parcel->peer);
    advance(parcel, bytes, s);
    return WEFT_OK;
}

static weft_status sweep_once(weft_world *world, weft_trade *trade, sweep *s) {
    for (size_t i = 0; i < trade->sends.count; i++)
        if (!is_held_up(trade->sends.items, i))
            WEFT_RETURN_IF(send_some(world, &trade->sends.items[i], s));
    WEFT_RETURN_IF(weft_world_poll(world));
    for (size_t i = 0; i < trade->receives.count; i++) {
        weft_parcel *parcel = &trade->receives.items[i];
        if (!parcel->bytes || is_held_up(trade->receives.items, i))
            continue;
        WEFT_RETURN_IF(receive_some(world, parcel, s));
        s->awaited = parcel->bytes ? parcel->peer : s->awaited;
    }
    return WEFT_OK;
}

weft_status weft_world_trade(weft_world *world, weft_trade *trade) {
    weft_status status = WEFT_OK;
    weft_patience patience = weft_world_patience(world);
    patience.spin_ns = trade->in_background ? 0 : patience.spin_ns;
    for (;;) {
        sweep s = {.awaited = -1};
        WEFT_TRY(sweep_once(world, trade, &s));
        if (s.awaited < 0)
            break;
        if (s.moved)
            patience.since_ns = 0;
        else
            WEFT_TRY(weft_world_pause(world, s.awaited, &patience));
        WEFT_REQUIRE(!trade->aborted || !*trade->aborted, WEFT_E_CANCELLED,
                     "cancelled while waiting for rank %d", s.awaited);
    }
done:
    trade->sends.count = trade->receives.count = 0;
    return status;
}

void weft_trade_release(weft_trade *trade) {
    free(trade->sends.items);
    free(trade->receives.items);
}

weft_status weft_world_spread(weft_world *world, int owner, void *data, int64_t bytes) {
    weft_status status = WEFT_OK;
    weft_trade trade = {0};
    for (int peer = 0; owner == world->rank && peer < world->size; peer++)
        if (peer != owner)
            WEFT_TRY(WEFT_PUSH(&trade.sends, (weft_parcel){peer, data, bytes}));
    if (owner != world->rank)
        WEFT_TRY(WEFT_PUSH(&trade.receives, (weft_parcel){owner, data, bytes}));
    WEFT_TRY(weft_world_trade(world, &trade));
done:
    weft_trade_release(&trade);
    return status;
}
