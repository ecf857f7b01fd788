/* Whole files. Every error names the path. */
#ifndef WEFT_BASE_FILE_H
#define WEFT_BASE_FILE_H

#include "base/array.h"

#include <stdio.h>

/* The status for the current errno: "PATH: cannot ACTION: reason". */
__attribute__((returns_nonnull)) weft_status weft_file_error(const char *path, const char *action);

/* Whether `path` names anything. A dangling link counts, so that opening it says what is wrong. A
 * look that fails is an error, since the file may well be there. */
weft_status weft_file_exists(const char *path, bool *out);

/* Reads at most `limit` bytes, and refuses a longer file. A zero byte follows the data. */
weft_status weft_file_read(const char *path, size_t limit, weft_bytes *out);

/* Fails if a regular file is empty, or starts as one of the kinds in base/signature.h. Anything
 * else is left to its reader, a file that cannot be opened too. */
weft_status weft_file_check_signature(const char *path);

/* Lets go of the pages under a part of a read-only file mapping. They come back when read. */
void weft_drop_mapped_pages(const void *data, int64_t bytes);

/* Creates a folder and its parents. */
weft_status weft_make_folders(const char *path);

/* The same, but only this user may enter those that it creates. */
weft_status weft_make_private_folders(const char *path);

/* Opens a new file that can be read back, or sets errno. Where the file system allows, it lacks its
 * `name` until it is given it, so that a kill leaves nothing. Free the name in any case. */
FILE *weft_open_temporary(const char *beside, char **name, bool *is_unnamed);
bool weft_name_temporary(FILE *stream, const char *name);

/* A file that appears whole or not at all. Write to `stream`, then finish. Links are followed, and
 * a device or pipe is written directly. */
typedef struct weft_file_writer {
    FILE *stream;
    char *path, *temporary;
    bool is_unnamed; /* It is at `temporary` only once it is whole. */
} weft_file_writer;

weft_status weft_file_begin(const char *path, weft_file_writer *writer);

/* Publishes the file if `status` is WEFT_OK and every write succeeded, else discards it. Returns
 * the first error. A zeroed writer is fine. */
weft_status weft_file_finish(weft_file_writer *writer, weft_status status);

/* The same, but the file is on the disk before it has its name, and has that before this returns.
 */
weft_status weft_file_finish_durably(weft_file_writer *writer, weft_status status);

/* Begins, writes and finishes. */
weft_status weft_file_write(const char *path, const void *data, size_t size);

#endif
