/* The inside of a world: how its processes keep in step.
 *
 * They number the calls that they make together, and every message carries that number. A process
 * that fails tells the others to stop the call, and what is left of it is dropped wherever it turns
 * up. So a failure needs no agreement, and the next call starts clean. */
#ifndef WEFT_RUNTIME_WORLD_WORLD_H
#define WEFT_RUNTIME_WORLD_WORLD_H

#include "runtime/patience.h"
#include "runtime/wire.h"

#include <pthread.h>
#include <stdatomic.h>
#include <weft/world.h>

/* Longer data goes in several messages, which bounds the memory under way. */
enum { WEFT_CHUNK_BYTES = 1 << 18 };

/* What a process that is waiting takes to answer, at most. mpirun kills a process one second after
 * asking it to end, and rank 0 may wait this long three times before it writes the trace. */
#define WEFT_GRACE_SECONDS 0.25

typedef enum weft_letter_kind {
    WEFT_LETTER_MEETING,
    WEFT_LETTER_DATA,
    WEFT_LETTER_STOP,
    WEFT_LETTER_REPORT, /* These belong to no call. An empty part ends a report. */
    WEFT_LETTER_GOODBYE,
} weft_letter_kind;

/* The start of every message. */
typedef struct weft_letter {
    uint64_t call;
    int32_t kind;
    int32_t code, origin; /* Of a stop or a goodbye, whose body is the error's message. */
    char topic[44];       /* Of a meeting. */
} weft_letter;

/* A failure, and the rank on which it began. */
typedef struct weft_cause {
    weft_status error;
    int origin;
} weft_cause;

typedef struct weft_peer {
    weft_bytes next;       /* Its oldest meeting or data letter, or one of a later call. */
    uint64_t stopped_call; /* The last that it has stopped. */
    uint64_t missed_call;  /* The last after which its report was waited for in vain. */
    bool has_left, has_reported;
    weft_cause farewell;
    weft_text report;
} weft_peer;

struct weft_world {
    const weft_wire_calls *calls;
    weft_wire *wire;
    int rank, size;
    bool funneled;
    pthread_t opener;
    double timeout;
    int place; /* Among the processes that see the same GPUs. */
    int cores; /* A fair share of its cores and CPU quotas. It can be 0. */
    weft_peer *peers;
    bool is_leaving; /* Letters of all calls are then dropped. */

    pthread_mutex_t turn; /* Held from the beginning of a call to its end. */
    uint64_t call;
    double call_timeout;
    const atomic_bool *cancelled; /* May be null. */
    weft_cause cause;             /* Why the current or last call failed. */
    bool has_stopped;             /* This process has said so. */
};

/* post.c */

/* The letter gets the current call's number. */
weft_status weft_world_send(weft_world *world, int peer, weft_letter letter, const void *body,
                            size_t size);
/* Sends a stop or a goodbye to all. */
weft_status weft_world_announce(weft_world *world, weft_letter_kind kind, weft_cause cause);
/* Takes in what has come, up to each peer's `next`. */
weft_status weft_world_poll(weft_world *world);
/* The peer's next meeting or data letter of this call, or null. */
const weft_letter *weft_world_peek(const weft_world *world, int peer);
void weft_world_drop(weft_world *world, int peer);

static inline const char *weft_letter_body(const weft_letter *letter) {
    return (const char *)(letter + 1);
}

static inline size_t weft_letter_size(const weft_world *world, int peer) {
    return world->peers[peer].next.size - sizeof(weft_letter);
}

/* call.c. For a null world, beginning and ending do nothing. */

/* Every call that has begun must end, and its last step must be a meeting. */
weft_status weft_world_begin(weft_world *world, double timeout, const atomic_bool *cancelled);
/* Takes and returns the call's outcome. A failure stops the others. */
weft_status weft_world_end(weft_world *world, weft_status status);
/* Takes the world's turn without beginning a call. */
weft_status weft_world_enter(weft_world *world);

weft_patience weft_world_patience(const weft_world *world);
/* How long to wait for a peer outside a call: not long, if the last call suggests that it is lost.
 */
double weft_world_allowance(const weft_world *world, int peer, double timeout);
/* Fails if another process has stopped the call. */
weft_status weft_world_check(weft_world *world);
/* Pauses in a wait for `rank`, or fails if that wait is in vain. */
weft_status weft_world_pause(weft_world *world, int rank, weft_patience *patience);

/* Waits until all processes have come to the same topic, such as "comparing plans". Each gives
 * `size` bytes. Unless it is null, `all` gets them by rank. */
weft_status weft_world_meet(weft_world *world, const char *topic, const void *own, size_t size,
                            void *all);
/* Fails unless all have the same text, and quotes the first line that differs. */
weft_status weft_world_compare(weft_world *world, const char *topic, const weft_text *own);

/* place.c */

/* Fills in `place` and `cores`. */
weft_status weft_world_find_place(weft_world *world);
/* What to add to this process's clock to get rank 0's. */
weft_status weft_world_find_clock_offset(weft_world *world, int64_t *offset_ns);

/* report.c */

/* Rank 0 appends the others' texts to its own, and leaves out those that do not come. It works
 * outside any call, and after a failure. */
weft_status weft_world_collect(weft_world *world, weft_text *text, double timeout,
                               const atomic_bool *cancelled);

#endif
