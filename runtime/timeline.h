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
    const void **steering; /* Per value: a host copy for the cost rules, or null. */
    weft_arena arena;
} weft_timeline;

weft_status weft_timeline_begin(weft_timeline *timeline, const weft_plan *plan, int rank);
weft_status weft_timeline_mark(weft_timeline *timeline);

/* Whether the node's cost depends on input `port`, and that value has not been saved yet. */
bool weft_timeline_wants(const weft_timeline *timeline, const weft_node *node, int port);

/* Copies a value to the host, which makes the host wait for the queue. */
weft_status weft_timeline_save(weft_timeline *timeline, weft_value value, weft_address address);

/* Records what was marked, after a failure too, and frees the timeline. */
weft_status weft_timeline_end(weft_timeline *timeline, bool queue_finished);

#endif
