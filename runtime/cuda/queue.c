/* The CUDA back end's queues, which are streams. */
#include "base/clock.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/tensor_map.h"

#include <assert.h>

static weft_status wrap_stream(weft_cuda_queue queue, weft_cuda_queue **out) {
    *out = malloc(sizeof queue);
    if (!*out)
        return weft_out_of_memory();
    **out = queue;
    return WEFT_OK;
}

weft_status weft_cuda_open_own_queue(weft_cuda_device *device, unsigned flags,
                                     weft_cuda_queue **out) {
    weft_status status = WEFT_OK;
    CUstream stream = NULL;
    WEFT_RETURN_IF(weft_cuda_enter(device));
    WEFT_TRY(WEFT_CU(cuStreamCreate, &stream, flags));
    status = wrap_stream((weft_cuda_queue){device, stream, .owns_stream = true}, out);
    if (status)
        (void)weft_cu.cuStreamDestroy(stream);
done:
    return weft_cuda_leave(status);
}

/* A blocking stream waits for the default one, where PyTorch usually makes its tensors. */
weft_status weft_cuda_open_queue(weft_device *opaque, void *stream, weft_queue **out) {
    weft_cuda_device *device = (weft_cuda_device *)opaque;
    weft_cuda_queue *queue = NULL;
    weft_status status = stream ? wrap_stream((weft_cuda_queue){device, stream}, &queue)
                                : weft_cuda_open_own_queue(device, CU_STREAM_DEFAULT, &queue);
    *out = (weft_queue *)queue;
    return status;
}

static void destroy_handles(weft_cuda_queue *queue) {
    weft_status refusal = weft_cuda_enter(queue->device);
    for (size_t i = 0; i < queue->marks.count; i++)
        (void)weft_cu.cuEventDestroy(queue->marks.items[i]);
    for (size_t i = 0; i < queue->signals.count; i++)
        (void)weft_cu.cuEventDestroy(queue->signals.items[i]);
    if (queue->owns_stream)
        (void)weft_cu.cuStreamDestroy(queue->stream);
    weft_cuda_end_cleanup(refusal);
}

void weft_cuda_close_queue(weft_queue *opaque) {
    for (weft_cuda_queue *queue = (weft_cuda_queue *)opaque, *side; queue; queue = side) {
        side = queue->side;
        destroy_handles(queue);
        free(queue->marks.items);
        free(queue->signals.items);
        free(queue);
    }
}

/* With the highest priority, a transfer's blocks do not queue behind those of a long kernel. */
static weft_status create_side(weft_cuda_queue *queue) {
    weft_status status = WEFT_OK;
    weft_cuda_queue *side = NULL;
    int lowest = 0, highest = 0;
    WEFT_ALLOC(side, 1);
    *side = (weft_cuda_queue){.device = queue->device, .owns_stream = true};
    WEFT_TRY(WEFT_CU(cuCtxGetStreamPriorityRange, &lowest, &highest));
    WEFT_TRY(WEFT_CU(cuStreamCreateWithPriority, &side->stream, CU_STREAM_NON_BLOCKING, highest));
    queue->side = side;
    side = NULL;
done:
    free(side);
    return status;
}

weft_status weft_cuda_side_queue(weft_queue *opaque, weft_queue **out) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    if (!queue->side) {
        WEFT_RETURN_IF(weft_cuda_enter(queue->device));
        WEFT_RETURN_IF(weft_cuda_leave(create_side(queue)));
    }
    *out = (weft_queue *)queue->side;
    return WEFT_OK;
}

static weft_status copy_bytes(CUstream stream, weft_direction direction, weft_address to,
                              weft_address from, int64_t bytes) {
    if (direction == WEFT_TO_DEVICE)
        return WEFT_CU(cuMemcpyHtoDAsync, to, (const void *)from, (size_t)bytes, stream);
    if (direction == WEFT_TO_HOST)
        return WEFT_CU(cuMemcpyDtoHAsync, (void *)to, from, (size_t)bytes, stream);
    return WEFT_CU(cuMemcpyDtoDAsync, to, from, (size_t)bytes, stream);
}

static weft_status copy_block(CUstream stream, weft_direction direction, weft_address to,
                              weft_address from, const weft_block *block) {
    int64_t width = block->row_bytes;
    if (block->rows == 1 || (block->to_pitch == width && block->from_pitch == width))
        return copy_bytes(stream, direction, to, from, block->rows * width);
    /* The driver refuses pitches of 2 GiB, and on the device it may refuse any that it did not
     * choose itself. Such rows are a batch's sequences, so they are few. */
    if (direction == WEFT_ON_DEVICE || weft_max(block->to_pitch, block->from_pitch) > INT32_MAX) {
        for (int64_t row = 0; row < block->rows; row++)
            WEFT_RETURN_IF(copy_bytes(stream, direction, to + row * block->to_pitch,
                                      from + row * block->from_pitch, width));
        return WEFT_OK;
    }
    CUDA_MEMCPY2D rectangle = {
        .srcMemoryType = direction == WEFT_TO_DEVICE ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .srcHost = (const void *)from,
        .srcDevice = from,
        .srcPitch = (size_t)block->from_pitch,
        .dstMemoryType = direction == WEFT_TO_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .dstHost = (void *)to,
        .dstDevice = to,
        .dstPitch = (size_t)block->to_pitch,
        .WidthInBytes = (size_t)width,
        .Height = (size_t)block->rows,
    };
    return WEFT_CU(cuMemcpy2DAsync, &rectangle, stream);
}

weft_status weft_cuda_copy(weft_queue *opaque, weft_direction direction, weft_address to,
                           weft_address from, const weft_block *block) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(copy_block(queue->stream, direction, to + block->to_offset,
                                      from + block->from_offset, block));
}

weft_status weft_cuda_zero(weft_queue *opaque, weft_address memory, int64_t bytes) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(WEFT_CU(cuMemsetD8Async, memory, 0, (size_t)bytes, queue->stream));
}

weft_status weft_cuda_launch(weft_queue *opaque, weft_kernel *kernel, const weft_launch *launch,
                             void *args) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    weft_status status = WEFT_OK;
    void *parameters[] = {args};
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    WEFT_TRY(weft_cuda_encode_maps(args, launch->tensor_maps));
    WEFT_TRY(WEFT_CU(cuLaunchKernel, (CUfunction)kernel, launch->grid[0], launch->grid[1],
                     launch->grid[2], launch->block, 1, 1, launch->shared_bytes, queue->stream,
                     parameters, NULL));
done:
    return weft_cuda_leave(status);
}

weft_status weft_cuda_finish(weft_queue *opaque) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    queue->replaying = NULL;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(WEFT_CU(cuStreamSynchronize, queue->stream));
}

static weft_status record(const weft_cuda_queue *queue, weft_cuda_events *events, size_t index,
                          unsigned flags) {
    WEFT_RETURN_IF(WEFT_RESERVE(events, index + 1));
    for (; events->count <= index; events->count++)
        WEFT_RETURN_IF(WEFT_CU(cuEventCreate, &events->items[events->count], flags));
    return WEFT_CU(cuEventRecord, events->items[index], queue->stream);
}

weft_status weft_cuda_signal(weft_queue *opaque, size_t index) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(record(queue, &queue->signals, index, CU_EVENT_DISABLE_TIMING));
}

weft_status weft_cuda_await(weft_queue *opaque, weft_queue *other, size_t index) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    const weft_cuda_events *signals = &((weft_cuda_queue *)other)->signals;
    assert(index < signals->count);
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(WEFT_CU(cuStreamWaitEvent, queue->stream, signals->items[index], 0));
}

static weft_status record_mark(weft_cuda_queue *queue, size_t index) {
    return record(queue, &queue->marks, index, CU_EVENT_DEFAULT);
}

weft_status weft_cuda_mark(weft_queue *opaque, size_t index) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    return weft_cuda_leave(record_mark(queue, index));
}

/* One more mark on the idle stream ties the card's clock to the host's. Times are then found from
 * neighbour to neighbour, since a float of milliseconds is too coarse for a whole run. */
weft_status weft_cuda_read_marks(weft_queue *opaque, size_t count, int64_t *times) {
    weft_cuda_queue *queue = (weft_cuda_queue *)opaque;
    weft_status status = WEFT_OK;
    assert(count <= queue->marks.count);
    WEFT_RETURN_IF(weft_cuda_enter(queue->device));
    WEFT_TRY(record_mark(queue, count));
    const CUevent *marks = queue->marks.items;
    WEFT_TRY(WEFT_CU(cuEventSynchronize, marks[count]));
    int64_t time = weft_now_ns();
    for (size_t i = count; i-- > 0;) {
        float milliseconds = 0;
        WEFT_TRY(WEFT_CU(cuEventElapsedTime, &milliseconds, marks[i], marks[i + 1]));
        time -= (int64_t)((double)milliseconds * 1e6);
        times[i] = time;
    }
done:
    return weft_cuda_leave(status);
}
