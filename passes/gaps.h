/* The free stretches of an arena. Every call takes logarithmic time. A zeroed set is empty. */
#ifndef WEFT_PASSES_GAPS_H
#define WEFT_PASSES_GAPS_H

#include "base/status.h"

typedef struct weft_gap {
    int64_t begin, end;
} weft_gap;

typedef struct weft_gaps {
    void *by_place, *by_size; /* Trees of <search.h> over the same gaps, which never touch. */
} weft_gaps;

static inline int64_t weft_gap_bytes(weft_gap gap) {
    return gap.end - gap.begin;
}

/* Joins `freed` with the gaps that it touches. */
weft_status weft_gaps_add(weft_gaps *gaps, weft_gap freed);

/* Removes `taken`, which must lie within one gap. */
weft_status weft_gaps_take(weft_gaps *gaps, weft_gap taken);

/* These give an empty gap if there is none, and the first of several of one size. */
weft_gap weft_gaps_smallest(const weft_gaps *gaps, int64_t least_bytes);
weft_gap weft_gaps_largest(const weft_gaps *gaps);
weft_gap weft_gaps_last(const weft_gaps *gaps);

void weft_gaps_release(weft_gaps *gaps);

#endif
