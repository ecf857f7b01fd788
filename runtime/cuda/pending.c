#include "runtime/cuda/pending.h"

#include "runtime/cuda/capture.h"

static const weft_cuda_queue *queue_of(const weft_meeting *meeting) {
    return (const weft_cuda_queue *)meeting->queue;
}

static weft_pending_collective *newest(weft_pending *pending, const weft_meeting *meeting) {
    weft_cuda_capture *capture = queue_of(meeting)->capturing;
    return capture ? &capture->collectives.items[capture->collectives.count - 1]
                   : &pending->ring[(pending->oldest + pending->count) % WEFT_MOST_PENDING];
}

/* An external record becomes a node of the graph, and so happens in each replay. */
static weft_status record(CUevent *event, const weft_meeting *meeting) {
    const weft_cuda_queue *queue = queue_of(meeting);
    if (!*event)
        WEFT_RETURN_IF(WEFT_CU(cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
    if (queue->capturing)
        return WEFT_CU(cuEventRecordWithFlags, *event, queue->stream, CU_EVENT_RECORD_EXTERNAL);
    return WEFT_CU(cuEventRecord, *event, queue->stream);
}

weft_status weft_pending_begin(weft_pending *pending, const weft_meeting *meeting, int64_t number) {
    weft_cuda_capture *capture = queue_of(meeting)->capturing;
    if (capture)
        WEFT_RETURN_IF(WEFT_PUSH(&capture->collectives, (weft_pending_collective){0}));
    weft_pending_collective *entry = newest(pending, meeting);
    entry->collective = meeting->collective;
    entry->node = meeting->node;
    entry->number = number;
    return record(&entry->reached, meeting);
}

weft_status weft_pending_end(weft_pending *pending, const weft_meeting *meeting) {
    WEFT_RETURN_IF(record(&newest(pending, meeting)->ended, meeting));
    pending->count += !queue_of(meeting)->capturing;
    return WEFT_OK;
}

static weft_status has_happened(CUevent event, bool *out) {
    CUresult result = weft_cu.cuEventQuery(event);
    *out = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? WEFT_OK : weft_cuda_check(result, "cuEventQuery");
}

static weft_status inspect(const weft_pending_collective *entry, bool *ended,
                           const weft_pending_collective **stuck) {
    bool reached = false;
    WEFT_RETURN_IF(has_happened(entry->ended, ended));
    if (!*ended)
        WEFT_RETURN_IF(has_happened(entry->reached, &reached));
    *stuck = reached ? entry : NULL;
    return WEFT_OK;
}

weft_status weft_pending_update(weft_pending *pending, const weft_pending_collective **stuck) {
    *stuck = NULL;
    for (bool ended = true; ended && pending->count > 0; pending->count -= ended) {
        WEFT_RETURN_IF(inspect(&pending->ring[pending->oldest], &ended, stuck));
        pending->oldest = (pending->oldest + ended) % WEFT_MOST_PENDING;
    }
    return WEFT_OK;
}

weft_status weft_pending_follow(const weft_captured_collectives *replayed, size_t *passed,
                                const weft_pending_collective **stuck) {
    for (bool ended = true; ended && *passed < replayed->count; *passed += ended)
        WEFT_RETURN_IF(inspect(&replayed->items[*passed], &ended, stuck));
    return WEFT_OK;
}

void weft_pending_release(const weft_pending_collective *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (entries[i].reached)
            (void)weft_cu.cuEventDestroy(entries[i].reached);
        if (entries[i].ended)
            (void)weft_cu.cuEventDestroy(entries[i].ended);
    }
}
