#include "runtime/cuda/pending.h"

static weft_pending_collective *newest(weft_pending *pending) {
    return &pending->ring[(pending->oldest + pending->count) % WEFT_MOST_PENDING];
}

static weft_status record(CUevent *event, const weft_meeting *meeting) {
    if (!*event)
        WEFT_RETURN_IF(WEFT_CU(cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
    return WEFT_CU(cuEventRecord, *event, ((const weft_cuda_queue *)meeting->queue)->stream);
}

weft_status weft_pending_begin(weft_pending *pending, const weft_meeting *meeting, int64_t number) {
    weft_pending_collective *entry = newest(pending);
    entry->collective = meeting->collective;
    entry->node = meeting->node;
    entry->number = number;
    return record(&entry->reached, meeting);
}

weft_status weft_pending_end(weft_pending *pending, const weft_meeting *meeting) {
    WEFT_RETURN_IF(record(&newest(pending)->ended, meeting));
    pending->count++;
    return WEFT_OK;
}

static weft_status has_happened(CUevent event, bool *out) {
    CUresult result = weft_cu.cuEventQuery(event);
    *out = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? WEFT_OK : weft_cuda_check(result, "cuEventQuery");
}

weft_status weft_pending_update(weft_pending *pending, const weft_pending_collective **stuck) {
    *stuck = NULL;
    for (; pending->count > 0; pending->count--) {
        const weft_pending_collective *entry = &pending->ring[pending->oldest];
        bool ended = false, reached = false;
        WEFT_RETURN_IF(has_happened(entry->ended, &ended));
        if (!ended) {
            WEFT_RETURN_IF(has_happened(entry->reached, &reached));
            *stuck = reached ? entry : NULL;
            break;
        }
        pending->oldest = (pending->oldest + 1) % WEFT_MOST_PENDING;
    }
    return WEFT_OK;
}

void weft_pending_release(weft_pending *pending) {
    for (int i = 0; i < WEFT_MOST_PENDING; i++) {
        if (pending->ring[i].reached)
            (void)weft_cu.cuEventDestroy(pending->ring[i].reached);
        if (pending->ring[i].ended)
            (void)weft_cu.cuEventDestroy(pending->ring[i].ended);
    }
}
