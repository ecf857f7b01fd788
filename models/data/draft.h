/* A large file in the making. Unlike a weft_file_writer, it can be read back, and several can be
 * made ready before any is published. */
#ifndef WEFT_MODELS_DATA_DRAFT_H
#define WEFT_MODELS_DATA_DRAFT_H

#include "base/file.h"

typedef struct weft_draft {
    FILE *stream;
    const char *path; /* Borrowed. */
    char *temporary;
    bool is_named; /* The temporary name exists. */
    char *older;   /* Where the file that it replaces waits, until all drafts are published. */
} weft_draft;

/* Release the draft, after a failure too. */
weft_status weft_draft_begin(const char *path, weft_draft *out);

weft_status weft_draft_write(weft_draft *draft, const void *data, size_t size);

/* Cuts the file to `size` bytes, after which it may be mapped. */
weft_status weft_draft_cut(weft_draft *draft, int64_t size);

/* Does all that may need room on the disk. */
weft_status weft_draft_ready(weft_draft *draft);

/* Puts a ready draft in the place of whatever has its path. */
weft_status weft_draft_publish(weft_draft *draft);

/* Publishes all the drafts or, after a failure, none. One that has only a path removes that file.
 * The last one's old file goes first and its new one comes last, so neither is ever among the
 * other's companions. */
weft_status weft_drafts_publish(weft_draft *const *drafts, size_t count);

/* Discards it, unless it was published. A zeroed draft is fine. */
void weft_draft_release(weft_draft *draft);

#endif
