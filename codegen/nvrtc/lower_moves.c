/* Copies of boxes, and the sums and maxima of an exchange. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"

#include <assert.h>

static_assert(sizeof(weft_cuda_copy_args) <= WEFT_MAX_ARGS_BYTES, "too many pieces in one launch");
static_assert(WEFT_CUDA_COPY == (int)WEFT_COMBINE_COPY && WEFT_CUDA_SUM == (int)WEFT_COMBINE_SUM &&
                  WEFT_CUDA_MAX == (int)WEFT_COMBINE_MAX &&
                  WEFT_CUDA_ZERO == (int)WEFT_COMBINE_ZERO &&
                  WEFT_CUDA_LOWEST == (int)WEFT_COMBINE_LOWEST,
              "the kernel numbers combinations as moves do");

enum { PER_THREAD = 4 };

static weft_cuda_piece piece_of(const weft_box *box) {
    int64_t sizes = box->to_offset | box->from_offset | box->row_bytes;
    for (int level = 0; level < WEFT_BOX_LEVELS; level++)
        if (box->counts[level] > 1)
            sizes |= box->to_strides[level] | box->from_strides[level];
    int unit = weft_nvrtc_run(sizes, 16);
    weft_cuda_piece piece = {.units = weft_box_rows(box) * (box->row_bytes / unit),
                             .row_units = box->row_bytes / unit,
                             .inner_rows = box->counts[2],
                             .middle_rows = box->counts[1],
                             .unit_bytes = unit};
    for (int level = 0; level < WEFT_BOX_LEVELS; level++) {
        piece.to_strides[level] = box->to_strides[level] / unit;
        piece.from_strides[level] = box->from_strides[level] / unit;
    }
    return piece;
}

/* The pieces of a launch run in any order, so parts of a sum need a launch for each sender. */
static bool share_launch(const weft_move *a, const weft_move *b) {
    return a->combine == b->combine && (a->combine == WEFT_COMBINE_COPY || a->sender == b->sender);
}

static weft_status launch_moves(weft_lowering *lowering, const weft_move *moves, int64_t count) {
    weft_cuda_copy_args args = {0};
    weft_instance instance = WEFT_INSTANCE("copy", args);
    int64_t most_units = 0;
    for (int64_t i = 0; i < count; i++) {
        const weft_move *move = &moves[i];
        weft_cuda_piece *piece = &args.pieces[i];
        *piece = piece_of(&move->box);
        most_units = weft_max(most_units, piece->units);
        weft_instance_point(&instance, &piece->to, move->to_slot, move->box.to_offset);
        weft_instance_point(&instance, &piece->from, move->from_slot, move->box.from_offset);
    }
    weft_instance_int(&instance, "per_thread", PER_THREAD);
    weft_instance_int(&instance, "combine", moves->combine);
    int64_t blocks = weft_ceil_div(most_units, (int64_t)PER_THREAD * instance.threads);
    return weft_instance_launch(&instance, lowering, blocks, count, 1);
}

weft_status weft_nvrtc_lower_moves(weft_lowering *lowering, const weft_move *moves, size_t count) {
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && end - first < WEFT_CUDA_MAX_PIECES &&
               share_launch(&moves[first], &moves[end]))
            end++;
        WEFT_RETURN_IF(launch_moves(lowering, &moves[first], (int64_t)(end - first)));
    }
    return WEFT_OK;
}
