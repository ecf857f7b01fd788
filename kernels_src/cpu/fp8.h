/* The quickest way from FP8 to f32 where subnormals cost nothing to multiply. Shifts put a code's
 * bits in their places in a bf16, which is then 2^-120 times its value, so x must make up for that.
 * The values come out of order, which a dot product need not undo. */
#ifndef WEFT_KERNELS_CPU_FP8_H
#define WEFT_KERNELS_CPU_FP8_H

#include "kernels_src/cpu/weights.h"

enum { FP8_RUN_VECTORS = 4, FP8_RUN = FP8_RUN_VECTORS * CPU_LANES };

typedef int16_t code_pairs __attribute__((ext_vector_type(32)));
typedef uint16_t unsigned_pairs __attribute__((ext_vector_type(32)));

/* Lane i of values[j] is from code 4 * i + j. */
static inline void shift_run(weight_row row, int64_t at, vec values[FP8_RUN_VECTORS]) {
    unsigned_pairs codes;
    __builtin_memcpy_inline(&codes, weight_address(row, at), sizeof codes);
    uvec even = (uvec)((code_pairs)(codes << 8) >> 4) & 0x87f087f0;
    uvec odd = (uvec)((code_pairs)codes >> 4) & 0x87f087f0;
    values[0] = (vec)(even << 16);
    values[1] = (vec)(odd << 16);
    values[2] = (vec)(even & 0xffff0000);
    values[3] = (vec)(odd & 0xffff0000);
}

static inline void unzip(vec *a, vec *b) {
    vec first = *a, second = *b;
    *a = __builtin_shufflevector(first, second, EVEN_LANES);
    *b = __builtin_shufflevector(first, second, ODD_LANES);
}

/* Puts a row of x in shift_run's order, with its largest element near 2^120. Returns the power of
 * two that its dot products then lack. */
static inline float prepare_for_runs(vec *x, int64_t vectors) {
    vec top = 0x1p-126f;
    for (int64_t i = 0; i < vectors; i++)
        top = larger(top, (vec)((uvec)x[i] & 0x7f800000));
    float unit = max_lane(smaller(top, 0x1p126f)), inverse = 1 / unit;
    for (vec *run = x; run < x + vectors; run += FP8_RUN_VECTORS) {
        UNROLL (i, FP8_RUN_VECTORS)
            run[i] = run[i] * inverse * 0x1p120f;
        unzip(run, run + 1);
        unzip(run + 2, run + 3);
        unzip(run, run + 2);
        unzip(run + 1, run + 3);
    }
    return unit;
}

#endif
