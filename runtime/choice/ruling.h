/* The verdict of a contest, as a context and the disk cache keep it. */
#ifndef WEFT_RUNTIME_CHOICE_RULING_H
#define WEFT_RUNTIME_CHOICE_RULING_H

#include "runtime/choice/contest.h"

#include <stdio.h>

enum { WEFT_REASON_BYTES = 400 };

typedef struct weft_ruling {
    uint32_t entrants, rejected; /* Sets of candidates. */
    int64_t winner;
    int64_t times_ns[WEFT_PLAIN]; /* 0 unless it was timed. */
    char reasons[WEFT_PLAIN][WEFT_REASON_BYTES];
} weft_ruling;

static inline unsigned weft_ruling_survivors(const weft_ruling *ruling) {
    return ruling->entrants & ~ruling->rejected;
}

/* If that was the winner, the first survivor takes its place. */
static inline void weft_ruling_reject(weft_ruling *ruling, weft_candidate candidate,
                                      const char *reason) {
    ruling->rejected |= 1U << candidate;
    (void)snprintf(ruling->reasons[candidate], WEFT_REASON_BYTES, "%s", reason);
    if (ruling->winner == candidate)
        ruling->winner = weft_first_of(weft_ruling_survivors(ruling));
}

#endif
