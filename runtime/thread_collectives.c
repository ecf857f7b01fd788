/* Collectives among threads that share host memory. Each rank offers its input, reads straight from
 * the offers that it needs, and waits until its own readers are done. */
#include "base/clock.h"
#include "base/parallel.h"
#include "runtime/context.h"
#include "runtime/host.h"
#include "runtime/patience.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

/* A decode step has dozens of collectives, and waking a sleeper costs more than most of them. */
enum { SPIN_NS = 200000, CACHE_LINE = 64 };

typedef struct member {
    /* All ranks make the same offers, and none withdraws one that is still to be read. */
    _Alignas(CACHE_LINE) atomic_llong offers, reads;
    weft_address offered;
    int64_t reads_due;
    atomic_int sleepers; /* Those that wait for a change in this member. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
} member;

typedef struct thread_group {
    int ranks;
    bool spins;
    atomic_bool aborted;
    member members[];
} thread_group;

static weft_status open_group(weft_context *context, weft_group **out) {
    int ranks = context->ranks;
    thread_group *group = aligned_alloc(CACHE_LINE, sizeof *group + (size_t)ranks * sizeof(member));
    if (!group)
        return weft_out_of_memory();
    *group = (thread_group){.ranks = ranks, .spins = ranks <= weft_core_count()};
    for (int rank = 0; rank < ranks; rank++)
        group->members[rank] =
            (member){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    *out = (weft_group *)group;
    return WEFT_OK;
}

static void close_group(weft_group *handle) {
    thread_group *group = (thread_group *)handle;
    for (int rank = 0; rank < group->ranks; rank++) {
        pthread_mutex_destroy(&group->members[rank].lock);
        pthread_cond_destroy(&group->members[rank].changed);
    }
    free(group);
}

static void wake_sleepers(member *watched) {
    if (watched->sleepers == 0)
        return;
    pthread_mutex_lock(&watched->lock);
    pthread_mutex_unlock(&watched->lock);
    pthread_cond_broadcast(&watched->changed);
}

static void abort_group(weft_group *handle) {
    thread_group *group = (thread_group *)handle;
    group->aborted = true;
    for (int rank = 0; rank < group->ranks; rank++)
        wake_sleepers(&group->members[rank]);
}

static member *member_of(const weft_meeting *meeting, int rank) {
    return &((thread_group *)meeting->group)->members[rank];
}

/* A wait for readers is for one that has not come to this collective, if there is one. */
static weft_status time_out(const weft_meeting *meeting, const member *watched) {
    const thread_group *group = (const thread_group *)meeting->group;
    const member *self = member_of(meeting, meeting->rank);
    for (int rank = 0; watched == self && rank < group->ranks; rank++)
        watched = group->members[rank].offers < self->offers ? &group->members[rank] : self;
    if (watched == self)
        return WEFT_FAIL(WEFT_E_TIMEOUT, "timed out after %g s of waiting for another rank",
                         meeting->timeout_seconds);
    return WEFT_FAIL(WEFT_E_TIMEOUT, "timed out after %g s of waiting for rank %d",
                     meeting->timeout_seconds, (int)(watched - group->members));
}

/* Waits until one of a member's counters reaches `goal`. */
static weft_status await(const weft_meeting *meeting, member *watched, const atomic_llong *counter,
                         int64_t goal) {
    const thread_group *group = (const thread_group *)meeting->group;
    if (*counter < goal && group->spins && !meeting->background)
        for (int64_t until = weft_now_ns() + SPIN_NS;
             *counter < goal && !group->aborted && weft_now_ns() < until;)
            sched_yield();
    if (*counter < goal) {
        struct timespec deadline = weft_deadline(meeting->timeout_seconds);
        pthread_mutex_lock(&watched->lock);
        watched->sleepers++;
        for (int late = 0; *counter < goal && !group->aborted && !late;)
            late = pthread_cond_clockwait(&watched->changed, &watched->lock, CLOCK_MONOTONIC,
                                          &deadline);
        watched->sleepers--;
        pthread_mutex_unlock(&watched->lock);
    }
    WEFT_EXPECT(!group->aborted, WEFT_E_CANCELLED, "another rank has stopped");
    return *counter < goal ? time_out(meeting, watched) : WEFT_OK;
}

static void offer(const weft_meeting *meeting, weft_address memory, int64_t readers) {
    member *self = member_of(meeting, meeting->rank);
    self->offered = memory;
    self->reads_due += readers;
    self->offers++;
    wake_sleepers(self);
}

/* Runs `count` moves out of one rank's offer. */
static weft_status read_offer(const weft_meeting *meeting, const weft_move *moves, size_t count,
                              weft_address to) {
    member *self = member_of(meeting, meeting->rank), *sender = member_of(meeting, moves->sender);
    WEFT_RETURN_IF(await(meeting, sender, &sender->offers, self->offers));
    for (size_t i = 0; i < count; i++)
        WEFT_RETURN_IF(weft_host_move(meeting, &moves[i], to, sender->offered));
    if (sender != self) {
        sender->reads++;
        wake_sleepers(sender);
    }
    return WEFT_OK;
}

static weft_status withdraw(const weft_meeting *meeting) {
    member *self = member_of(meeting, meeting->rank);
    return await(meeting, self, &self->reads, self->reads_due);
}

static weft_status exchange(const weft_meeting *meeting, const weft_transfer *transfer,
                            const weft_address *slots) {
    const weft_move *moves = transfer->unpacks.items;
    offer(meeting, slots[transfer->from_slot], (int64_t)transfer->readers.count);
    for (size_t first = 0, end = 0; first < transfer->unpacks.count; first = end) {
        while (end < transfer->unpacks.count && moves[end].sender == moves[first].sender)
            end++;
        WEFT_RETURN_IF(read_offer(meeting, &moves[first], end - first, slots[WEFT_SLOT_OUT]));
    }
    return withdraw(meeting);
}

static weft_status all_gather(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes) {
    int ranks = ((const thread_group *)meeting->group)->ranks;
    offer(meeting, from, ranks - 1);
    for (int peer = 0; peer < ranks; peer++) {
        weft_move move = {.sender = peer, .box = weft_box_of_block(weft_flat_block(bytes))};
        WEFT_RETURN_IF(read_offer(meeting, &move, 1, to + (weft_address)(peer * bytes)));
    }
    return withdraw(meeting);
}

const weft_collectives weft_thread_collectives = {
    .shares_memory = true,
    .open = open_group,
    .close = close_group,
    .all_gather = all_gather,

    .exchange = exchange,
    .abort = abort_group,
};
