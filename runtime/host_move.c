/* Moves of boxes in host memory, for exchanges on the CPU and the reference. */
#include "runtime/host.h"

#include <math.h>
#include <string.h>

enum { LANES = 4, TASK_BYTES = 1 << 17 };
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

static void combine_row(weft_combine combine, void *to, const void *from, int64_t bytes) {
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

typedef struct host_move {
    const weft_move *move;
    char *to;
    const char *from;
} host_move;

/* A task is a run of the box's bytes, so one long row is shared too. */
static void move_part(const void *args, int64_t task, int64_t tasks, void *workspace) {
    (void)tasks, (void)workspace;
    const host_move *job = args;
    const weft_box *box = &job->move->box;
    int64_t width = box->row_bytes, begin = task * TASK_BYTES;
    int64_t left = weft_min(TASK_BYTES, weft_box_rows(box) * width - begin);
    int64_t row = begin / width, column = begin % width, inner = row % box->counts[2];
    for (int64_t plane = row / box->counts[2]; left > 0; plane++, inner = 0) {
        int64_t outer = plane / box->counts[1], middle = plane % box->counts[1];
        char *to = job->to + outer * box->to_strides[0] + middle * box->to_strides[1];
        const char *from = job->from + outer * box->from_strides[0] + middle * box->from_strides[1];
        for (; inner < box->counts[2] && left > 0; inner++, column = 0) {
            int64_t bytes = weft_min(width - column, left);
            combine_row(job->move->combine, to + inner * box->to_strides[2] + column,
                        from + inner * box->from_strides[2] + column, bytes);
            left -= bytes;
        }
    }
}

weft_status weft_host_move(const weft_meeting *meeting, const weft_move *move, weft_address to,
                           weft_address from) {
    const weft_box *box = &move->box;
    host_move job = {move, weft_host_pointer(to + (weft_address)box->to_offset),
                     weft_host_pointer(from + (weft_address)box->from_offset)};
    int64_t tasks = weft_ceil_div(weft_box_rows(box) * box->row_bytes, TASK_BYTES);
    if (meeting->share_out)
        return meeting->share_out(meeting->queue, move_part, &job, tasks);
    for (int64_t task = 0; task < tasks; task++)
        move_part(&job, task, tasks, NULL);
    return WEFT_OK;
}
