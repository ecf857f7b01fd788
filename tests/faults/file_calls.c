/* Stand-ins for the calls on files and folders. */
#include "tests/faults/injection.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <unistd.h>

#define FAILS(name, error) must_fail(FILE_CALL, #name, CALLER, error)

#define WRAP_CALL(type, name, error, failure, arguments, ...)            \
    WRAP(type, name, __VA_ARGS__) {                                      \
        return FAILS(name, error) ? (failure) : __real_##name arguments; \
    }

WRAP_CALL(DIR *, opendir, EMFILE, NULL, (path), const char *path)
WRAP_CALL(struct dirent *, readdir, EIO, NULL, (folder), DIR *folder)
WRAP_CALL(int, stat, EIO, -1, (path, info), const char *path, struct stat *info)
WRAP_CALL(int, lstat, EIO, -1, (path, info), const char *path, struct stat *info)
WRAP_CALL(int, fstat, EIO, -1, (file, info), int file, struct stat *info)
WRAP_CALL(int, fstatat, EIO, -1, (folder, path, info, flags), int folder, const char *path,
          struct stat *info, int flags)
WRAP_CALL(int, access, EIO, -1, (path, mode), const char *path, int mode)
WRAP_CALL(int, poll, EINVAL, -1, (files, count, wait), struct pollfd *files, nfds_t count, int wait)
WRAP_CALL(ssize_t, read, EIO, -1, (file, to, size), int file, void *to, size_t size)
WRAP_CALL(ssize_t, pread, EIO, -1, (file, to, size, at), int file, void *to, size_t size, off_t at)
WRAP_CALL(ssize_t, write, ENOSPC, -1, (file, from, size), int file, const void *from, size_t size)
WRAP_CALL(ssize_t, pwrite, ENOSPC, -1, (file, from, size, at), int file, const void *from,
          size_t size, off_t at)
WRAP_CALL(int, fseeko, ENOSPC, -1, (stream, to, whence), FILE *stream, off_t to, int whence)
WRAP_CALL(int, ftruncate, EIO, -1, (file, size), int file, off_t size)
WRAP_CALL(int, fchmod, EPERM, -1, (file, mode), int file, mode_t mode)
WRAP_CALL(int, flock, ENOLCK, -1, (file, operation), int file, int operation)
WRAP_CALL(int, rename, EIO, -1, (from, to), const char *from, const char *to)
WRAP_CALL(int, link, ENOSPC, -1, (from, to), const char *from, const char *to)
WRAP_CALL(int, linkat, ENOSPC, -1, (here, from, there, to, flags), int here, const char *from,
          int there, const char *to, int flags)
WRAP_CALL(int, unlink, EIO, -1, (path), const char *path)
WRAP_CALL(int, unlinkat, EIO, -1, (folder, path, flags), int folder, const char *path, int flags)
WRAP_CALL(int, fsetxattr, ENOSPC, -1, (file, name, from, size, flags), int file, const char *name,
          const void *from, size_t size, int flags)
WRAP_CALL(ssize_t, getxattr, EIO, -1, (path, name, to, size), const char *path, const char *name,
          void *to, size_t size)

#define OPENING_FAILS(name, creates) ((creates) ? FAILS(creat, ENOSPC) : FAILS(name, EMFILE))

WRAP(FILE *, fopen, const char *path, const char *mode) {
    return OPENING_FAILS(fopen, mode[0] != 'r') ? NULL : __real_fopen(path, mode);
}

WRAP(int, open, const char *path, int flags, ...) {
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return OPENING_FAILS(open, creates) ? -1 : __real_open(path, flags, mode);
}

WRAP(int, openat, int folder, const char *path, int flags, ...) {
    assert(!(flags & O_CREAT));
    return FAILS(openat, EMFILE) ? -1 : __real_openat(folder, path, flags);
}

/* A folder that is there gives EEXIST, even on a full or read-only disk. */
WRAP(int, mkdir, const char *path, mode_t mode) {
    return __real_access(path, F_OK) != 0 && FAILS(mkdir, ENOSPC) ? -1 : __real_mkdir(path, mode);
}

/* It never waits for the disk, which thousands of trials cannot afford. */
WRAP(int, fsync, int file) {
    (void)file;
    return FAILS(fsync, ENOSPC) ? -1 : 0;
}

/* Linux releases the descriptor even when it reports an error. */
WRAP(int, close, int file) {
    int result = __real_close(file);
    return FAILS(close, EIO) ? -1 : result;
}

/* What the C library does when the system refuses: buffered bytes are lost, and ferror is set. */
static bool spoil(FILE *stream) {
    __fpurge(stream);
    stream->_flags |= _IO_ERR_SEEN;
    return true;
}

#define SPOILS(name, stream) (FAILS(name, __fwriting(stream) ? ENOSPC : EIO) && spoil(stream))

#define WRAP_STREAM(type, name, failure, arguments, ...)                   \
    WRAP(type, name, __VA_ARGS__) {                                        \
        return SPOILS(name, stream) ? (failure) : __real_##name arguments; \
    }

WRAP_STREAM(size_t, fread, 0, (to, size, count, stream), void *to, size_t size, size_t count,
            FILE *stream)
WRAP_STREAM(char *, fgets, NULL, (to, size, stream), char *to, int size, FILE *stream)
WRAP_STREAM(size_t, fwrite, 0, (from, size, count, stream), const void *from, size_t size,
            size_t count, FILE *stream)
WRAP_STREAM(size_t, fwrite_unlocked, 0, (from, size, count, stream), const void *from, size_t size,
            size_t count, FILE *stream)
WRAP_STREAM(int, fputs, EOF, (text, stream), const char *text, FILE *stream)
WRAP_STREAM(int, fputc, EOF, (byte, stream), int byte, FILE *stream)
WRAP_STREAM(int, fflush, EOF, (stream), FILE *stream)

WRAP(int, fprintf, FILE *stream, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = SPOILS(fprintf, stream) ? -1 : vfprintf(stream, format, arguments);
    va_end(arguments);
    return length;
}

WRAP(int, fclose, FILE *stream) {
    if (!SPOILS(fclose, stream))
        return __real_fclose(stream);
    int error = errno;
    (void)__real_fclose(stream);
    errno = error;
    return EOF;
}
