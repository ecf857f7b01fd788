/* Stream capture and its rules. A call that breaks one invalidates the capture, which then refuses
 * all work until it is ended. */
#include "driver/capture.h"

#include <pthread.h>

/* A handle, so that it stays for the events that still name it. */
struct sim_capture {
    sim_handle handle;
    sim_capture *next_open;
    sim_recording *recording; /* Null once ended. */
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
    CUstream streams[SIM_MAX_BRANCHES];
    uint32_t work_seen[SIM_MAX_BRANCHES][SIM_MAX_BRANCHES]; /* By each branch, of each branch. */
};

static sim_capture *open_captures;

#define REQUIRE_OR_INVALIDATE(capture, condition, code, ...)    \
    do {                                                        \
        bool holds = (condition);                               \
        (capture)->invalidated |= !holds;                       \
        SIM_REQUIRE(holds, STREAM_CAPTURE_##code, __VA_ARGS__); \
    } while (0)

static CUcontext context_of(const sim_capture *capture) {
    return capture->handle.context;
}

static bool is_own(const sim_capture *capture) {
    return pthread_equal(capture->thread, pthread_self());
}

CUresult sim_forbid_while_capturing(void) {
    for (sim_capture *capture = open_captures; capture; capture = capture->next_open)
        REQUIRE_OR_INVALIDATE(
            capture,
            capture->mode != CU_STREAM_CAPTURE_MODE_GLOBAL &&
                (capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || !is_own(capture)),
            UNSUPPORTED, "the call is not allowed during a capture");
    return CUDA_SUCCESS;
}

CUresult sim_forbid_captured_stream(CUstream stream) {
    SIM_TRY(sim_check_capture(stream));
    if (stream->capture)
        REQUIRE_OR_INVALIDATE(stream->capture, false, UNSUPPORTED, "the stream is being captured");
    return CUDA_SUCCESS;
}

CUresult sim_forbid_captured_context(CUcontext context) {
    for (sim_capture *capture = open_captures; capture; capture = capture->next_open)
        REQUIRE_OR_INVALIDATE(capture, context_of(capture) != context, UNSUPPORTED,
                              "a stream of the context is being captured");
    return CUDA_SUCCESS;
}

CUresult sim_forbid_captured_event(sim_captured_point point) {
    if (point.capture)
        point.capture->invalidated = true;
    SIM_REQUIRE(!point.capture, CAPTURED_EVENT, "the event was last recorded in a capture");
    return CUDA_SUCCESS;
}

/* A capture with a stream that the default one would wait for. */
static sim_capture *capture_blocking(CUstream stream) {
    for (sim_capture *capture = open_captures; stream->is_default && capture;
         capture = capture->next_open) {
        for (uint32_t branch = 0; branch < capture->recording->branches; branch++) {
            if (context_of(capture) == stream->handle.context &&
                !capture->streams[branch]->non_blocking)
                return capture;
        }
    }
    return NULL;
}

CUresult sim_check_capture(CUstream stream) {
    sim_capture *blocking = capture_blocking(stream);
    if (blocking)
        REQUIRE_OR_INVALIDATE(blocking, false, IMPLICIT,
                              "the default stream would wait for one that is being captured");
    SIM_REQUIRE(!stream->capture || !stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED,
                "an earlier error has invalidated the capture");
    return CUDA_SUCCESS;
}

const sim_capture *sim_capture_of(CUstream stream) {
    return stream->capture;
}

static sim_captured_point add_node(CUstream stream, sim_node node) {
    sim_capture *capture = stream->capture;
    uint32_t *seen = capture->work_seen[stream->branch];
    seen[stream->branch] += node.run || node.foreign;
    node.branch = stream->branch;
    memcpy(node.work_before, seen, sizeof node.work_before);
    *SIM_APPEND(capture->recording->nodes) = node;
    return (sim_captured_point){capture, capture->recording->nodes.count - 1};
}

void sim_submit(CUstream stream, void (*run)(void *data), void *data, size_t bytes) {
    if (stream->capture)
        add_node(stream, (sim_node){.run = run, .data = data, .bytes = bytes});
    else
        sim_enqueue(stream, run, data);
}

void sim_capture_work(CUstream stream, const sim_captured_work *work, void *data) {
    add_node(stream, (sim_node){.foreign = work, .data = data});
}

sim_captured_point sim_capture_point(CUstream stream) {
    return stream->capture ? add_node(stream, (sim_node){0}) : (sim_captured_point){0};
}

static void add_wait(CUstream stream, size_t awaited) {
    uint32_t *seen = stream->capture->work_seen[stream->branch];
    const uint32_t *more = stream->capture->recording->nodes.items[awaited].work_before;
    for (int branch = 0; branch < SIM_MAX_BRANCHES; branch++)
        seen[branch] = more[branch] > seen[branch] ? more[branch] : seen[branch];
    add_node(stream, (sim_node){.waits = true, .awaited = awaited});
}

void sim_capture_order(CUstream later, CUstream earlier) {
    if (later != earlier)
        add_wait(later, sim_capture_point(earlier).node);
}

static void join(sim_capture *capture, CUstream stream) {
    stream->capture = capture;
    stream->branch = capture->recording->branches++;
    capture->streams[stream->branch] = stream;
}

CUresult sim_capture_wait(CUstream stream, sim_captured_point point) {
    sim_capture *capture = point.capture;
    if (!capture)
        REQUIRE_OR_INVALIDATE(stream->capture, false, ISOLATION,
                              "the event was recorded outside the capture");
    if (!capture->recording)
        return sim_forbid_captured_event(point);
    SIM_REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED,
                "an earlier error has invalidated the event's capture");
    if (stream->capture && stream->capture != capture) {
        stream->capture->invalidated = true;
        REQUIRE_OR_INVALIDATE(capture, false, MERGE, "the event is of another capture");
    }
    if (!stream->capture) {
        REQUIRE_OR_INVALIDATE(capture, !stream->is_default, IMPLICIT,
                              "the default stream cannot join a capture");
        SIM_REQUIRE(stream->handle.context == context_of(capture) &&
                        capture->recording->branches < SIM_MAX_BRANCHES,
                    NOT_SUPPORTED, "a simulated capture has one device and at most %d streams",
                    SIM_MAX_BRANCHES);
        join(capture, stream);
    }
    add_wait(stream, point.node);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE((unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "unknown mode %d",
                mode);
    SIM_TRY(sim_name_stream(&hStream));
    SIM_REQUIRE(!hStream->is_default, STREAM_CAPTURE_UNSUPPORTED,
                "the default stream cannot be captured");
    SIM_REQUIRE(!hStream->capture, ILLEGAL_STATE, "the stream is being captured already");
    sim_capture *capture = sim_new_handle(0, sizeof *capture, hStream->handle.context);
    capture->next_open = open_captures;
    capture->mode = mode;
    capture->thread = pthread_self();
    capture->recording = sim_alloc(sizeof(sim_recording));
    capture->recording->references = 1;
    open_captures = capture;
    join(capture, hStream);
    return CUDA_SUCCESS;
}

/* The caller takes over the recording. */
static sim_recording *close_capture(sim_capture *capture) {
    sim_recording *recording = capture->recording;
    for (uint32_t branch = 0; branch < recording->branches; branch++)
        capture->streams[branch]->capture = NULL;
    sim_capture **link = &open_captures;
    while (*link != capture)
        link = &(*link)->next_open;
    *link = capture->next_open;
    capture->recording = NULL;
    return recording;
}

void sim_abandon_captures(CUcontext context) {
    for (sim_capture *capture = open_captures; capture; capture = capture->next_open) {
        if (!context || context_of(capture) == context)
            sim_release_recording(close_capture(capture));
    }
}

static CUresult check_complete(const sim_capture *capture) {
    SIM_REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || is_own(capture),
                STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    SIM_REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED,
                "an earlier error has invalidated the capture");
    for (uint32_t branch = 1; branch < capture->recording->branches; branch++)
        SIM_REQUIRE(capture->work_seen[0][branch] == capture->work_seen[branch][branch],
                    STREAM_CAPTURE_UNJOINED, "another stream has work that was not joined back");
    return CUDA_SUCCESS;
}

/* The capture ends even if the call fails, by plan or for a fault. */
SIM_EXPORT CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    SIM_LOCKED;
    CUresult result = sim_enter(__func__, SIM_NEEDS_CONTEXT);
    if (phGraph)
        *phGraph = NULL;
    SIM_TRY(sim_name_stream(&hStream));
    sim_capture *capture = hStream->capture;
    SIM_REQUIRE(capture, ILLEGAL_STATE, "the stream is not being captured");
    REQUIRE_OR_INVALIDATE(capture, hStream->branch == 0, UNMATCHED,
                          "the capture began on another stream");
    if (result == CUDA_SUCCESS)
        result = check_complete(capture);
    sim_recording *recording = close_capture(capture);
    if (result == CUDA_SUCCESS && phGraph)
        *phGraph = sim_new_graph(recording, hStream->handle.context);
    sim_release_recording(recording);
    return result;
}

SIM_EXPORT CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(captureStatus);
    SIM_TRY(sim_name_stream(&hStream));
    SIM_REQUIRE(!capture_blocking(hStream), STREAM_CAPTURE_IMPLICIT,
                "a blocking stream is being captured");
    *captureStatus = !hStream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                     : hStream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}
