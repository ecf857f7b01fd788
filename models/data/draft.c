#include "models/data/draft.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct handle_path {
    char text[32];
} handle_path;

/* The one way to link a nameless file that needs no privilege. */
static handle_path path_of(int descriptor) {
    handle_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

static int open_nameless(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0 || access(path_of(descriptor).text, F_OK) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

weft_status weft_draft_begin(const char *folder, const char *path, weft_draft *out) {
    *out = (weft_draft){.path = path};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT)
        return weft_file_error(path, "write");
    WEFT_EXPECT(!exists || S_ISREG(old.st_mode), WEFT_E_IO, "%s: cannot write: not a regular file",
                path);
    char *temporary = NULL;
    if (asprintf(&temporary, "%s.%d-%llx.tmp", path, (int)gettid(),
                 (unsigned long long)weft_now_ns()) < 0)
        return weft_out_of_memory();
    out->temporary = temporary;
    int descriptor = open_nameless(folder);
    if (descriptor < 0) {
        descriptor = open(temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
        if (descriptor < 0)
            return weft_file_error(path, "write");
        out->is_named = true;
    }
    if (exists)
        fchmod(descriptor, (old.st_mode & 0777) | S_IWUSR);
    if ((out->stream = fdopen(descriptor, "w+b")))
        return WEFT_OK;
    close(descriptor);
    return weft_out_of_memory();
}

weft_status weft_draft_write(weft_draft *draft, const void *data, size_t size) {
    bool is_written = fwrite_unlocked(data, 1, size, draft->stream) == size;
    return is_written ? WEFT_OK : weft_file_error(draft->path, "write");
}

weft_status weft_draft_cut(weft_draft *draft, int64_t size) {
    bool is_cut = fflush(draft->stream) == 0 && ftruncate(fileno(draft->stream), size) == 0;
    return is_cut ? WEFT_OK : weft_file_error(draft->path, "write");
}

weft_status weft_draft_ready(weft_draft *draft) {
    int descriptor = fileno(draft->stream);
    if (fflush(draft->stream) != 0 ||
        (!draft->is_named && linkat(AT_FDCWD, path_of(descriptor).text, AT_FDCWD, draft->temporary,
                                    AT_SYMLINK_FOLLOW) != 0))
        return weft_file_error(draft->path, "write");
    draft->is_named = true;
    return WEFT_OK;
}

weft_status weft_draft_publish(weft_draft *draft) {
    if (rename(draft->temporary, draft->path) != 0)
        return weft_file_error(draft->path, "write");
    draft->is_named = false;
    return WEFT_OK;
}

void weft_draft_release(weft_draft *draft) {
    if (draft->stream)
        fclose(draft->stream);
    if (draft->is_named)
        unlink(draft->temporary);
    free(draft->temporary);
    *draft = (weft_draft){0};
}
