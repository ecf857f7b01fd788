/* Moves of boxes in host memory, for exchanges on the CPU and the reference. */
#include "runtime/host.h"

#include <math.h>
#include <string.h>

enum { LANES = 4 };
typedef float floats __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef int32_t masks __attribute__((vector_size(sizeof(floats))));

static void add_row(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        *(floats *)(to + i) += *(const floats *)(from + i);
    for (; i < count; i++)
        to[i] += from[i];
}

/* As with fmaxf, a NaN loses. */
static void maximise_row(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats ours = *(floats *)(to + i), theirs = *(const floats *)(from + i);
        masks takes = (theirs > ours) | ~(ours >= -INFINITY);
        *(floats *)(to + i) = (floats)(((masks)theirs & takes) | ((masks)ours & ~takes));
    }
    for (; i < count; i++)
        to[i] = fmaxf(to[i], from[i]);
}

void weft_host_combine(weft_combine combine, void *to, const void *from, int64_t bytes) {
    int64_t count = bytes / (int64_t)sizeof(float);
    switch (combine) {
    case WEFT_COMBINE_COPY:
        memcpy(to, from, (size_t)bytes);
        break;
    case WEFT_COMBINE_SUM:
        add_row(to, from, count);
        break;
    case WEFT_COMBINE_MAX:
        maximise_row(to, from, count);
        break;
    case WEFT_COMBINE_ZERO:
        memset(to, 0, (size_t)bytes);
        break;
    case WEFT_COMBINE_LOWEST:
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i] = -INFINITY;
        break;
    }
}

void weft_host_move(const weft_move *move, weft_address to, weft_address from) {
    const weft_box *box = &move->box;
    for (int64_t outer = 0; outer < box->counts[0]; outer++)
        for (int64_t middle = 0; middle < box->counts[1]; middle++) {
            char *target = (char *)weft_host_pointer(to) + box->to_offset +
                           outer * box->to_strides[0] + middle * box->to_strides[1];
            const char *source = (char *)weft_host_pointer(from) + box->from_offset +
                                 outer * box->from_strides[0] + middle * box->from_strides[1];
            for (int64_t row = 0; row < box->counts[2]; row++)
                weft_host_combine(move->combine, target + row * box->to_strides[2],
                                  source + row * box->from_strides[2], box->row_bytes);
        }
}
