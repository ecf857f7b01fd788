/* Reproducible stand-ins for weights. */
#ifndef WEFT_BASE_RANDOM_H
#define WEFT_BASE_RANDOM_H

#include "base/quantised.h"

#include <weft/runtime.h>

#define WEFT_RANDOM_STEP UINT64_C(0x9E3779B97F4A7C15)

/* SplitMix64. Each draw adds one step to the state, so it is easy to skip some. */
static inline uint64_t weft_random_bits(uint64_t *state) {
    uint64_t bits = *state += WEFT_RANDOM_STEP;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

/* From -1 to 1. */
static inline float weft_random_uniform(uint64_t *state) {
    return (float)(int32_t)(weft_random_bits(state) >> 40) * 0x1p-23F - 1;
}

/* A quantised matrix to be drawn, which points at its own shapes. */
typedef struct weft_random_matrix {
    weft_quantised_layout layout;
    weft_scaled_matrix matrix;
    int64_t code_shape[2], scale_shape[2];
} weft_random_matrix;

/* Puts the matrix in `layout.bytes` of `memory`. Unless its rows need padding, it lies there as
 * kernels want it. */
void weft_random_matrix_place(weft_random_matrix *out, weft_quantised_layout layout, void *memory);

/* Fills some rows with any codes but NaN, and with uneven scales that give about `deviation`. */
void weft_random_matrix_draw(const weft_random_matrix *random, int64_t first_row, int64_t rows,
                             double deviation, uint64_t seed);

#endif
