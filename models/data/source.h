/* An input file, without its byte-order mark, and with every kind of line end as a line feed. */
#ifndef WEFT_MODELS_DATA_SOURCE_H
#define WEFT_MODELS_DATA_SOURCE_H

#include "models/tokenizer/unicode.h"

#include <stdio.h>

/* The bytes read from all the inputs. */
typedef struct weft_meter {
    weft_progress_fn report;
    void *user;
    int64_t done, total;
} weft_meter;

/* Fails if the caller cancels. */
weft_status weft_meter_report(const weft_meter *meter);

typedef struct weft_source {
    const char *name; /* For messages. */
    int descriptor;
    weft_meter *meter;
    WEFT_ARRAY(char) buffer;
    size_t taken;
    size_t line; /* The number of the last one given. */
    bool is_open, has_ended, after_return;
    weft_status failure; /* Of its stream. */
} weft_source;

static inline bool weft_is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

/* Close the source, after a failure too. */
weft_status weft_source_open(const char *path, weft_meter *meter, weft_source *out);
void weft_source_close(weft_source *source);

/* Shows the next `size` bytes, or all that are left, and does not take them. */
weft_status weft_source_peek(weft_source *source, size_t size, weft_slice *out);

/* Takes a line, without its end. It lasts until the next call, and its data is null at the end. */
weft_status weft_source_line(weft_source *source, weft_slice *out);

/* The rest as a stream, or null if memory runs out. An error of reading goes to `failure`. */
FILE *weft_source_stream(weft_source *source);

#endif
