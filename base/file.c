#include "base/file.h"

#include "base/clock.h"
#include "base/signature.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

weft_status weft_file_error(const char *path, const char *action) {
    int error = errno;
    char buffer[128];
    return WEFT_FAIL(error == ENOENT ? WEFT_E_NOT_FOUND : WEFT_E_IO, "%s: cannot %s: %s", path,
                     action, strerror_r(error, buffer, sizeof buffer));
}

weft_status weft_file_exists(const char *path, bool *out) {
    struct stat info;
    *out = lstat(path, &info) == 0;
    return *out || errno == ENOENT || errno == ENOTDIR ? WEFT_OK : weft_file_error(path, "open");
}

weft_status weft_file_read(const char *path, size_t limit, weft_bytes *out) {
    weft_status status = WEFT_OK;
    weft_text text = {0};
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return weft_file_error(path, "open");
    struct stat info;
    size_t size = fstat(fileno(stream), &info) == 0 ? (size_t)info.st_size : 0;
    if (size <= limit)
        WEFT_TRY(WEFT_RESERVE(&text, size + 1));
    /* A pipe has no size, so read until the end. */
    while (size <= limit && !feof(stream) && !ferror(stream) && !text.failed) {
        char chunk[16384];
        weft_text_append(&text, chunk, fread(chunk, 1, sizeof chunk, stream));
        size = text.count;
    }
    if (ferror(stream))
        WEFT_TRY(weft_file_error(path, "read"));
    WEFT_REQUIRE(size <= limit, WEFT_E_RANGE, "%s: larger than the limit of %zu bytes", path,
                 limit);
    WEFT_TRY(weft_text_take(&text, &out->data));
    out->size = size;
done:
    weft_text_release(&text);
    fclose(stream);
    return status;
}

weft_status weft_file_check_signature(const char *path) {
    struct stat info;
    bool is_regular = stat(path, &info) == 0 && S_ISREG(info.st_mode);
    int descriptor = is_regular ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return WEFT_OK;
    char head[WEFT_SIGNATURE_BYTES];
    ssize_t size = pread(descriptor, head, sizeof head, 0);
    close(descriptor);
    WEFT_EXPECT(size, WEFT_E_INVALID, "%s: it is empty; save or download it again", path);
    return weft_status_wrap(
        weft_check_signature(head, (size_t)weft_max(size, 0), WEFT_CONTENT_FORMAT), "%s", path);
}

/* The pages at both ends are the same file's, so they may go too. */
void weft_drop_mapped_pages(const void *data, int64_t bytes) {
    uintptr_t skipped = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    if (bytes > 0)
        madvise((char *)data - skipped, skipped + (size_t)bytes, MADV_DONTNEED);
}

static weft_status make_folders(const char *path, mode_t mode) {
    weft_status status = WEFT_OK;
    char *prefix = strdup(path);
    if (!prefix)
        return weft_out_of_memory();
    size_t length = strlen(path);
    for (size_t end = 1; end <= length && !status; end++) {
        if (path[end] != '/' && end < length)
            continue;
        prefix[end] = '\0';
        if (mkdir(prefix, mode) != 0 && errno != EEXIST)
            status = weft_file_error(prefix, "create the folder");
        prefix[end] = path[end];
    }
    free(prefix);
    return status;
}

weft_status weft_make_folders(const char *path) {
    return make_folders(path, 0777);
}

weft_status weft_make_private_folders(const char *path) {
    return make_folders(path, 0700);
}

typedef struct link_path {
    char text[32];
} link_path;

static link_path link_to(int descriptor) {
    link_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

/* A file without a name, of which a kill leaves nothing. Null where the system has none. */
static FILE *open_unnamed(const char *beside) {
    char *copy = strdup(beside);
    int descriptor = copy ? open(dirname(copy), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666) : -1;
    free(copy);
    if (descriptor < 0)
        return NULL;
    FILE *stream = access(link_to(descriptor).text, F_OK) == 0 ? fdopen(descriptor, "w+b") : NULL;
    if (!stream)
        close(descriptor);
    return stream;
}

FILE *weft_open_temporary(const char *beside, char **name, bool *is_unnamed) {
    if (asprintf(name, "%s.%d-%llx.tmp", beside, (int)gettid(), (unsigned long long)weft_now_ns()) <
        0) {
        *name = NULL;
        return NULL;
    }
    FILE *stream = open_unnamed(beside);
    *is_unnamed = stream != NULL;
    return stream ? stream : fopen(*name, "w+bxe");
}

bool weft_name_temporary(FILE *stream, const char *name) {
    return linkat(AT_FDCWD, link_to(fileno(stream)).text, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

weft_status weft_file_begin(const char *path, weft_file_writer *writer) {
    *writer = (weft_file_writer){0};
    struct stat info;
    bool exists = stat(path, &info) == 0;
    if (!exists && errno != ENOENT)
        return weft_file_error(path, "write");
    bool direct = exists && !S_ISREG(info.st_mode);
    writer->path = exists && !direct ? realpath(path, NULL) : strdup(path);
    if (!writer->path)
        return weft_file_error(path, "write");
    char *temporary = NULL;
    bool is_unnamed = false;
    FILE *stream =
        direct ? fopen(path, "wbe") : weft_open_temporary(writer->path, &temporary, &is_unnamed);
    *writer = (weft_file_writer){stream, writer->path, temporary, is_unnamed};
    if (!writer->stream)
        return weft_file_finish(writer, weft_file_error(path, "write"));
    if (exists && !direct)
        fchmod(fileno(writer->stream), info.st_mode & 0777);
    return WEFT_OK;
}

weft_status weft_file_finish(weft_file_writer *writer, weft_status status) {
    if (writer->stream) {
        bool failed = fflush(writer->stream) != 0 || ferror(writer->stream);
        if (writer->temporary && writer->is_unnamed && !failed && !status)
            failed = !weft_name_temporary(writer->stream, writer->temporary);
        if ((fclose(writer->stream) != 0 || failed) && !status)
            status = weft_file_error(writer->path, "write");
        if (writer->temporary && !status && rename(writer->temporary, writer->path) != 0)
            status = weft_file_error(writer->path, "write");
        if (writer->temporary && status)
            unlink(writer->temporary);
    }
    free(writer->path);
    free(writer->temporary);
    *writer = (weft_file_writer){0};
    return status;
}

weft_status weft_file_finish_durably(weft_file_writer *writer, weft_status status) {
    if (status || !writer->temporary)
        return weft_file_finish(writer, status);
    char *copy = strdup(writer->path);
    int folder = copy ? open(dirname(copy), O_RDONLY | O_CLOEXEC) : -1;
    free(copy);
    if (fflush(writer->stream) != 0 || fsync(fileno(writer->stream)) != 0)
        status = weft_file_error(writer->path, "write");
    status = weft_file_finish(writer, status);
    if (folder >= 0) {
        fsync(folder); /* Some file systems refuse this, and keep their names without it. */
        close(folder);
    }
    return status;
}

weft_status weft_file_write(const char *path, const void *data, size_t size) {
    weft_file_writer writer;
    weft_status status = weft_file_begin(path, &writer);
    if (writer.stream && size)
        fwrite(data, 1, size, writer.stream);
    return weft_file_finish(&writer, status);
}
