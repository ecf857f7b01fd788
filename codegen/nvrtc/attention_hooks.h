/* What the lowerings of attention and of its backward pass share: operands, tiles and hooks. */
#ifndef WEFT_CODEGEN_NVRTC_ATTENTION_HOOKS_H
#define WEFT_CODEGEN_NVRTC_ATTENTION_HOOKS_H

#include "codegen/nvrtc/attention_operands.h"

/* The host never sees the lengths of packed sequences, so it plans for their mean. */
static inline int64_t weft_nvrtc_per_sequence(const weft_attention *attention, int64_t tokens) {
    return weft_ceil_div(tokens, attention->packed ? weft_max(attention->packing.sequences, 1) : 1);
}

/* SharedTile::pitch. */
static inline int weft_nvrtc_tile_pitch(int64_t width) {
    return 2 * (int)(width % 64 == 0 || 64 % width == 0 ? width : width + 8);
}

/* The same for 8-bit elements too. */
static inline int weft_nvrtc_pitch_of(weft_dtype dtype, int64_t width) {
    return weft_nvrtc_tile_pitch(width * (int64_t)weft_dtype_size(dtype) / 2);
}

/* Returns the offset of `floats` more floats of scratch memory. */
static inline int64_t weft_nvrtc_take_floats(weft_lowering *lowering, int64_t floats) {
    int64_t offset = lowering->scratch_bytes;
    lowering->scratch_bytes += weft_round_up(4 * floats, 256);
    return offset;
}

/* 16-bit types, and widths from 16 to 576 in steps of 16. */
bool weft_nvrtc_flash_takes(const weft_target *target, weft_dtype dtype, int64_t key_width,
                            int64_t value_width);

static inline bool weft_nvrtc_suits_tensor_cores(const weft_attention *attention,
                                                 const weft_target *target) {
    return weft_nvrtc_flash_takes(target, attention->dtype, attention->key_width,
                                  attention->value_width);
}

/* Whether `mma.sync` takes 8-bit operands of these widths, and is the faster for it. */
bool weft_nvrtc_flash_takes_fp8(const weft_attention *attention, const weft_target *target);

/* Starts the arguments, with q, k, v, the key mask and where their tokens lie, and adds `T`, `Out`
 * and `Rounding`. */
void weft_nvrtc_attention_operands(weft_instance *instance, weft_cuda_attention_args *args,
                                   const weft_attention *attention,
                                   const weft_nvrtc_operands *operands);

/* The tiles of one KV head of one row of the batch: see TokenTile. */
int64_t weft_nvrtc_count_tiles(const weft_attention *attention, bool of_keys, int tile_rows);

/* Sets a plain kernel up for tiles of `rows` by `columns`, and results of `channels`. `widths` is
 * the bitwise or of its operands' widths. */
void weft_nvrtc_plain_tiles(weft_instance *instance, int rows, int columns, int64_t channels,
                            int64_t widths);

/* How many of its blocks share a row's channels between them. */
int weft_nvrtc_plain_slices(int64_t channels);

/* Adds `Scores` and `Dropout`. `may_scale_late` allows LateScaledScores. */
void weft_nvrtc_hook_weights(weft_instance *instance, weft_cuda_attention_args *args,
                             const weft_attention *attention, bool may_scale_late);

/* The shared memory that the hooks take for each row of a tile. */
int weft_nvrtc_hook_row_bytes(const weft_attention *attention);

#endif
