/* Threads claim tasks by counting `unclaimed` down, and read the job only while they hold a claim.
 * So the caller waits for tasks, never for a worker, and one that wakes late delays nobody. */
#include "runtime/cpu/pool.h"

#include "base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum { CACHE_LINE = 64 };

/* Long enough to bridge the gap between two tokens. */
static const int64_t SPIN_NS = 200000;

/* Where threads sleep until a condition holds. */
typedef struct waiting_room {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_int sleepers;
} waiting_room;

typedef struct pool_thread {
    weft_pool *pool;
    pthread_t id;
    void *workspace;
} pool_thread;

struct weft_pool {
    /* One cache line carries a job to the workers, and another carries its end back. */
    _Alignas(CACHE_LINE) atomic_llong unclaimed;
    weft_pool_job job;
    atomic_bool closing;
    _Alignas(CACHE_LINE) atomic_llong unfinished;

    _Alignas(CACHE_LINE) waiting_room workers, caller;
    bool spins;
    int thread_count, running; /* Both count the caller. */
    size_t workspace_bytes;
    pool_thread *threads;
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool has_news(weft_pool *pool) {
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->closing);
}

static bool is_finished(weft_pool *pool) {
    return atomic_load(&pool->unfinished) == 0;
}

static bool spin_until(weft_pool *pool, bool (*ready)(weft_pool *)) {
    int64_t deadline = weft_now_ns() + SPIN_NS;
    do {
        for (int i = 0; i < 128; i++) {
            if (ready(pool))
                return true;
            relax();
        }
        /* On a busy machine, the thread that this one waits for may be waiting for its core. */
        sched_yield();
    } while (weft_now_ns() < deadline);
    return false;
}

/* A sleeper is counted before it looks again, and `wake` looks for sleepers after the change, so
 * one of the two sees the other. */
static void wait_until(weft_pool *pool, waiting_room *room, bool (*ready)(weft_pool *)) {
    if (ready(pool) || (pool->spins && spin_until(pool, ready)))
        return;
    pthread_mutex_lock(&room->lock);
    atomic_fetch_add(&room->sleepers, 1);
    /* A worker that finds the job already taken goes back to spinning, ready for the next. */
    if (!ready(pool))
        pthread_cond_wait(&room->changed, &room->lock);
    atomic_fetch_sub(&room->sleepers, 1);
    pthread_mutex_unlock(&room->lock);
}

static void wake(waiting_room *room) {
    if (atomic_load(&room->sleepers) == 0)
        return;
    pthread_mutex_lock(&room->lock);
    pthread_mutex_unlock(&room->lock);
    pthread_cond_broadcast(&room->changed);
}

static void run_tasks(weft_pool *pool, const pool_thread *self) {
    while (atomic_load(&pool->unclaimed) > 0) {
        int64_t left = atomic_fetch_sub(&pool->unclaimed, 1);
        if (left <= 0)
            return;
        const weft_pool_job *job = &pool->job;
        job->kernel(job->args, job->tasks - left, job->tasks, self->workspace);
        if (atomic_fetch_sub(&pool->unfinished, 1) == 1)
            wake(&pool->caller);
    }
}

static void *work(void *user) {
    pool_thread *self = user;
    weft_pool *pool = self->pool;
    while (!atomic_load(&pool->closing)) {
        run_tasks(pool, self);
        wait_until(pool, &pool->workers, has_news);
    }
    return NULL;
}

static weft_status start_workers(weft_pool *pool) {
    for (; pool->running < pool->thread_count; pool->running++) {
        pool_thread *worker = &pool->threads[pool->running];
        worker->pool = pool;
        int error = pthread_create(&worker->id, NULL, work, worker);
        WEFT_EXPECT(!error, WEFT_E_DEVICE, "cannot start thread %d of %d: %s", pool->running + 1,
                    pool->thread_count, strerror(error));
    }
    return WEFT_OK;
}

/* Between jobs no thread holds a claim, so none is using its workspace. */
static weft_status grow_workspaces(weft_pool *pool, size_t bytes) {
    pool->workspace_bytes = 0;
    for (int i = 0; i < pool->thread_count; i++) {
        free(pool->threads[i].workspace);
        pool->threads[i].workspace = NULL;
        if (posix_memalign(&pool->threads[i].workspace, CACHE_LINE, bytes) != 0)
            return weft_out_of_memory();
    }
    pool->workspace_bytes = bytes;
    return WEFT_OK;
}

weft_status weft_pool_run(weft_pool *pool, const weft_pool_job *job) {
    if (job->workspace_bytes > pool->workspace_bytes)
        WEFT_RETURN_IF(grow_workspaces(pool, job->workspace_bytes));
    if (job->tasks <= 1 || pool->thread_count == 1) {
        for (int64_t task = 0; task < job->tasks; task++)
            job->kernel(job->args, task, job->tasks, pool->threads[0].workspace);
        return WEFT_OK;
    }
    WEFT_RETURN_IF(start_workers(pool));
    atomic_store_explicit(&pool->unfinished, job->tasks, memory_order_relaxed);
    pool->job = *job;
    atomic_store(&pool->unclaimed, job->tasks);
    wake(&pool->workers);
    run_tasks(pool, &pool->threads[0]);
    while (!is_finished(pool))
        wait_until(pool, &pool->caller, is_finished);
    return WEFT_OK;
}

weft_status weft_pool_create(int threads, bool spins, weft_pool **out) {
    weft_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    pool_thread *members = weft_zeroed((size_t)threads, sizeof *members);
    if (!pool || !members) {
        free(pool);
        free(members);
        return weft_out_of_memory();
    }
    *pool = (weft_pool){
        .workers = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0},
        .caller = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0},
        .spins = spins,
        .thread_count = threads,
        .running = 1,
        .threads = members,
    };
    *out = pool;
    return WEFT_OK;
}

static void close_room(waiting_room *room) {
    pthread_cond_destroy(&room->changed);
    pthread_mutex_destroy(&room->lock);
}

void weft_pool_destroy(weft_pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    wake(&pool->workers);
    for (int i = 1; i < pool->running; i++)
        pthread_join(pool->threads[i].id, NULL);
    for (int i = 0; i < pool->thread_count; i++)
        free(pool->threads[i].workspace);
    close_room(&pool->workers);
    close_room(&pool->caller);
    free(pool->threads);
    free(pool);
}
