/* What GEMM and GEMV share: where rows and weights lie, and the epilogue. Both read weights
 * row-major in their stored type, so a checkpoint can be used where it is mapped. */
#ifndef WEFT_KERNELS_CPU_LINEAR_H
#define WEFT_KERNELS_CPU_LINEAR_H

#include "kernels_src/cpu/formula.h"
#include "kernels_src/cpu/pairs.h"
#include "kernels_src/cpu/weights.h"

/* Which row of its tensors a product's i-th row is. */
static inline int64_t own_row(const cpu_linear_args *args, int64_t i) {
    return args->first_row + (CONFIG.by_head ? i * args->groups : i);
}

static inline int64_t token_of(const cpu_linear_args *args, int64_t i) {
    return (uint32_t)args->slots[own_row(args, i)] / (uint32_t)args->top_k;
}

static inline int64_t x_row(const cpu_linear_args *args, int64_t i) {
    return CONFIG.gathers ? token_of(args, i) : own_row(args, i);
}

/* `half` is 1 for the up channel of a pair, else 0. */
static inline int64_t feature_of(const cpu_linear_args *args, int64_t column, int64_t half) {
    return CONFIG.interleaved ? 2 * column + half : half * args->columns + column;
}

static inline weight_row weights_of(const cpu_linear_args *args, int64_t column, int64_t half) {
    return weight_row_at(args, feature_of(args, column, half));
}

/* Where a row of transposed weights has one of the two vectors for the columns from `column` on.
 * Interleaved pairs stay so until they are finished. */
static inline int64_t across_start(const cpu_linear_args *args, int64_t column, int64_t half) {
    return feature_of(args, column, 0) + half * (CONFIG.interleaved ? LANES : args->columns);
}

/* Lanes past the last feature are zeros, or repeat quantised weights. Their sums are dropped. */
static inline vec load_across(const cpu_linear_args *args, weight_row row, int64_t column,
                              int64_t half) {
    int64_t at = across_start(args, column, half), left = CONFIG.halves * args->columns - at;
    return load_weights(row, CONFIG.scale_block && left <= 0 ? 0 : at, min(LANES, left));
}

/* Where y is f32 sums with a row for each token, this is where a row's column 0 would go. */
static inline int64_t token_sums(const cpu_linear_args *args, int64_t row) {
    return token_of(args, row) * args->sums_stride - args->sums_start;
}

static inline void add_to_token(const cpu_linear_args *args, int64_t row, int64_t column,
                                int64_t count, vec product) {
    float weight = CONFIG.weighted ? args->slot_weights[args->slots[own_row(args, row)]] : 1;
    int64_t at = token_sums(args, row) + column;
    store(CPU_F32, args->y, at, count, load(CPU_F32, args->y, at, count) + weight * product);
}

/* Writes `count` columns of a row from their products, which are one vector for each half. */
static inline void finish_columns(const cpu_linear_args *args, int64_t row, int64_t column,
                                  int64_t count, const vec *products) {
    vec operands[CPU_EPILOGUE_EXTRA + CPU_MAX_EXTRAS], result;
    UNROLL (half, CONFIG.halves)
        operands[half] = products[half];
    if (CONFIG.w_transposed && CONFIG.interleaved) {
        operands[0] = __builtin_shufflevector(products[0], products[1], EVEN_LANES);
        operands[1] = __builtin_shufflevector(products[0], products[1], ODD_LANES);
    }
    if (CONFIG.has_bias) {
        UNROLL (half, CONFIG.halves)
            operands[half] += load_spaced(CONFIG.dtype, 1 + CONFIG.interleaved, args->bias,
                                          feature_of(args, column, half), count);
    }
    if (CONFIG.combines) {
        add_to_token(args, row, column, count, operands[0]);
        return;
    }
    int64_t start = own_row(args, row) * args->columns;
    if (CONFIG.keeps_products)
        store_pairs(CONFIG.dtype, args->products,
                    place_pairs(CONFIG.interleaved, 2 * start, args->columns, column, count),
                    operands[0], operands[1]);
    UNROLL (i, CONFIG.extra_count) {
        cpu_operand extra = CONFIG.extras[i];
        operands[CPU_EPILOGUE_EXTRA + i] =
            load_spaced(extra.dtype, extra.step, args->extras[i].data,
                        row * args->extras[i].row_stride + column * extra.step, count);
    }
    weft_formula(&result, operands);
    store(CONFIG.out_dtype, args->y, start + column, count, result);
}

/* Finishes a run of columns whose products lie in order, a pair's two vectors side by side. */
static inline void finish_row(const cpu_linear_args *args, int64_t row, span columns,
                              const vec *products) {
    for (int64_t at = columns.begin; at < columns.end; at += LANES, products += CONFIG.halves)
        finish_columns(args, row, at, min(LANES, columns.end - at), products);
}

#endif
