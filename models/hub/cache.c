#include "models/hub/cache.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

/* Points `path` at something within the model's part of the cache. */
#define MODEL_PATH(session, path, format, ...)                                               \
    WEFT_HUB_FORMAT(session, path, "%s/%s/" format, (session)->cache, (session)->repository, \
                    __VA_ARGS__)

/* Follows links, so that a file whose blob was deleted counts as missing. */
static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static weft_status make_parent(weft_hub_session *session, const char *path) {
    const char *parent = NULL;
    WEFT_HUB_FORMAT(session, parent, "%.*s", (int)(strrchr(path, '/') - path), path);
    return weft_make_folders(parent);
}

weft_status weft_hub_read_ref(weft_hub_session *session, const char **commit) {
    const char *path = NULL;
    MODEL_PATH(session, path, "refs/%s", session->options.revision);
    weft_bytes text = {0};
    weft_status_free(weft_file_read(path, 64, &text)); /* The hub can always be asked again. */
    if (text.data)
        text.data[strcspn(text.data, "\r\n")] = '\0';
    *commit = weft_hub_is_hex(text.data, 40, 40)
                  ? weft_arena_format(&session->strings, "%s", text.data)
                  : NULL;
    free(text.data);
    return WEFT_OK;
}

weft_status weft_hub_write_ref(weft_hub_session *session, const char *commit) {
    const char *path = NULL;
    MODEL_PATH(session, path, "refs/%s", session->options.revision);
    WEFT_RETURN_IF(make_parent(session, path));
    return weft_file_write(path, commit, strlen(commit));
}

weft_status weft_hub_snapshot(weft_hub_session *session, const char *commit, const char **folder) {
    MODEL_PATH(session, *folder, "snapshots/%s", commit);
    return WEFT_OK;
}

static weft_status entry_paths(weft_hub_session *session, const char *commit, const char *name,
                               const char **link, const char **absence) {
    MODEL_PATH(session, *link, "snapshots/%s/%s", commit, name);
    MODEL_PATH(session, *absence, ".no_exist/%s/%s", commit, name);
    return WEFT_OK;
}

weft_status weft_hub_find(weft_hub_session *session, const char *commit, const char *name,
                          weft_hub_entry *out) {
    const char *link = NULL;
    const char *absence = NULL;
    WEFT_RETURN_IF(entry_paths(session, commit, name, &link, &absence));
    if (exists(link))
        *out = WEFT_HUB_PRESENT;
    else
        *out = exists(absence) ? WEFT_HUB_ABSENT : WEFT_HUB_UNKNOWN;
    return WEFT_OK;
}

/* Waits for whoever else is downloading the blob. The lock lasts until `*descriptor` is closed. */
static weft_status lock_blob(weft_hub_session *session, const weft_hub_file *file,
                             int *descriptor) {
    const char *path = NULL;
    const char *task = NULL;
    WEFT_HUB_FORMAT(session, path, "%s/.locks/%s/%s.lock", session->cache, session->repository,
                    file->blob);
    WEFT_HUB_FORMAT(session, task, "waiting for another download of %s", file->name);
    WEFT_RETURN_IF(make_parent(session, path));
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0)
        return weft_file_error(path, "create");
    while (flock(*descriptor, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return weft_file_error(path, "lock");
        WEFT_RETURN_IF(weft_hub_report(session, task, 0, 0));
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    }
    return WEFT_OK;
}

static weft_status download_and_link(weft_hub_session *session, const weft_hub_file *file,
                                     const char *link) {
    const char *blob = NULL;
    const char *target = NULL;
    MODEL_PATH(session, blob, "blobs/%s", file->blob);
    WEFT_HUB_FORMAT(session, target, "../../blobs/%s", file->blob);
    WEFT_RETURN_IF(make_parent(session, blob));
    if (!exists(blob))
        WEFT_RETURN_IF(weft_hub_download(session, file, blob));
    if (exists(link))
        return WEFT_OK;
    WEFT_RETURN_IF(make_parent(session, link));
    unlink(link); /* It may dangle. */
    if (symlink(target, link) == 0)
        return WEFT_OK;
    /* Where the file system has no links, the hub's tools keep the file in the snapshot. */
    bool linkless = errno == EPERM || errno == EOPNOTSUPP;
    return linkless && rename(blob, link) == 0 ? WEFT_OK : weft_file_error(link, "create");
}

weft_status weft_hub_store(weft_hub_session *session, const char *commit,
                           const weft_hub_file *file) {
    const char *link = NULL;
    const char *absence = NULL;
    WEFT_RETURN_IF(entry_paths(session, commit, file->name, &link, &absence));
    /* A note that the hub does not vouch for could mislead every user of this cache for good. */
    if (!file->exists && !file->commit)
        return WEFT_OK;
    if (!file->exists) {
        /* The note only saves a request, so a read-only cache may go without. */
        weft_status noted = make_parent(session, absence);
        weft_status_free(noted ? noted : weft_file_write(absence, "", 0));
        return WEFT_OK;
    }
    int lock = -1;
    weft_status status = lock_blob(session, file, &lock);
    if (!status)
        status = download_and_link(session, file, link);
    if (!status)
        unlink(absence);
    if (lock >= 0)
        close(lock);
    return weft_status_wrap(status, "%s", file->name);
}
