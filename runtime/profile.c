/* Switching a context's trace on and off, and writing it. */
#include "base/clock.h"
#include "runtime/context.h"
#include "runtime/world/world.h"

/* A counter is recorded only as it changes, and may have changed during the pause. */
static void resume_counters(const weft_context *context, int rank) {
    int64_t now = weft_now_ns();
    weft_trace_count(context->trace, "memory", rank, now, context->rank[rank].used_bytes);
    weft_trace_count(context->trace, "cache", rank, now, context->rank[rank].cache_bytes);
}

weft_status weft_context_record(weft_context *context, weft_recording what) {
    WEFT_NEED(context);
    WEFT_EXPECT(context->trace, WEFT_E_INVALID, "the context was created without a trace");
    WEFT_EXPECT((unsigned)what <= WEFT_RECORD_NOTHING, WEFT_E_INVALID, "%d is not a weft_recording",
                (int)what);
    weft_take_turn(context);
    bool was_paused = weft_trace_recording(context->trace) == WEFT_RECORD_NOTHING;
    weft_trace_set_recording(context->trace, what);
    for (int rank = context->first_local; weft_is_local(context, rank); rank++) {
        if (was_paused)
            resume_counters(context, rank);
        if (what == WEFT_RECORD_MEMORY)
            weft_snapshot_note_allocated(context->snapshot, rank, context->rank[rank].used_bytes);
    }
    weft_end_turn(context);
    return WEFT_OK;
}

weft_status weft_context_save_trace(weft_context *context, const char *path) {
    WEFT_NEED(context && path);
    WEFT_EXPECT(context->trace, WEFT_E_INVALID, "%s: the context was created without a trace",
                path);
    weft_text report = {0}, snapshot = {0};
    weft_status status = weft_snapshot_format(context->snapshot, &report);
    snapshot.failed = status != WEFT_OK; /* It would lack ranks. */
    if (context->first_local > 0)
        status = weft_status_first(status, weft_trace_format(context->trace, &report));
    if (context->world)
        status = weft_status_first(status, weft_world_collect(context->world, &report,
                                                              context->options.timeout,
                                                              context->cancelled));
    if (context->first_local == 0) {
        weft_snapshot_separate(&report, &snapshot);
        status = weft_status_first(status, weft_trace_write(context->trace, &report, path));
        status = weft_status_first(status, weft_snapshot_write(&snapshot, path));
    }
    weft_text_release(&report);
    weft_text_release(&snapshot);
    return status;
}
