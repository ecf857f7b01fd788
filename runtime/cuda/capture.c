#include "runtime/cuda/capture.h"

/* The device is locked. A graph that is running is freed once it has ended. */
static void destroy_if_revoked(weft_cuda_capture *capture) {
    if (!capture->is_revoked || capture->use != WEFT_CAPTURE_IDLE || !capture->graph)
        return;
    (void)weft_cu.cuGraphExecDestroy(capture->graph);
    capture->graph = NULL;
}

/* Gives whether one is still being made. */
static bool revoke_all(const weft_cuda_device *device) {
    bool is_being_made = false;
    for (weft_cuda_capture *capture = device->captures; capture; capture = capture->next) {
        capture->is_revoked = true;
        destroy_if_revoked(capture);
        is_being_made |= capture->use == WEFT_CAPTURE_BEING_MADE;
    }
    return is_being_made;
}

void weft_cuda_revoke_captures(weft_cuda_device *device) {
    pthread_mutex_lock(&device->lock);
    while (revoke_all(device))
        pthread_cond_wait(&device->capture_rests, &device->lock);
    pthread_mutex_unlock(&device->lock);
}

static weft_status set_use(weft_cuda_capture *capture, weft_capture_use use) {
    pthread_mutex_lock(&capture->device->lock);
    bool is_revoked = capture->is_revoked;
    capture->use = is_revoked ? WEFT_CAPTURE_IDLE : use;
    destroy_if_revoked(capture);
    pthread_cond_broadcast(&capture->device->capture_rests);
    pthread_mutex_unlock(&capture->device->lock);
    WEFT_EXPECT(!is_revoked, WEFT_E_CANCELLED, "the ranks were stopped");
    return WEFT_OK;
}

static void enlist(weft_cuda_capture *capture) {
    weft_cuda_device *device = capture->device;
    pthread_mutex_lock(&device->lock);
    capture->next = device->captures;
    device->captures = capture;
    pthread_mutex_unlock(&device->lock);
}

static void delist(const weft_cuda_capture *capture) {
    weft_cuda_device *device = capture->device;
    pthread_mutex_lock(&device->lock);
    weft_cuda_capture **link = &device->captures;
    while (*link && *link != capture)
        link = &(*link)->next;
    if (*link)
        *link = capture->next;
    pthread_mutex_unlock(&device->lock);
}

static void destroy_handles(weft_cuda_capture *capture) {
    weft_status refusal = weft_cuda_enter(capture->device);
    if (capture->graph)
        (void)weft_cu.cuGraphExecDestroy(capture->graph);
    if (capture->base.staging)
        (void)weft_cu.cuMemFreeHost(capture->base.staging);
    weft_pending_release(capture->collectives.items, capture->collectives.count);
    weft_cuda_end_cleanup(refusal);
}

static void discard(weft_capture *opaque) {
    weft_cuda_capture *capture = (weft_cuda_capture *)opaque;
    if (!capture)
        return;
    delist(capture);
    destroy_handles(capture);
    free(capture->collectives.items);
    free(capture);
}

/* The rank's own stream is never captured. It may be the default one, which cannot be, or a
 * blocking one, whose capture would bar the default one to all other threads. */
static weft_status open_capture_queue(weft_cuda_device *device, bool with_side) {
    weft_queue *side = NULL;
    if (!device->capture_queue)
        WEFT_RETURN_IF(
            weft_cuda_open_own_queue(device, CU_STREAM_NON_BLOCKING, &device->capture_queue));
    return with_side ? weft_cuda_side_queue((weft_queue *)device->capture_queue, &side) : WEFT_OK;
}

static void direct_queues_to(const weft_cuda_device *device, weft_cuda_capture *capture) {
    for (weft_cuda_queue *queue = device->capture_queue; queue; queue = queue->side)
        queue->capturing = capture;
}

static weft_status start(weft_cuda_capture *capture, int64_t staging_bytes, bool communicates) {
    weft_cuda_device *device = capture->device;
    WEFT_RETURN_IF(open_capture_queue(device, communicates));
    if (staging_bytes)
        WEFT_RETURN_IF(WEFT_CU(cuMemHostAlloc, &capture->base.staging, (size_t)staging_bytes, 0));
    WEFT_RETURN_IF(WEFT_CU(cuStreamBeginCapture, device->capture_queue->stream,
                           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    capture->base.queue = (weft_queue *)device->capture_queue;
    direct_queues_to(device, capture);
    return WEFT_OK;
}

static weft_status begin(weft_device *device, int64_t staging_bytes, bool communicates,
                         weft_capture **out) {
    weft_cuda_capture *capture = calloc(1, sizeof *capture);
    if (!capture)
        return weft_out_of_memory();
    *capture =
        (weft_cuda_capture){.device = (weft_cuda_device *)device, .use = WEFT_CAPTURE_BEING_MADE};
    *out = &capture->base;
    WEFT_RETURN_IF(weft_cuda_enter(capture->device));
    weft_status status = start(capture, staging_bytes, communicates);
    if (status)
        return weft_cuda_leave(status);
    /* The context stays current, so that nothing can keep `end` from ending the capture. */
    if (communicates)
        enlist(capture);
    return WEFT_OK;
}

/* Takes and returns the outcome so far. */
static weft_status instantiate(weft_cuda_capture *capture, weft_status status) {
    CUgraph captured = NULL;
    CUstream stream = capture->device->capture_queue->stream;
    status = weft_status_first(status, WEFT_CU(cuStreamEndCapture, stream, &captured));
    /* Transfers keep the priority of their stream. */
    if (!status)
        status = WEFT_CU(cuGraphInstantiate, &capture->graph, captured,
                         CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    if (captured)
        (void)weft_cu.cuGraphDestroy(captured);
    return status;
}

static weft_status end(weft_capture *opaque, weft_status status) {
    weft_cuda_capture *capture = (weft_cuda_capture *)opaque;
    direct_queues_to(capture->device, NULL);
    status = instantiate(capture, status);
    return weft_cuda_leave(weft_status_first(status, set_use(capture, WEFT_CAPTURE_IDLE)));
}

static weft_status launch(weft_cuda_queue *queue, weft_cuda_capture *capture) {
    WEFT_RETURN_IF(set_use(capture, WEFT_CAPTURE_BEING_LAUNCHED));
    weft_status status = WEFT_CU(cuGraphLaunch, capture->graph, queue->stream);
    queue->replaying = status ? NULL : capture;
    return weft_status_first(status, set_use(capture, WEFT_CAPTURE_IDLE));
}

static weft_status replay(weft_queue *opaque, weft_capture *capture) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(launch(queue, (weft_cuda_capture *)capture));
}

static weft_status refuse_foreign_capture(weft_queue *opaque) {
    const weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    if (queue->owns_stream)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    WEFT_RETURN_IF(weft_cuda_leave(WEFT_CU(cuStreamIsCapturing, queue->stream, &state)));
    WEFT_EXPECT(state == CU_STREAM_CAPTURE_STATUS_NONE, WEFT_E_INVALID,
                "the caller's stream is being captured, but a run waits for its results: "
                "end the capture first");
    return WEFT_OK;
}

const weft_capturer weft_cuda_capturer = {
    .begin = begin,
    .end = end,
    .replay = replay,
    .discard = discard,
    .refuse_foreign_capture = refuse_foreign_capture,
};
