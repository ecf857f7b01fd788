/* Reading rows of weights as f32 vectors, whether they are floats or quantised. Quantised rows hold
 * whole vectors of codes, none of which is NaN, and each row has scales of its own. */
#ifndef WEFT_KERNELS_CPU_WEIGHTS_H
#define WEFT_KERNELS_CPU_WEIGHTS_H

#include "kernels_src/cpu/memory.h"

extern const cpu_linear_config CONFIG;

typedef int8_t signed8 __attribute__((ext_vector_type(16)));
typedef int16_t signed16 __attribute__((ext_vector_type(16)));
typedef uint64_t word_pair __attribute__((ext_vector_type(2)));

typedef struct weight_row {
    const char *elements;
    const void *scales;
} weight_row;

static inline weight_row weight_row_at(const cpu_linear_args *args, int64_t index) {
    return (weight_row){(const char *)args->w + index * args->w_row_bytes,
                        (const char *)args->scales + index * args->scales_row_bytes};
}

static inline int64_t weight_bytes(int64_t elements) {
    return CONFIG.weight_dtype == CPU_MXFP4 ? elements >> 1
                                            : elements * size_of(CONFIG.weight_dtype);
}

static inline const char *weight_address(weight_row row, int64_t at) {
    return row.elements + weight_bytes(at);
}

/* A code whose sign, exponent and fraction are moved to their places in an f16 keeps its value,
 * subnormal or not, but for the difference between the exponents' biases. */
static const float FP8_SHORTFALL = 0x1p8f, MXFP4_SHORTFALL = 0x1p14f;

static inline vec load_fp8_codes(weight_row row, int64_t at) {
    signed8 codes;
    __builtin_memcpy_inline(&codes, weight_address(row, at), sizeof codes);
    return widen(CPU_F16, (bits16) __builtin_convertvector(codes, signed16) << 7 & 0xbf80);
}

static inline vec load_mxfp4_codes(weight_row row, int64_t at) {
    uint64_t word;
    __builtin_memcpy_inline(&word, weight_address(row, at), sizeof word);
    bits16 bytes = __builtin_convertvector(((bits8)(word_pair)word).s0011223344556677, bits16);
    const bits16 to_top = {12, 8, 12, 8, 12, 8, 12, 8, 12, 8, 12, 8, 12, 8, 12, 8};
    return widen(CPU_F16, (bits16)((signed16)(bytes << to_top) >> 3) & 0x8e00);
}

static inline vec block_scale(weight_row row, int64_t at) {
    uint64_t block = (uint64_t)at / (uint64_t)CONFIG.scale_block;
    if (CONFIG.weight_dtype == CPU_F8E4M3)
        return ((const float *)row.scales)[block];
    int64_t exponent = ((const uint8_t *)row.scales)[block];
    return (vec)(uvec)(uint32_t)max(exponent << 23, 1 << 22); /* 2^-127 is subnormal. */
}

/* `count` weights from `at` on, then zeros. If they are quantised, `at` is a multiple of LANES
 * within the row, and the count is ignored. */
static inline vec load_weights(weight_row row, int64_t at, int64_t count) {
    if (CONFIG.weight_dtype == CPU_MXFP4)
        return load_mxfp4_codes(row, at) * MXFP4_SHORTFALL * block_scale(row, at);
    if (CONFIG.weight_dtype == CPU_F8E4M3)
        return load_fp8_codes(row, at) * (block_scale(row, at) * FP8_SHORTFALL);
    return load(CONFIG.weight_dtype, row.elements, at, count);
}

#endif
