/* Fetching what a later piece of work needs, a few lines at each step of the present one. */
#ifndef WEFT_KERNELS_CPU_LOOKAHEAD_H
#define WEFT_KERNELS_CPU_LOOKAHEAD_H

#include "kernels_src/cpu/memory.h"

enum { MOST_RANGES = 3 };

/* A stack: the range that was added last is fetched first. */
typedef struct lookahead {
    int64_t count;
    struct byte_range {
        const char *next, *end;
    } ranges[MOST_RANGES];
} lookahead;

static inline void look_ahead_to(lookahead *ahead, const void *start, int64_t bytes) {
    ahead->ranges[ahead->count++] = (struct byte_range){start, (const char *)start + bytes};
}

static inline void look_ahead_to_rows(lookahead *ahead, int64_t dtype, const void *data,
                                      int64_t first, int64_t count, int64_t width) {
    look_ahead_to(ahead, element(dtype, data, first * width), count * width * size_of(dtype));
}

/* The lines may run past a range's end. */
static inline void fetch_ahead(lookahead *ahead, int64_t lines) {
    if (ahead->count == 0)
        return;
    struct byte_range *range = &ahead->ranges[ahead->count - 1];
    for (int64_t i = 0; i < lines; i++)
        prefetch(range->next + i * LINE_BYTES);
    range->next += lines * LINE_BYTES;
    ahead->count -= range->next >= range->end;
}

#endif
