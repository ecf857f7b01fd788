/* Collectives among threads that share host memory: each rank reads straight from the others. */
#include "base/clock.h"
#include "base/parallel.h"
#include "runtime/host.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

/* A decode step has dozens of collectives, and waking a sleeper costs more than most of them. */
enum { SPIN_NS = 200000 };

typedef struct thread_group {
    int ranks;
    bool spins;
    atomic_int arrived, sleepers;
    atomic_uint round;
    atomic_bool aborted;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    const void *offers[];
} thread_group;

static weft_status open_group(weft_device *const *devices, int ranks, weft_group **out) {
    (void)devices;
    thread_group *group = calloc(1, sizeof *group + (size_t)ranks * sizeof(void *));
    if (!group)
        return weft_out_of_memory();
    group->ranks = ranks;
    group->spins = ranks <= weft_core_count();
    pthread_mutex_init(&group->lock, NULL);
    pthread_cond_init(&group->wake, NULL);
    *out = (weft_group *)group;
    return WEFT_OK;
}

static void close_group(weft_group *handle) {
    thread_group *group = (thread_group *)handle;
    pthread_mutex_destroy(&group->lock);
    pthread_cond_destroy(&group->wake);
    free(group);
}

static void wake_sleepers(thread_group *group) {
    if (group->sleepers == 0)
        return;
    pthread_mutex_lock(&group->lock);
    pthread_cond_broadcast(&group->wake);
    pthread_mutex_unlock(&group->lock);
}

static void abort_group(weft_group *handle) {
    thread_group *group = (thread_group *)handle;
    group->aborted = true;
    wake_sleepers(group);
}

/* Waits for all ranks. */
static weft_status meet(thread_group *group) {
    unsigned round = group->round;
    if (!group->aborted && ++group->arrived == group->ranks) {
        group->arrived = 0;
        group->round++;
        wake_sleepers(group);
    }
    for (int64_t until = weft_now_ns() + SPIN_NS;
         group->spins && group->round == round && !group->aborted && weft_now_ns() < until;)
        sched_yield();
    if (group->round == round) {
        pthread_mutex_lock(&group->lock);
        group->sleepers++;
        while (group->round == round && !group->aborted)
            pthread_cond_wait(&group->wake, &group->lock);
        group->sleepers--;
        pthread_mutex_unlock(&group->lock);
    }
    WEFT_EXPECT(group->round != round, WEFT_E_CANCELLED, "another rank has stopped");
    return WEFT_OK;
}

static weft_status all_gather(weft_group *handle, int rank, weft_queue *queue, weft_address to,
                              weft_address from, int64_t bytes) {
    (void)queue;
    thread_group *group = (thread_group *)handle;
    group->offers[rank] = weft_host_pointer(from);
    WEFT_RETURN_IF(meet(group));
    for (int peer = 0; peer < group->ranks; peer++)
        memcpy((char *)weft_host_pointer(to) + peer * bytes, group->offers[peer], (size_t)bytes);
    return meet(group); /* Until here, others may still be reading `from`. */
}

static weft_status all_reduce(weft_group *handle, int rank, weft_queue *queue, weft_address to,
                              weft_address from, int64_t count, weft_spread spread) {
    (void)queue;
    thread_group *group = (thread_group *)handle;
    group->offers[rank] = weft_host_pointer(from);
    WEFT_RETURN_IF(meet(group));
    float *result = weft_host_pointer(to);
    memcpy(result, group->offers[0], (size_t)count * sizeof *result);
    for (int peer = 1; peer < group->ranks; peer++) {
        const float *part = group->offers[peer];
        for (int64_t i = 0; i < count; i++)
            result[i] =
                spread == WEFT_PARTIAL_SUM ? result[i] + part[i] : fmaxf(result[i], part[i]);
    }
    return meet(group);
}

const weft_collectives weft_thread_collectives = {
    .open = open_group,
    .close = close_group,
    .all_gather = all_gather,
    .all_reduce = all_reduce,
    .abort = abort_group,
};
