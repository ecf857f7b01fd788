/* Times one rank's run for the trace. While nothing is recorded, every call returns at once. */
#ifndef WEFT_RUNTIME_TIMELINE_H
#define WEFT_RUNTIME_TIMELINE_H

#include "runtime/step.h"

typedef enum weft_span_kind {
    WEFT_SPAN_IDLE,
    WEFT_SPAN_INPUTS,
    WEFT_SPAN_OUTPUTS,
    WEFT_SPAN_STEP,
    WEFT_SPAN_WAIT, /* Of the compute queue, for a transfer's step. */
} weft_span_kind;

/* What a queue did between one mark and the next. */
typedef struct weft_span {
    weft_span_kind kind;
    const weft_step *step;
} weft_span;

typedef struct weft_track {
    weft_queue *queue;
    weft_span *spans; /* Per mark: the span that it ends. */
    int64_t *times;
    size_t count;
} weft_track;

typedef struct weft_timeline {
    const weft_plan *plan;
    int rank;
    size_t first_node;             /* Of the run: a backward call skips the forward nodes. */
    weft_track compute, transfers; /* Each is marked by one thread at a time. */
    const void **steering;         /* Per value: a host copy for the cost rules, or null. */
    int64_t *exposed_ns;           /* Per step: how long the compute queue waited for it. */
    weft_arena arena;
} weft_timeline;

weft_status weft_timeline_begin(weft_timeline *timeline, const weft_plan *plan, int rank,
                                size_t first_node);

/* Ends a span on a track, once `site`'s queue gets here. */
weft_status weft_timeline_mark(weft_track *track, const weft_site *site, weft_span span);

/* Whether the node's cost depends on input `port`, and that value has not been saved yet. */
bool weft_timeline_wants(const weft_timeline *timeline, const weft_node *node, int port);

/* Copies a value to the host, which makes the host wait for the queue. */
weft_status weft_timeline_save(weft_timeline *timeline, weft_value value, weft_address address);

/* Records what was marked, after a failure too, and frees the timeline. */
weft_status weft_timeline_end(weft_timeline *timeline, bool queues_finished);

#endif
