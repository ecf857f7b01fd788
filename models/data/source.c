#include "models/data/source.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/signature.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

enum { READ_SIZE = 1 << 16, PATIENCE_MS = 100 };

weft_status weft_meter_report(const weft_meter *meter) {
    int64_t done = meter->total ? weft_min(meter->done, meter->total) : meter->done;
    WEFT_EXPECT(!meter->report || meter->report(meter->user, "packing", done, meter->total),
                WEFT_E_CANCELLED, "cancelled");
    return WEFT_OK;
}

/* Returns the new size. */
static size_t unify_line_ends(weft_source *source, char *text, size_t size) {
    if (!source->after_return && !memchr(text, '\r', size))
        return size;
    size_t kept = 0;
    for (size_t i = 0; i < size; i++) {
        bool is_return = text[i] == '\r';
        if (is_return)
            text[kept++] = '\n';
        else if (text[i] != '\n' || !source->after_return)
            text[kept++] = text[i];
        source->after_return = is_return;
    }
    return kept;
}

/* It may read nothing: a silent pipe must not keep the caller from cancelling. */
static weft_status read_more(weft_source *source) {
    if (source->taken) {
        source->buffer.count -= source->taken;
        memmove(source->buffer.items, source->buffer.items + source->taken, source->buffer.count);
        source->taken = 0;
    }
    WEFT_RETURN_IF(WEFT_RESERVE(&source->buffer, source->buffer.count + READ_SIZE));
    if (poll(&(struct pollfd){source->descriptor, POLLIN}, 1, PATIENCE_MS) > 0) {
        char *room = source->buffer.items + source->buffer.count;
        ssize_t size = read(source->descriptor, room, READ_SIZE);
        if (size < 0 && errno != EINTR && errno != EAGAIN)
            return weft_file_error(source->name, "read");
        source->has_ended = size == 0;
        if (size > 0) {
            source->meter->done += size;
            source->buffer.count += unify_line_ends(source, room, (size_t)size);
        }
    }
    return weft_meter_report(source->meter);
}

weft_status weft_source_peek(weft_source *source, size_t size, weft_slice *out) {
    while (source->buffer.count - source->taken < size && !source->has_ended)
        WEFT_RETURN_IF(read_more(source));
    size_t left = source->buffer.count - source->taken;
    *out = (weft_slice){source->buffer.items + source->taken, left < size ? left : size};
    return WEFT_OK;
}

weft_status weft_source_open(const char *path, weft_meter *meter, weft_source *out) {
    bool is_piped = weft_is_standard_input(path);
    *out = (weft_source){.name = is_piped ? "standard input" : path, .meter = meter};
    out->descriptor = is_piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                               : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (out->descriptor < 0)
        return weft_file_error(out->name, "open");
    out->is_open = true;
    weft_slice head = {0};
    WEFT_RETURN_IF(weft_source_peek(out, 3, &head));
    out->taken = weft_byte_order_mark(head.data, head.size);
    return WEFT_OK;
}

void weft_source_close(weft_source *source) {
    if (source->is_open)
        close(source->descriptor);
    free(source->buffer.items);
    weft_status_free(source->failure);
    *source = (weft_source){0};
}

weft_status weft_source_line(weft_source *source, weft_slice *out) {
    for (size_t searched = 0;;) {
        const char *start = source->buffer.items + source->taken;
        size_t left = source->buffer.count - source->taken;
        const char *end = memchr(start + searched, '\n', left - searched);
        if (end || source->has_ended) {
            *out = (weft_slice){left ? start : NULL, end ? (size_t)(end - start) : left};
            source->taken += out->size + (end != NULL);
            source->line++;
            return WEFT_OK;
        }
        WEFT_EXPECT(left <= WEFT_MAX_TEXT_BYTES, WEFT_E_RANGE,
                    "%s: line %zu: longer than the limit of %d MiB", source->name, source->line + 1,
                    WEFT_MAX_TEXT_BYTES >> 20);
        searched = left;
        WEFT_RETURN_IF(read_more(source));
    }
}

static ssize_t read_stream(void *cookie, char *to, size_t size) {
    weft_source *source = cookie;
    weft_slice next = {"", 0};
    if (source->failure || (source->failure = weft_source_peek(source, size, &next)))
        return -1;
    memcpy(to, next.data, next.size);
    source->taken += next.size;
    return (ssize_t)next.size;
}

FILE *weft_source_stream(weft_source *source) {
    return fopencookie(source, "r", (cookie_io_functions_t){.read = read_stream});
}
