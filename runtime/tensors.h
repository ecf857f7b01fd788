/* Hands a run's tensors between the caller and one rank. */
#ifndef WEFT_RUNTIME_TENSORS_H
#define WEFT_RUNTIME_TENSORS_H

#include "runtime/execute.h"

static inline weft_address weft_tensor_address(const DLTensor *tensor) {
    return (weft_address)(uintptr_t)tensor->data + tensor->byte_offset;
}

typedef struct weft_copy {
    weft_direction direction;
    weft_address to, from;
    weft_block block;
    bool is_at_home; /* The rank's end of it is memory that lives as long as the plan. */
    /* See runtime/staging.h. */
    bool is_staged;
    int64_t staging_offset;
} weft_copy;

typedef WEFT_ARRAY(weft_copy) weft_copies;

/* The copies before and after a rank's steps. A zeroed one is empty. */
typedef struct weft_handover {
    weft_copies inputs, outputs;
} weft_handover;

/* Sets the addresses of the rank's program for this run, and lists the copies of its inputs, of its
 * part of the outputs and of its fault records. */
weft_status weft_handover_plan(const weft_run *run, int rank, weft_handover *out);
void weft_handover_release(weft_handover *handover);

/* Queues those that are not staged. */
weft_status weft_queue_copies(const weft_backend *backend, weft_queue *queue,
                              const weft_copies *copies);

#endif
