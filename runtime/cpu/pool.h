/* The threads that run a queue's kernels. The caller is one of them. */
#ifndef WEFT_RUNTIME_CPU_POOL_H
#define WEFT_RUNTIME_CPU_POOL_H

#include "base/status.h"
#include "kernels_src/cpu/args.h"

typedef struct weft_pool weft_pool;

typedef struct weft_pool_job {
    cpu_kernel *kernel;
    const void *args;
    int64_t tasks;
    size_t workspace_bytes;
} weft_pool_job;

/* Workers start with the first job that has tasks for them. An idle thread sleeps: at once, or
 * with `spins` after a short wait for more work. */
weft_status weft_pool_create(int threads, bool spins, weft_pool **out);
void weft_pool_destroy(weft_pool *pool);

/* Returns when every task has run. One thread calls it at a time. */
weft_status weft_pool_run(weft_pool *pool, const weft_pool_job *job);

#endif
