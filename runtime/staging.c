#include "runtime/staging.h"

#include "runtime/host.h"

static void lay_out(weft_copies *copies, int64_t *used) {
    for (size_t i = 0; i < copies->count; i++) {
        weft_copy *copy = &copies->items[i];
        int64_t bytes =
            weft_round_up(copy->block.rows * copy->block.row_bytes, WEFT_TENSOR_ALIGNMENT);
        copy->is_staged = copy->direction != WEFT_ON_DEVICE && copy->is_at_home &&
                          *used + bytes <= WEFT_MOST_STAGING_BYTES;
        copy->staging_offset = *used;
        *used += copy->is_staged ? bytes : 0;
    }
}

int64_t weft_staging_lay_out(weft_handover *handover) {
    int64_t used = 0;
    lay_out(&handover->inputs, &used);
    lay_out(&handover->outputs, &used);
    return used;
}

/* The half of a copy that ends in the staging memory, where its rows are packed, or the other. */
static weft_copy half_of(weft_copy copy, const weft_capture *capture, bool into_staging) {
    *(into_staging ? &copy.to : &copy.from) = (uintptr_t)capture->staging;
    *(into_staging ? &copy.block.to_offset : &copy.block.from_offset) = copy.staging_offset;
    *(into_staging ? &copy.block.to_pitch : &copy.block.from_pitch) = copy.block.row_bytes;
    return copy;
}

weft_status weft_staging_capture(const weft_backend *backend, const weft_capture *capture,
                                 const weft_copies *copies) {
    for (size_t i = 0; i < copies->count; i++) {
        const weft_copy *copy = &copies->items[i];
        weft_copy half = half_of(*copy, capture, copy->direction == WEFT_TO_HOST);
        if (copy->is_staged)
            WEFT_RETURN_IF(
                backend->copy(capture->queue, half.direction, half.to, half.from, &half.block));
    }
    return WEFT_OK;
}

void weft_staging_exchange(const weft_capture *capture, const weft_copies *copies) {
    for (size_t i = 0; i < copies->count; i++) {
        const weft_copy *copy = &copies->items[i];
        weft_copy half = half_of(*copy, capture, copy->direction == WEFT_TO_DEVICE);
        if (copy->is_staged)
            weft_block_copy(weft_host_pointer(half.to), weft_host_pointer(half.from), &half.block);
    }
}
