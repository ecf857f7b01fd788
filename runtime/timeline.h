/* Times one rank's run for the trace. Without a trace, every call returns at once. */
#ifndef WEFT_RUNTIME_TIMELINE_H
#define WEFT_RUNTIME_TIMELINE_H

#include "runtime/plan.h"

/* The marks are: the start, the end of the inputs, the end of each step, the end of the outputs. */
typedef struct weft_timeline {
    const weft_plan *plan;
    int rank;
    int64_t *times; /* Null without a trace. */
    size_t count;
    const void **steering; /* Per step and port: host copies for the cost rules. */
    weft_arena arena;
} weft_timeline;

weft_status weft_timeline_begin(weft_timeline *timeline, const weft_plan *plan, int rank);
weft_status weft_timeline_mark(weft_timeline *timeline);

/* Saves the inputs of a step on which its cost depends. */
weft_status weft_timeline_observe(weft_timeline *timeline, size_t step, const weft_address *slots);

/* Records what was marked, after a failure too, and frees the timeline. */
weft_status weft_timeline_end(weft_timeline *timeline, bool queue_finished);

#endif
