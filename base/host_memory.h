/* How much more memory Linux will give this process. */
#ifndef WEFT_BASE_HOST_MEMORY_H
#define WEFT_BASE_HOST_MEMORY_H

#include <stddef.h>
#include <stdint.h>

enum { WEFT_MOST_ALLOWANCES = 5 };

typedef struct weft_allowance {
    uint64_t id;   /* The same for all processes that draw on it, and for no others. */
    int64_t bytes; /* Free swap counts, and so do cached files, which the kernel drops. */
} weft_allowance;

/* Gives the host's, and then that of each cgroup around the process that has a limit. Returns how
 * many there are: none if the host does not say. /proc and /sys lie under `root`, which is "". */
size_t weft_find_allowances(const char *root, weft_allowance out[WEFT_MOST_ALLOWANCES]);

#endif
