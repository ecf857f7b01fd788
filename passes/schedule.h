/* What the two halves of the schedule pass share: an order of the nodes, and what each costs. */
#ifndef WEFT_PASSES_SCHEDULE_H
#define WEFT_PASSES_SCHEDULE_H

#include "passes/pass.h"

typedef struct weft_task {
    const weft_node *node;
    bool computes;   /* It is neither a collective nor a view. */
    bool may_hide;   /* A collective that is worth a place on the transfer queue. */
    bool prefetches; /* A collective whose result adds to the memory in use once it starts. */
    bool touches_state;
    /* Of a computation: its flops. Of a collective: the flops that would surely hide it. */
    double flops;
    double bytes;        /* That a computation moves, or that a collective reads. */
    double result_bytes; /* Of a collective. */
} weft_task;

/* One phase of a graph. Positions run from `begin` to `end`. */
typedef struct weft_schedule {
    const weft_graph *graph;
    weft_value *owners;
    int32_t *uses;    /* Per owner: by nodes other than views, and by outputs. */
    weft_task *tasks; /* Per node. */
    int32_t *order;   /* Per position: a node. */
    int32_t begin, end;
} weft_schedule;

static inline weft_task *weft_task_at(const weft_schedule *s, int32_t position) {
    return &s->tasks[s->order[position]];
}

/* Whether a task reads the memory of `value`. */
static inline bool weft_task_reads(const weft_schedule *s, const weft_task *task,
                                   weft_value value) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (task->node->in[port] && s->owners[task->node->in[port]] == s->owners[value])
            return true;
    return false;
}

/* Changes the order so that computations stand between transfers and their readers. */
weft_status weft_schedule_arrange(weft_schedule *s);

#endif
