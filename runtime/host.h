/* The parts of a back end that the CPU and the reference share: host memory, and threads as ranks.
 * None of them looks at its device or queue. */
#ifndef WEFT_RUNTIME_HOST_H
#define WEFT_RUNTIME_HOST_H

#include "runtime/backend.h"

static inline void *weft_host_pointer(weft_address address) {
    return (void *)(uintptr_t)address;
}

weft_status weft_host_alloc(weft_device *device, int64_t bytes, weft_address *out);
void weft_host_release(weft_device *device, weft_address memory, int64_t bytes);
weft_status weft_host_write(weft_device *device, weft_address to, const void *from, int64_t bytes);
weft_status weft_host_copy(weft_queue *queue, weft_direction direction, weft_address to,
                           weft_address from, const weft_block *block);
weft_status weft_host_zero(weft_queue *queue, weft_address memory, int64_t bytes);
weft_status weft_host_finish(weft_queue *queue);

/* `to` and `from` are the addresses of the move's slots. */
weft_status weft_host_move(const weft_meeting *meeting, const weft_move *move, weft_address to,
                           weft_address from);

extern const weft_collectives weft_thread_collectives, weft_process_collectives;

/* For the initialiser of a weft_backend. */
#define WEFT_HOST_BACKEND                                                             \
    .collectives = &weft_thread_collectives, .memory = kDLCPU, .alignment = 1,        \
    .alloc = weft_host_alloc, .release = weft_host_release, .write = weft_host_write, \
    .copy = weft_host_copy, .zero = weft_host_zero, .finish = weft_host_finish

#endif
