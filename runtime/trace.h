/* Events for a Chrome trace. Any thread may record; a null or paused trace records nothing. */
#ifndef WEFT_RUNTIME_TRACE_H
#define WEFT_RUNTIME_TRACE_H

#include "base/text.h"

#include <weft/runtime.h>

typedef struct weft_trace weft_trace;

/* The rows of a rank's timeline. Kernels compile in parallel, on rows from WEFT_LANE_COMPILE on. */
enum { WEFT_LANE_QUEUE, WEFT_LANE_TRANSFERS, WEFT_LANE_PASSES, WEFT_LANE_COMPILE };

typedef struct weft_event_arg {
    const char *name; /* A literal. Null ends the list. */
    const char *text; /* Null for a number. */
    int64_t number;
} weft_event_arg;

typedef struct weft_event {
    const char *category; /* A literal. Null for a counter, which has no duration. */
    const char *name;
    int rank, lane;
    int64_t begin_ns, end_ns;
    weft_event_arg args[4];
    bool overlaps; /* It need not nest among its neighbours, so it has no lane. */
} weft_event;

weft_status weft_trace_create(int ranks, weft_trace **out);
void weft_trace_destroy(weft_trace *trace);

/* Copies the event. If memory runs out, writing reports it. */
void weft_trace_record(weft_trace *trace, weft_event event);

/* Records a counter's new value. */
void weft_trace_count(weft_trace *trace, const char *name, int rank, int64_t at_ns, int64_t bytes);

/* A new trace records events. */
weft_recording weft_trace_recording(const weft_trace *trace);
void weft_trace_set_recording(weft_trace *trace, weft_recording what);

/* For the trace of one process among several: all its events are those of `rank`, and its times
 * count from `origin_ns`. */
void weft_trace_assign(weft_trace *trace, int rank, int64_t origin_ns);
int64_t weft_trace_origin(const weft_trace *trace);

/* Drops the oldest events of the queues beyond `count`, and notes how many in a counter. */
void weft_trace_keep_newest(weft_trace *trace, size_t count);

/* Appends the events, for another process to write. */
weft_status weft_trace_format(weft_trace *trace, weft_text *out);
weft_status weft_trace_write(weft_trace *trace, const weft_text *of_others, const char *path);

#endif
