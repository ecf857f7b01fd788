#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char *find_line(const char *folder, const char *name,
                       char *(*match)(char *line, const char *wanted), const char *wanted,
                       char line[WEFT_LINE_BYTES]) {
    char path[PATH_MAX + NAME_MAX + 2], *found = NULL;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    while (file && !found && fgets(line, WEFT_LINE_BYTES, file)) {
        line[strcspn(line, "\n")] = '\0';
        found = match(line, wanted);
    }
    if (file)
        (void)fclose(file);
    return found;
}

static char *after_mark(char *line, const char *mark) {
    return strncmp(line, mark, strlen(mark)) == 0 ? line + strlen(mark) : NULL;
}

/* The path in a line such as "4:cpu,cpuacct:/job", if it lists the controller. */
static char *after_controller(char *line, const char *controller) {
    char *list = strchr(line, ':'), *end = list ? strchr(list + 1, ':') : NULL;
    for (size_t size; end && list < end; list += size + 1) {
        size = strcspn(list + 1, ",:");
        if (size == strlen(controller) && memcmp(list + 1, controller, size) == 0)
            return end + 1;
    }
    return NULL;
}

char *weft_read_after(const char *folder, const char *name, const char *mark,
                      char line[WEFT_LINE_BYTES]) {
    return find_line(folder, name, after_mark, mark, line);
}

int64_t weft_read_number(const char *folder, const char *name, const char *mark) {
    char line[WEFT_LINE_BYTES], *end = NULL;
    const char *text = weft_read_after(folder, name, mark, line);
    int64_t number = text ? strtoll(text, &end, 10) : -1;
    return end != text ? number : -1;
}

void weft_visit_cgroups(const char *root, const char *controller,
                        void (*visit)(void *user, const weft_cgroup *cgroup), void *user) {
    char line[WEFT_LINE_BYTES], folder[PATH_MAX];
    for (int version = 2; version >= 1; version--) {
        char *own = version == 2
                        ? weft_read_after(root, "proc/self/cgroup", "0::", line)
                        : find_line(root, "proc/self/cgroup", after_controller, controller, line);
        /* Outside its cgroup namespace, a process is not limited by what is mounted there. */
        if (own && (strcmp(own, "/..") == 0 || after_mark(own, "/../")))
            continue;
        if (own && strcmp(own, "/") == 0)
            *own = '\0';
        /* A container may see only its own cgroup, at the mount itself. */
        for (char *slash = own; slash;) {
            struct stat info;
            (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root,
                           version == 2 ? "." : controller, own);
            if (stat(folder, &info) == 0)
                visit(user, &(weft_cgroup){folder, version, info.st_ino});
            if ((slash = strrchr(own, '/')))
                *slash = '\0';
        }
    }
}
