/* The collectives that a rank has put on its streams and that have not ended, the oldest first. A
 * zeroed one is empty. The device's context must be current for these calls. */
#ifndef WEFT_RUNTIME_CUDA_PENDING_H
#define WEFT_RUNTIME_CUDA_PENDING_H

#include "runtime/cuda/driver.h"

/* The host stays this few ahead. Once the driver's own queue is full, a launch blocks, and behind a
 * lost peer it would do so for ever. */
enum { WEFT_MOST_PENDING = 16 };

typedef struct weft_pending_collective {
    const char *collective, *node;
    int64_t number; /* Among the rank's calls, from 1. */
    CUevent reached, ended;
} weft_pending_collective;

typedef struct weft_pending {
    weft_pending_collective ring[WEFT_MOST_PENDING];
    int oldest, count;
} weft_pending;

/* A graph's collectives, in order. All are pending when it is launched. */
typedef WEFT_ARRAY(weft_pending_collective) weft_captured_collectives;

/* Around a collective. There is room for one more. One that is being captured joins its graph's. */
weft_status weft_pending_begin(weft_pending *pending, const weft_meeting *meeting, int64_t number);
weft_status weft_pending_end(weft_pending *pending, const weft_meeting *meeting);

/* Forgets those that have ended. `*stuck` is the one that the device is in, or null while it has
 * work of its own. */
weft_status weft_pending_update(weft_pending *pending, const weft_pending_collective **stuck);

/* The same for a graph that is running. `*passed` counts those that have ended. */
weft_status weft_pending_follow(const weft_captured_collectives *replayed, size_t *passed,
                                const weft_pending_collective **stuck);

void weft_pending_release(const weft_pending_collective *entries, size_t count);

#endif
