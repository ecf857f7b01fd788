/* The trials of one contest: checks against the plain kernels, and then a race. */
#ifndef WEFT_RUNTIME_CHOICE_JUDGE_H
#define WEFT_RUNTIME_CHOICE_JUDGE_H

#include "runtime/choice/rig.h"
#include "runtime/choice/ruling.h"

/* It must not move. A zeroed one is released. */
typedef struct weft_judge {
    weft_context *context;
    const weft_contest *contest;
    /* A larger trial runs only if the last one suggests that its runs take no longer than this. */
    int64_t patience_ns;
    weft_ruling ruling;
    weft_status doubt;  /* Why nothing could be checked. The winner is then the first entrant. */
    bool is_temporary;  /* A candidate failed for lack of memory, which may pass. */
    bool has_lost_card; /* The last candidate that was rejected left it unable to work. */
    weft_rig rig;
} weft_judge;

/* Queues the kernels of the first check. The caller has set the members up to `ruling`. */
void weft_judge_prepare(weft_judge *judge);

/* After those are built. An error means that the card or the compiler has failed altogether. */
weft_status weft_judge_decide(weft_judge *judge);

void weft_judge_release(weft_judge *judge);

#endif
