/* Captures what is queued as a CUDA graph, and launches it again. */
#ifndef WEFT_RUNTIME_CUDA_CAPTURE_H
#define WEFT_RUNTIME_CUDA_CAPTURE_H

#include "runtime/cuda/pending.h"

typedef struct weft_cuda_capture {
    weft_capture base;
    weft_cuda_device *device;
    weft_captured_collectives collectives;

    /* The device's lock guards the rest. */
    CUgraphExec graph;
    bool is_busy; /* A thread is capturing or launching it. */
    bool is_revoked;
    struct weft_cuda_capture *next; /* Among the device's that communicate. */
} weft_cuda_capture;

extern const weft_capturer weft_cuda_capturer;

/* NCCL neither aborts nor destroys a communicator while a graph refers to it. This destroys such
 * graphs, from any thread; a busy one follows when its thread is done. The context is current. */
void weft_cuda_revoke_captures(weft_cuda_device *device);

#endif
