/* Captures what is queued as a CUDA graph, and launches it again. */
#ifndef WEFT_RUNTIME_CUDA_CAPTURE_H
#define WEFT_RUNTIME_CUDA_CAPTURE_H

#include "runtime/cuda/pending.h"

typedef enum weft_capture_use {
    WEFT_CAPTURE_IDLE,
    WEFT_CAPTURE_BEING_MADE,
    WEFT_CAPTURE_BEING_LAUNCHED,
} weft_capture_use;

typedef struct weft_cuda_capture {
    weft_capture base;
    weft_cuda_device *device;
    weft_captured_collectives collectives;

    /* The device's lock guards the rest. */
    CUgraphExec graph;
    weft_capture_use use;
    bool is_revoked;
    struct weft_cuda_capture *next; /* Among the device's that communicate. */
} weft_cuda_capture;

extern const weft_capturer weft_cuda_capturer;

/* NCCL neither aborts nor destroys a communicator while a graph refers to it. This destroys such
 * graphs, from any thread, and waits for one that is being made. A launch may be blocked until the
 * abort, so its own thread destroys that graph afterwards. The context is current. */
void weft_cuda_revoke_captures(weft_cuda_device *device);

#endif
