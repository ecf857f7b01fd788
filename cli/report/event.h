/* One event of a trace, as docs/trace.md describes it. */
#ifndef WEFT_CLI_REPORT_EVENT_H
#define WEFT_CLI_REPORT_EVENT_H

#include "command.h"

typedef enum event_kind {
    EVENT_KERNEL,
    EVENT_COMM,
    EVENT_IO,
    EVENT_PASS,
    EVENT_COMPILE,
    EVENT_COUNTER,
    EVENT_UNUSED,  /* Names of ranks and queues, and the lives of tensors. */
    EVENT_FOREIGN, /* Not a kind that weft writes. */
} event_kind;

enum { LANE_COMPUTE, LANE_TRANSFERS };

/* Texts belong to the JSON, and are empty if absent. Numbers are doubles, since a large job's sums
 * outgrow 64 bits. */
typedef struct trace_event {
    event_kind kind;
    const char *category, *name;
    int rank, lane;
    double begin_ns, duration_ns;
    const char *node;
    const char *outcome; /* A pass's status, or a compile's "hit" or "miss". */
    const char *remark;  /* A pass's reason, a node's note, or the title of a run's plan. */
    double flops, bytes, exposed_ns;
    double dropped; /* The events that a counter says were lost. */
    bool begins_run;
    int plan; /* If it begins a run. 0 is unknown. */
} trace_event;

weft_status decode_event(const json_t *json, trace_event *out);

#endif
