/* What each rank's memory held at its fullest, for the file beside a trace. Any thread may call. */
#ifndef WEFT_RUNTIME_SNAPSHOT_H
#define WEFT_RUNTIME_SNAPSHOT_H

#include "base/text.h"
#include "graph/type.h"

typedef struct weft_snapshot weft_snapshot;

/* A tensor, or a node's scratch memory, as one rank holds it. */
typedef struct weft_allocation {
    const char *node, *op;
    weft_type_name shape;
    int64_t bytes, offset; /* In the arena, or -1. */
    size_t first, last;    /* The nodes of a run during which it is in use. */
} weft_allocation;

/* The moment at which a run's activations are largest. */
typedef struct weft_peak {
    size_t node;
    const char *label;
    int64_t activation_bytes, allocated_bytes;
} weft_peak;

weft_status weft_snapshot_create(int ranks, weft_snapshot **out);
void weft_snapshot_destroy(weft_snapshot *snapshot);

/* Only ranks that have been noted appear in the file. */
void weft_snapshot_note_allocated(weft_snapshot *snapshot, int rank, int64_t bytes);

/* Keeps the allocations that are alive at `peak`, unless an earlier run's was as high. */
weft_status weft_snapshot_offer(weft_snapshot *snapshot, int rank, weft_peak peak,
                                const weft_allocation *allocations, size_t count);

/* Appends a line for each rank. It can be told from a trace's events, and travel among them. */
weft_status weft_snapshot_format(weft_snapshot *snapshot, weft_text *out);

/* Moves all such lines from `mixed` to the end of `lines`. */
void weft_snapshot_separate(weft_text *mixed, weft_text *lines);

/* Writes them beside the trace, if there are any. */
weft_status weft_snapshot_write(const weft_text *lines, const char *trace_path);

#endif
