/* The thread pool, with plain C functions as its kernels. */
#include "base/parallel.h"
#include "runtime/cpu/pool.h"
#include "tests/support/testing.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TASKS = 23, THREADS = 3 };

typedef struct tally {
    int runs[MAX_TASKS];
    pthread_t threads[MAX_TASKS];
    size_t workspace_bytes;
    atomic_int arrived, disturbed;
} tally;

static void count_run(const void *args, int64_t task, int64_t tasks, void *workspace) {
    (void)tasks, (void)workspace;
    tally *counts = (tally *)args;
    counts->runs[task]++;
    counts->threads[task] = pthread_self();
}

/* Ends only once all tasks are running at the same time, each having filled its workspace. */
static void meet(const void *args, int64_t task, int64_t tasks, void *workspace) {
    tally *counts = (tally *)args;
    memset(workspace, (int)task, counts->workspace_bytes);
    counts->arrived++;
    while (counts->arrived < tasks)
        sched_yield();
    const char *bytes = workspace;
    counts->disturbed += (uintptr_t)workspace % 64 != 0 || bytes[0] != task ||
                         bytes[counts->workspace_bytes - 1] != task;
}

/* Odd-numbered pools spin. */
static weft_status run_many_jobs(void *user, size_t index) {
    (void)user;
    weft_status status = WEFT_OK;
    weft_pool *pool = NULL;
    WEFT_TRY(weft_pool_create(THREADS, index % 2, &pool));
    for (int job = 0; job < 2000; job++) {
        tally counts = {0};
        int tasks = job % (MAX_TASKS + 1);
        WEFT_TRY(weft_pool_run(pool, &(weft_pool_job){count_run, &counts, tasks, 0}));
        for (int task = 0; task < MAX_TASKS; task++)
            WEFT_REQUIRE(counts.runs[task] == (task < tasks), WEFT_E_DEVICE,
                         "task %d of %d ran %d times", task, tasks, counts.runs[task]);
    }
done:
    weft_pool_destroy(pool);
    return status;
}

static void each_task_runs_once(void **state) {
    (void)state;
    assert_ok(weft_parallel_for(2, 1, run_many_jobs, NULL));
}

static void eight_pools_run_at_once(void **state) {
    (void)state;
    assert_ok(weft_parallel_for(8, 8, run_many_jobs, NULL));
}

static void one_task_stays_on_the_caller(void **state) {
    (void)state;
    weft_pool *pool = NULL;
    assert_ok(weft_pool_create(THREADS, true, &pool));
    for (int job = 0; job < 100; job++) {
        tally counts = {0};
        assert_ok(weft_pool_run(pool, &(weft_pool_job){count_run, &counts, MAX_TASKS, 0}));
        assert_ok(weft_pool_run(pool, &(weft_pool_job){count_run, &counts, 1, 0}));
        assert_true(pthread_equal(counts.threads[0], pthread_self()));
    }
    weft_pool_destroy(pool);
}

static void sleepers_wake_with_workspaces_of_their_own(void **state) {
    (void)state;
    for (int spins = 0; spins < 2; spins++) {
        weft_pool *pool = NULL;
        assert_ok(weft_pool_create(THREADS, spins, &pool));
        for (size_t bytes = 1; bytes < 1000000; bytes *= 30) {
            tally counts = {.workspace_bytes = bytes};
            assert_ok(weft_pool_run(pool, &(weft_pool_job){meet, &counts, THREADS, bytes}));
            assert_int_equal(counts.arrived, THREADS);
            assert_int_equal(counts.disturbed, 0);
            usleep(2000);
        }
        weft_pool_destroy(pool);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(eight_pools_run_at_once),
        cmocka_unit_test(one_task_stays_on_the_caller),
        cmocka_unit_test(sleepers_wake_with_workspaces_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
