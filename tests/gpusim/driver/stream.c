/* Streams and events. */
#include "driver/driver.h"

struct CUevent_st {
    sim_handle handle;
    bool timed;
    sim_mark recorded;           /* The latest record; no stream if there has been none. */
    sim_captured_point captured; /* The latest record instead, if that was in a capture. */
    uint64_t records;
    uint64_t nanoseconds;
};

static bool names_default(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY;
}

CUstream sim_find_stream(CUstream handle, int device) {
    CUcontext context = sim_context_of(device);
    CUstream stream = names_default(handle) ? context->default_stream : handle;
    bool valid = stream != CU_STREAM_PER_THREAD && sim_is_valid(stream, SIM_STREAM);
    return valid && stream->handle.context == context ? stream : NULL;
}

CUresult sim_use_stream(CUstream *stream) {
    *stream = sim_find_stream(*stream, sim_context()->device);
    SIM_REQUIRE(*stream, INVALID_HANDLE, "the stream is destroyed or of another context");
    return sim_check_capture(*stream);
}

CUresult sim_name_stream(CUstream *stream) {
    if (names_default(*stream)) {
        SIM_REQUIRE(sim_context(), INVALID_CONTEXT, "no context is current on this thread");
        *stream = sim_context()->default_stream;
    }
    SIM_REQUIRE(*stream != CU_STREAM_PER_THREAD && sim_is_valid(*stream, SIM_STREAM),
                INVALID_HANDLE, "the stream is destroyed");
    return CUDA_SUCCESS;
}

/* Waiting for a created stream, unlike queueing work on it, needs no current context. */
static CUresult use_any_stream(CUstream *stream) {
    SIM_TRY(sim_sticky_fault);
    SIM_TRY(sim_name_stream(stream));
    return sim_check_capture(*stream);
}

static CUresult use_stream_from_host(CUstream *stream) {
    SIM_TRY(use_any_stream(stream));
    SIM_TRY(sim_forbid_captured_stream(*stream));
    return sim_forbid_while_capturing();
}

static gpusim_counters *counters_of(const sim_handle *handle) {
    return sim_counters(handle->context->device);
}

SIM_EXPORT CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE_POINTER(phStream);
    SIM_REQUIRE(Flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags %u", Flags);
    *phStream = sim_new_stream(sim_context());
    (*phStream)->non_blocking = Flags == CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    SIM_ENTER(CONTEXT);
    if (leastPriority)
        *leastPriority = 0;
    if (greatestPriority)
        *greatestPriority = -5;
    return CUDA_SUCCESS;
}

/* A priority promises no order, so it changes nothing here. */
SIM_EXPORT CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags,
                                               int priority) {
    (void)priority;
    return cuStreamCreate(phStream, flags);
}

/* Work already queued still runs. */
SIM_EXPORT CUresult cuStreamDestroy(CUstream hStream) {
    SIM_ENTER(INIT);
    SIM_REQUIRE(!names_default(hStream), INVALID_HANDLE, "that is the default stream");
    SIM_TRY(use_any_stream(&hStream));
    SIM_TRY(sim_forbid_captured_stream(hStream));
    hStream->handle.kind = 0;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamSynchronize(CUstream hStream) {
    SIM_ENTER(INIT);
    SIM_TRY(use_stream_from_host(&hStream));
    counters_of(&hStream->handle)->host_syncs++;
    return sim_run_until(sim_stream_end(hStream));
}

SIM_EXPORT CUresult cuStreamQuery(CUstream hStream) {
    SIM_ENTER(INIT);
    SIM_TRY(use_stream_from_host(&hStream));
    counters_of(&hStream->handle)->host_polls++;
    return sim_try_until(sim_stream_end(hStream));
}

static CUresult use_event(CUevent event) {
    SIM_TRY(sim_sticky_fault);
    SIM_REQUIRE(sim_is_valid(event, SIM_EVENT), INVALID_HANDLE, "the event is null or destroyed");
    return CUDA_SUCCESS;
}

static CUresult use_event_from_host(CUevent event) {
    SIM_TRY(use_event(event));
    SIM_TRY(sim_forbid_captured_event(event->captured));
    return sim_forbid_while_capturing();
}

SIM_EXPORT CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags) {
    SIM_ENTER(INIT);
    SIM_REQUIRE(Flags == 0, INVALID_VALUE, "unknown flags %u", Flags);
    SIM_TRY(use_any_stream(&hStream));
    SIM_TRY(use_event(hEvent));
    if (hEvent->captured.capture || (hStream->capture && hEvent->records))
        return sim_capture_wait(hStream, hEvent->captured);
    sim_enqueue_wait(hStream, hEvent->recorded);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE_POINTER(phEvent);
    SIM_REQUIRE(Flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), INVALID_VALUE,
                "unknown flags %u", Flags);
    *phEvent = sim_new_handle(SIM_EVENT, sizeof **phEvent, sim_context());
    (*phEvent)->timed = !(Flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventDestroy(CUevent hEvent) {
    SIM_ENTER(INIT);
    SIM_TRY(use_event(hEvent));
    hEvent->handle.kind = 0;
    return CUDA_SUCCESS;
}

typedef struct record_work {
    CUevent event;
    uint64_t number;
} record_work;

static void run_record(void *data) {
    const record_work *record = data;
    if (record->number == record->event->records)
        record->event->nanoseconds = sim_event_time(record->event->handle.context);
}

static void queue_record(CUevent event, CUstream stream) {
    record_work *record = sim_alloc(sizeof *record);
    *record = (record_work){event, ++event->records};
    sim_enqueue(stream, run_record, record);
    event->recorded = (sim_mark){stream, stream->enqueued};
}

static void replay_record(void *data, CUstream stream) {
    queue_record(((const record_work *)data)->event, stream);
}

/* An external record is a node of its graph, and is made anew by each launch. */
static CUresult record_event(CUevent event, CUstream stream, bool external) {
    static const sim_captured_work node = {replay_record, free};
    SIM_TRY(use_any_stream(&stream));
    SIM_TRY(use_event(event));
    SIM_REQUIRE(event->handle.context == stream->handle.context, INVALID_HANDLE,
                "the event and the stream are of different contexts");
    SIM_REQUIRE(!external || stream->capture, ILLEGAL_STATE, "the stream is not being captured");
    event->captured = external ? (sim_captured_point){0} : sim_capture_point(stream);
    if (external) {
        record_work *record = sim_alloc(sizeof *record);
        record->event = event;
        sim_capture_work(stream, &node, record);
    } else if (!stream->capture) {
        queue_record(event, stream);
    }
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    SIM_ENTER(INIT);
    return record_event(hEvent, hStream, false);
}

SIM_EXPORT CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned int flags) {
    SIM_ENTER(INIT);
    SIM_REQUIRE(flags <= CU_EVENT_RECORD_EXTERNAL, INVALID_VALUE, "unknown flags %u", flags);
    return record_event(hEvent, hStream, flags == CU_EVENT_RECORD_EXTERNAL);
}

SIM_EXPORT CUresult cuEventSynchronize(CUevent hEvent) {
    SIM_ENTER(INIT);
    SIM_TRY(use_event_from_host(hEvent));
    counters_of(&hEvent->handle)->host_syncs++;
    return sim_run_until(hEvent->recorded);
}

SIM_EXPORT CUresult cuEventQuery(CUevent hEvent) {
    SIM_ENTER(INIT);
    SIM_TRY(use_event_from_host(hEvent));
    counters_of(&hEvent->handle)->host_polls++;
    return sim_try_until(hEvent->recorded);
}

SIM_EXPORT CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(pMilliseconds);
    SIM_TRY(use_event_from_host(hStart));
    SIM_TRY(use_event_from_host(hEnd));
    SIM_REQUIRE(hStart->timed && hEnd->timed && hStart->records && hEnd->records &&
                    hStart->handle.context == hEnd->handle.context,
                INVALID_HANDLE, "both events must be timed, recorded and of one context");
    if (!sim_is_reached(hStart->recorded) || !sim_is_reached(hEnd->recorded))
        return CUDA_ERROR_NOT_READY;
    *pMilliseconds = (float)((double)(int64_t)(hEnd->nanoseconds - hStart->nanoseconds) / 1e6);
    return CUDA_SUCCESS;
}
