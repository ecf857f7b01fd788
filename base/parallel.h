/* Threads for set-up work, such as compiling and loading. Kernels have a pool of their own. */
#ifndef WEFT_BASE_PARALLEL_H
#define WEFT_BASE_PARALLEL_H

#include "base/status.h"

/* The cores that this process may run on, or its cgroups' CPU quota if that is less. */
int weft_core_count(void);

/* Calls `job` for every index below `count`, on up to `threads` threads, the caller's among them.
 * After a failure it starts no more jobs, and returns that error. */
weft_status weft_parallel_for(size_t count, int threads,
                              weft_status (*job)(void *user, size_t index), void *user);

#endif
