/* Finding the cgroups around this process, and reading the small files of /proc and /sys. */
#ifndef WEFT_BASE_CGROUP_H
#define WEFT_BASE_CGROUP_H

#include <stdbool.h>
#include <stdint.h>

enum { WEFT_LINE_BYTES = 1024 };

/* What follows `mark` in the file's first line that starts with it, or null. */
char *weft_read_after(const char *folder, const char *name, const char *mark,
                      char line[WEFT_LINE_BYTES]);

/* The number there, or -1 if there is none, as for a limit of "max". */
int64_t weft_read_number(const char *folder, const char *name, const char *mark);

typedef struct weft_cgroup {
    const char *folder;
    int version;
    uint64_t id; /* The same for all of a host's processes, wherever they see it mounted. */
} weft_cgroup;

/* Visits the cgroups that may limit a controller such as "cpu": for each version, the process's
 * own and then its ancestors. /proc and /sys lie under `root`, which is "". */
void weft_visit_cgroups(const char *root, const char *controller,
                        void (*visit)(void *user, const weft_cgroup *cgroup), void *user);

#endif
