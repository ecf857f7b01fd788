#include "runtime/cuda/upload.h"

#include <string.h>

enum { BUFFERS = 2 }; /* The host fills one while the card reads the other. */

/* What one thread uploads with. Its handles are made on first use. */
typedef struct lane {
    bool is_taken;
    CUstream stream;
    CUevent emptied[BUFFERS];
    void *pinned;
} lane;

struct weft_uploader {
    pthread_mutex_t lock;
    pthread_cond_t lane_returned;
    lane lanes[WEFT_UPLOAD_LANES];
};

weft_status weft_uploader_create(weft_uploader **out) {
    weft_uploader *uploader = *out = calloc(1, sizeof *uploader);
    if (!uploader)
        return weft_out_of_memory();
    pthread_mutex_init(&uploader->lock, NULL);
    pthread_cond_init(&uploader->lane_returned, NULL);
    return WEFT_OK;
}

static void close_lane(const lane *self) {
    if (self->stream)
        (void)weft_cu.cuStreamDestroy(self->stream);
    for (int i = 0; i < BUFFERS; i++)
        if (self->emptied[i])
            (void)weft_cu.cuEventDestroy(self->emptied[i]);
    if (self->pinned)
        (void)weft_cu.cuMemFreeHost(self->pinned);
}

void weft_uploader_destroy(weft_uploader *uploader) {
    if (!uploader)
        return;
    for (int i = 0; i < WEFT_UPLOAD_LANES; i++)
        close_lane(&uploader->lanes[i]);
    pthread_mutex_destroy(&uploader->lock);
    pthread_cond_destroy(&uploader->lane_returned);
    free(uploader);
}

static lane *first_free_lane(weft_uploader *uploader) {
    for (int i = 0; i < WEFT_UPLOAD_LANES; i++)
        if (!uploader->lanes[i].is_taken)
            return &uploader->lanes[i];
    return NULL;
}

static lane *take_lane(weft_uploader *uploader) {
    lane *found = NULL;
    pthread_mutex_lock(&uploader->lock);
    while (!(found = first_free_lane(uploader)))
        pthread_cond_wait(&uploader->lane_returned, &uploader->lock);
    found->is_taken = true;
    pthread_mutex_unlock(&uploader->lock);
    return found;
}

static void return_lane(weft_uploader *uploader, lane *self) {
    pthread_mutex_lock(&uploader->lock);
    self->is_taken = false;
    pthread_cond_signal(&uploader->lane_returned);
    pthread_mutex_unlock(&uploader->lock);
}

static weft_status equip_lane(lane *self) {
    if (!self->stream)
        WEFT_RETURN_IF(WEFT_CU(cuStreamCreate, &self->stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < BUFFERS; i++)
        if (!self->emptied[i])
            WEFT_RETURN_IF(WEFT_CU(cuEventCreate, &self->emptied[i], CU_EVENT_DISABLE_TIMING));
    if (self->pinned)
        return WEFT_OK;
    return WEFT_CU(cuMemHostAlloc, &self->pinned, (size_t)BUFFERS * WEFT_UPLOAD_BUFFER_BYTES, 0);
}

static weft_status queue_chunks(const lane *self, weft_address to, const char *from,
                                int64_t bytes) {
    for (int64_t chunk = 0, done = 0; done < bytes; chunk++, done += WEFT_UPLOAD_BUFFER_BYTES) {
        char *buffer = (char *)self->pinned + chunk % BUFFERS * WEFT_UPLOAD_BUFFER_BYTES;
        CUevent emptied = self->emptied[chunk % BUFFERS];
        size_t size = (size_t)weft_min(bytes - done, WEFT_UPLOAD_BUFFER_BYTES);
        if (chunk >= BUFFERS)
            WEFT_RETURN_IF(WEFT_CU(cuEventSynchronize, emptied));
        memcpy(buffer, from + done, size);
        WEFT_RETURN_IF(
            WEFT_CU(cuMemcpyHtoDAsync, to + (weft_address)done, buffer, size, self->stream));
        WEFT_RETURN_IF(WEFT_CU(cuEventRecord, emptied, self->stream));
    }
    return WEFT_OK;
}

weft_status weft_upload(weft_uploader *uploader, weft_address to, const void *from, int64_t bytes) {
    lane *self = take_lane(uploader);
    weft_status status = equip_lane(self);
    if (!status) {
        status = queue_chunks(self, to, from, bytes);
        /* After a failure too, since the next thread refills the buffers. */
        status = weft_status_first(status, WEFT_CU(cuStreamSynchronize, self->stream));
    }
    return_lane(uploader, self);
    return status;
}
