/* How many cores Linux will let this process keep busy. */
#ifndef WEFT_BASE_HOST_CORES_H
#define WEFT_BASE_HOST_CORES_H

#include <sched.h>
#include <stddef.h>
#include <stdint.h>

enum { WEFT_MOST_QUOTAS = 8 };

typedef struct weft_quota {
    uint64_t cgroup;
    int64_t cores; /* Rounded up. */
} weft_quota;

typedef struct weft_core_limits {
    cpu_set_t affinity;
    weft_quota quotas[WEFT_MOST_QUOTAS];
    size_t quota_count;
} weft_core_limits;

/* /proc and /sys lie under `root`, which is "". */
weft_core_limits weft_find_core_limits(const char *root);

/* A process's fair share, which can be 0: each of its limits is divided by the processes that draw
 * on it. `all` holds those of one host, its own among them. */
int weft_share_cores(const weft_core_limits *own, const weft_core_limits *all, size_t count);

#endif
