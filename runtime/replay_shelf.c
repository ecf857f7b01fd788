#include "runtime/replay_shelf.h"

#include <string.h>

enum { MOST_DOUBLINGS = 20 };

static bool has_paid(const weft_replay_slot *slot) {
    return slot->replays >= WEFT_REPLAYS_TO_PAY;
}

static bool has_key(const weft_replay_slot *slot, const weft_replay_key *key) {
    return slot->key.count == key->count &&
           memcmp(slot->key.items, key->items, key->count * sizeof *key->items) == 0;
}

static weft_replay_slot *make_slot(weft_replay_shelf *shelf, const weft_context *context,
                                   weft_replay_key *key) {
    weft_replay_slot *idlest = shelf->slots;
    bool is_successor = false;
    for (weft_replay_slot *slot = shelf->slots; slot < shelf->slots + WEFT_SHELF_SLOTS; slot++) {
        idlest = slot->last_run < idlest->last_run ? slot : idlest;
        is_successor |= slot->last_run == shelf->runs && has_paid(slot);
    }
    weft_shelf_drop_captures(shelf, context, idlest);
    weft_replay_key old = idlest->key;
    *idlest = (weft_replay_slot){*key, .is_successor = is_successor};
    *key = old;
    return idlest;
}

weft_replay_slot *weft_shelf_visit(weft_replay_shelf *shelf, const weft_context *context,
                                   weft_replay_key *key) {
    weft_replay_slot *found = NULL;
    for (int i = 0; i < WEFT_SHELF_SLOTS && !found; i++)
        found = has_key(&shelf->slots[i], key) ? &shelf->slots[i] : NULL;
    found = found ? found : make_slot(shelf, context, key);
    found->last_run = ++shelf->runs;
    found->runs++;
    return found;
}

/* A steady plan whose memory has just moved, as when a cache grows, is captured at once. */
bool weft_shelf_would_capture(const weft_replay_shelf *shelf, const weft_replay_slot *slot) {
    if (slot->captures)
        return has_paid(slot);
    return (slot->is_successor && !shelf->wasted) || slot->runs >= 2 << shelf->wasted;
}

void weft_shelf_count_replay(weft_replay_shelf *shelf, weft_replay_slot *slot) {
    if (++slot->replays == WEFT_REPLAYS_TO_PAY)
        shelf->wasted = 0;
}

void weft_shelf_drop_captures(weft_replay_shelf *shelf, const weft_context *context,
                              weft_replay_slot *slot) {
    if (!slot->captures)
        return;
    shelf->wasted += !has_paid(slot) && shelf->wasted < MOST_DOUBLINGS;
    for (int member = 0; member < context->local_ranks; member++)
        context->backend->capturer->discard(slot->captures[member]);
    free(slot->captures);
    *slot = (weft_replay_slot){slot->key, slot->last_run};
}

void weft_shelf_clear(weft_replay_shelf *shelf, const weft_context *context) {
    for (int i = 0; i < WEFT_SHELF_SLOTS; i++) {
        weft_shelf_drop_captures(shelf, context, &shelf->slots[i]);
        free(shelf->slots[i].key.items);
    }
    *shelf = (weft_replay_shelf){0};
}
