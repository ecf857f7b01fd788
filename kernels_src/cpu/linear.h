/* What GEMM and GEMV share: where a column's weights lie, and the epilogue. Both read weights
 * row-major in their stored type, so a checkpoint can be used where it is mapped. */
#ifndef WEFT_KERNELS_CPU_LINEAR_H
#define WEFT_KERNELS_CPU_LINEAR_H

#include "kernels_src/cpu/formula.h"

extern const cpu_linear_config CONFIG;

/* `half` is 1 for the up channel of a pair, else 0. */
static inline int64_t feature_of(const cpu_linear_args *args, int64_t column, int64_t half) {
    return CONFIG.interleaved ? 2 * column + half : half * args->columns + column;
}

static inline const void *weights_of(const cpu_linear_args *args, int64_t column, int64_t half) {
    return element(CONFIG.weight_dtype, args->w, feature_of(args, column, half) * CONFIG.depth);
}

/* Writes `count` columns of a row from their products, which are one vector for each half. */
static inline void finish_columns(const cpu_linear_args *args, int64_t row, int64_t column,
                                  int64_t count, const vec *products) {
    vec operands[CPU_EPILOGUE_EXTRA + CPU_MAX_EXTRAS], result;
    UNROLL (half, CONFIG.halves) {
        operands[half] = products[half];
        if (CONFIG.has_bias)
            operands[half] += load_spaced(CONFIG.dtype, 1 + CONFIG.interleaved, args->bias,
                                          feature_of(args, column, half), count);
    }
    UNROLL (i, CONFIG.extra_count) {
        cpu_operand extra = CONFIG.extras[i];
        operands[CPU_EPILOGUE_EXTRA + i] =
            load_spaced(extra.dtype, extra.step, args->extras[i].data,
                        row * args->extras[i].row_stride + column * extra.step, count);
    }
    weft_formula(&result, operands);
    store(CONFIG.out_dtype, args->y, row * args->columns + column, count, result);
}

#endif
