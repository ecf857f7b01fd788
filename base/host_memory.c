#include "base/host_memory.h"

#include "base/array.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { LINE_BYTES = 1024 };

/* Where one version of cgroups keeps its figures. */
typedef struct hierarchy {
    const char *mark; /* What comes before the path in /proc/self/cgroup. */
    const char *mount, *limit, *usage, *cached[2];
} hierarchy;

static const hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

/* What follows `mark` in the first line that starts with it or, if `anywhere`, has it; or null. */
static char *read_after(const char *folder, const char *name, const char *mark, bool anywhere,
                        char line[LINE_BYTES]) {
    char path[PATH_MAX + NAME_MAX + 2], *found = NULL;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    while (file && !found && fgets(line, LINE_BYTES, file)) {
        line[strcspn(line, "\n")] = '\0';
        found = strstr(line, mark);
        found = anywhere || found == line ? found : NULL;
    }
    if (file)
        (void)fclose(file);
    return found ? found + strlen(mark) : NULL;
}

/* -1 if there is no number, as for a limit of "max". */
static int64_t read_number(const char *folder, const char *name, const char *mark) {
    char line[LINE_BYTES], *end = NULL;
    const char *text = read_after(folder, name, mark, false, line);
    int64_t number = text ? strtoll(text, &end, 10) : -1;
    return end != text ? number : -1;
}

static bool read_cgroup(const char *folder, const hierarchy *h, uint64_t host, int64_t swap,
                        weft_allowance *out) {
    struct stat info;
    int64_t limit = read_number(folder, h->limit, ""), used = read_number(folder, h->usage, "");
    /* Version 1 spells "no limit" as a number near 2^63. */
    if (limit < 0 || limit > INT64_MAX / 4 || used < 0 || stat(folder, &info) != 0)
        return false;
    for (size_t i = 0; i < WEFT_COUNT(h->cached); i++)
        used -= weft_max(read_number(folder, "memory.stat", h->cached[i]), 0);
    int64_t most_swap = read_number(folder, "memory.swap.max", "");
    *out = (weft_allowance){XXH64(&info.st_ino, sizeof info.st_ino, host),
                            weft_max(limit - weft_max(used, 0), 0) +
                                (most_swap < 0 ? swap : weft_min(swap, most_swap))};
    return true;
}

size_t weft_find_allowances(const char *root, weft_allowance out[WEFT_MOST_ALLOWANCES]) {
    char line[LINE_BYTES], folder[PATH_MAX];
    int64_t available = 1024 * read_number(root, "proc/meminfo", "MemAvailable:");
    int64_t swap = 1024 * weft_max(read_number(root, "proc/meminfo", "SwapFree:"), 0);
    /* Containers on one kernel share its memory, whatever their host names. */
    const char *boot = read_after(root, "proc/sys/kernel/random/boot_id", "", false, line);
    if (available < 0 || !boot)
        return 0;
    size_t count = 1;
    out[0] = (weft_allowance){XXH64(boot, strlen(boot), 0), available + swap};
    for (size_t i = 0; i < WEFT_COUNT(hierarchies); i++) {
        const hierarchy *h = &hierarchies[i];
        char *own = read_after(root, "proc/self/cgroup", h->mark, h->mark[0] == ':', line);
        if (own && strcmp(own, "/") == 0)
            *own = '\0';
        /* A container may see only its own cgroup, at the mount itself. */
        for (char *slash = own; slash && count < WEFT_MOST_ALLOWANCES;) {
            (void)snprintf(folder, sizeof folder, "%s%s%s", root, h->mount, own);
            count += read_cgroup(folder, h, out[0].id, swap, &out[count]);
            if ((slash = strrchr(own, '/')))
                *slash = '\0';
        }
    }
    return count;
}
