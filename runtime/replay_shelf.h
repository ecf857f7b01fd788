/* The captures that one phase of a plan keeps, by key, and when a new one is worth its cost. */
#ifndef WEFT_RUNTIME_REPLAY_SHELF_H
#define WEFT_RUNTIME_REPLAY_SHELF_H

#include "runtime/context.h"

enum {
    WEFT_SHELF_SLOTS = 4,
    WEFT_REPLAYS_TO_PAY = 8, /* A capture that is dropped sooner counts as wasted. */
};

/* All that a graph freezes and that can differ between the runs of a plan. */
typedef WEFT_ARRAY(uint64_t) weft_replay_key;

typedef struct weft_replay_slot {
    weft_replay_key key;
    int64_t last_run, runs;  /* With this key, since it came or lost its captures. */
    bool is_successor;       /* It came right after a capture that had paid for itself. */
    weft_capture **captures; /* Per rank of this process, or null. */
    uint64_t serial;         /* Equal in the processes that captured together. 0 for none. */
    int64_t replays;
} weft_replay_slot;

/* A zeroed one is empty. */
typedef struct weft_replay_shelf {
    weft_replay_slot slots[WEFT_SHELF_SLOTS];
    int64_t runs;
    int wasted; /* Captures since the last that paid. Each doubles the wait for the next. */
} weft_replay_shelf;

/* Notes a run, and gives its key's slot. A new key takes the slot that has been idle the longest,
 * and leaves the old key's memory in `key`. */
weft_replay_slot *weft_shelf_visit(weft_replay_shelf *shelf, const weft_context *context,
                                   weft_replay_key *key);

/* Whether the slot deserves a capture, or one in place of what it has. */
bool weft_shelf_would_capture(const weft_replay_shelf *shelf, const weft_replay_slot *slot);

void weft_shelf_count_replay(weft_replay_shelf *shelf, weft_replay_slot *slot);
void weft_shelf_drop_captures(weft_replay_shelf *shelf, const weft_context *context,
                              weft_replay_slot *slot);
void weft_shelf_clear(weft_replay_shelf *shelf, const weft_context *context);

#endif
