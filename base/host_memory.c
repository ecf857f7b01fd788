#include "base/host_memory.h"

#include "base/array.h"
#include "base/cgroup.h"

#include <string.h>
#include <xxhash.h>

/* Where each version of cgroups keeps its figures. */
static const struct {
    const char *limit, *usage, *cached[2];
} names[] = {
    [1] = {"memory.limit_in_bytes",
           "memory.usage_in_bytes",
           {"total_active_file ", "total_inactive_file "}},
    [2] = {"memory.max", "memory.current", {"active_file ", "inactive_file "}},
};

typedef struct search {
    weft_allowance *found; /* The host's is first. */
    size_t count;
    int64_t swap;
} search;

static void add_allowance(void *user, const weft_cgroup *cgroup) {
    search *s = user;
    const char *folder = cgroup->folder;
    int64_t limit = weft_read_number(folder, names[cgroup->version].limit, "");
    int64_t used = weft_read_number(folder, names[cgroup->version].usage, "");
    /* Version 1 spells "no limit" as a number near 2^63. */
    if (limit < 0 || limit > INT64_MAX / 4 || used < 0 || s->count == WEFT_MOST_ALLOWANCES)
        return;
    const char *const *cached = names[cgroup->version].cached;
    for (size_t i = 0; i < WEFT_COUNT(names->cached); i++)
        used -= weft_max(weft_read_number(folder, "memory.stat", cached[i]), 0);
    int64_t most_swap = weft_read_number(folder, "memory.swap.max", "");
    int64_t swap = most_swap < 0 ? s->swap : weft_min(s->swap, most_swap);
    s->found[s->count++] = (weft_allowance){XXH64(&cgroup->id, sizeof cgroup->id, s->found[0].id),
                                            weft_max(limit - weft_max(used, 0), 0) + swap};
}

size_t weft_find_allowances(const char *root, weft_allowance out[WEFT_MOST_ALLOWANCES]) {
    char line[WEFT_LINE_BYTES];
    int64_t available = 1024 * weft_read_number(root, "proc/meminfo", "MemAvailable:");
    int64_t swap = 1024 * weft_max(weft_read_number(root, "proc/meminfo", "SwapFree:"), 0);
    /* Containers on one kernel share its memory, whatever their host names. */
    const char *boot = weft_read_after(root, "proc/sys/kernel/random/boot_id", "", line);
    if (available < 0 || !boot)
        return 0;
    out[0] = (weft_allowance){XXH64(boot, strlen(boot), 0), available + swap};
    search s = {out, 1, swap};
    weft_visit_cgroups(root, "memory", add_allowance, &s);
    return s.count;
}
