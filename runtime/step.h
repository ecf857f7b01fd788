/* Lowers and carries out one step of a rank's program. */
#ifndef WEFT_RUNTIME_STEP_H
#define WEFT_RUNTIME_STEP_H

#include "runtime/plan.h"

/* As weft_lower, and plans the step's rounds if it is an exchange. */
weft_status weft_step_lower(const weft_context *context, weft_lowering *lowering, weft_step *step);

/* Where a step runs. */
typedef struct weft_site {
    const weft_plan *plan;
    int rank;
    weft_queue *queue;
    bool background;           /* On a transfer thread. */
    const weft_ranges *ranges; /* Null unless a profiler is attached. */
} weft_site;

/* Where input `port` of a step lies during the present run. */
weft_address weft_step_input(const weft_site *site, const weft_step *step, int port);

/* Errors name the node. */
weft_status weft_step_run(const weft_site *site, const weft_step *step);

#endif
