/* A smaller call that runs the same kernels as a contest's. */
#ifndef WEFT_RUNTIME_CHOICE_SPECIMEN_H
#define WEFT_RUNTIME_CHOICE_SPECIMEN_H

#include "runtime/choice/contest.h"

typedef struct weft_specimen {
    weft_node node;
    weft_type in[WEFT_MAX_INPUTS], out[WEFT_MAX_OUTPUTS]; /* Global. */
    weft_dtype storage[WEFT_MAX_INPUTS];
    int rank, ranks;
    int processors[WEFT_CANDIDATES]; /* With these, each entrant takes its kernels of the contest.
                                      */
    int64_t work, bytes;             /* Work is flops, and some more for each byte. */
} weft_specimen;

typedef enum weft_purpose {
    WEFT_TO_CHECK, /* With ragged edges, and few processors, so that each takes several tiles. */
    WEFT_TO_TIME,  /* With all of the card's processors. */
} weft_purpose;

/* Shrinks the contest's call towards `work`, for a set of its entrants. The kernels may not allow
 * all of that. */
weft_status weft_specimen_make(const weft_contest *contest, unsigned entrants, weft_purpose purpose,
                               int64_t work, weft_specimen *out);

/* The call points into the specimen. */
void weft_specimen_call(const weft_specimen *specimen, weft_call *out);

#endif
