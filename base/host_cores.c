#include "base/host_cores.h"

#include "base/array.h"
#include "base/cgroup.h"

#include <stdlib.h>

/* In whole cores, or 0 for none. Version 2 has both numbers in one line, such as "max 100000". */
static int64_t read_quota(const weft_cgroup *cgroup) {
    int64_t quota, period;
    if (cgroup->version == 1) {
        quota = weft_read_number(cgroup->folder, "cpu.cfs_quota_us", "");
        period = weft_read_number(cgroup->folder, "cpu.cfs_period_us", "");
    } else {
        char line[WEFT_LINE_BYTES], *rest = NULL;
        if (!weft_read_after(cgroup->folder, "cpu.max", "", line))
            return 0;
        quota = strtoll(line, &rest, 10);
        period = strtoll(rest, NULL, 10);
    }
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

static void add_quota(void *user, const weft_cgroup *cgroup) {
    weft_core_limits *limits = user;
    int64_t cores = read_quota(cgroup);
    if (!cores)
        return;
    /* An ancestor has at least as many processes, so a quota within it counts only if smaller. */
    while (limits->quota_count && limits->quotas[limits->quota_count - 1].cores >= cores)
        limits->quota_count--;
    if (limits->quota_count < WEFT_MOST_QUOTAS)
        limits->quotas[limits->quota_count++] = (weft_quota){cgroup->id, cores};
}

weft_core_limits weft_find_core_limits(const char *root) {
    weft_core_limits limits = {0};
    if (sched_getaffinity(0, sizeof limits.affinity, &limits.affinity) != 0)
        CPU_SET(0, &limits.affinity);
    weft_visit_cgroups(root, "cpu", add_quota, &limits);
    return limits;
}

static bool draws_on(const weft_core_limits *limits, uint64_t cgroup) {
    for (size_t i = 0; i < limits->quota_count; i++)
        if (limits->quotas[i].cgroup == cgroup)
            return true;
    return false;
}

int weft_share_cores(const weft_core_limits *own, const weft_core_limits *all, size_t count) {
    int64_t sharers = 0;
    for (size_t i = 0; i < count; i++) {
        cpu_set_t shared;
        CPU_AND(&shared, &all[i].affinity, &own->affinity);
        sharers += CPU_COUNT(&shared) > 0;
    }
    int64_t share = CPU_COUNT(&own->affinity) / weft_max(sharers, 1);
    for (const weft_quota *quota = own->quotas; quota < own->quotas + own->quota_count; quota++) {
        sharers = 0;
        for (size_t i = 0; i < count; i++)
            sharers += draws_on(&all[i], quota->cgroup);
        share = weft_min(share, quota->cores / weft_max(sharers, 1));
    }
    return (int)share;
}
