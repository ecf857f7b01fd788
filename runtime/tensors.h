/* Hands a run's tensors between the caller and one rank. */
#ifndef WEFT_RUNTIME_TENSORS_H
#define WEFT_RUNTIME_TENSORS_H

#include "runtime/execute.h"

static inline weft_address weft_tensor_address(const DLTensor *tensor) {
    return (weft_address)(uintptr_t)tensor->data + tensor->byte_offset;
}

/* Sets the addresses of the rank's program for this run, and queues the copies of its inputs. */
weft_status weft_take_inputs(const weft_run *run, int rank);

/* Queues the copies of the rank's part of the outputs. */
weft_status weft_give_outputs(const weft_run *run, int rank);

#endif
