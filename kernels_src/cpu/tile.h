/* The register-blocked product under GEMM and attention. */
#ifndef WEFT_KERNELS_CPU_TILE_H
#define WEFT_KERNELS_CPU_TILE_H

#include "kernels_src/cpu/memory.h"

/* sums[r][v] = sums[r][v] * carry[v] + the sum over k of a[r][k * a_step] * b[k][v], for the
 * machine's tile_vectors values of v. Scalars are broadcast in place, so only `b` needs packing. */
typedef struct tile_product {
    int64_t depth;
    const float *const *a;
    int64_t a_step;
    const vec *b;
    vec *sums;
    int64_t sum_stride;
    const vec *carry; /* Null to overwrite the sums. */
} tile_product;

/* `rows` and `vectors` are constants, at most the machine's tile_rows and tile_vectors. */
static inline void multiply_part(const tile_product *product, int64_t rows, int64_t vectors) {
    vec sums[CPU_MAX_TILE_ROWS][CPU_MAX_TILE_VECTORS] = {0};
    if (product->carry) {
        UNROLL (i, rows * vectors) {
            int64_t r = i / vectors, v = i % vectors;
            sums[r][v] = product->sums[r * product->sum_stride + v] * product->carry[v];
        }
    }
    for (int64_t k = 0; k < product->depth; k++) {
        UNROLL (i, rows * vectors) {
            int64_t r = i / vectors, v = i % vectors;
            /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): callers set `rows` pointers. */
            float a = product->a[r][k * product->a_step];
            sums[r][v] += a * product->b[k * MACHINE.tile_vectors + v];
        }
    }
    UNROLL (i, rows * vectors) {
        int64_t r = i / vectors, v = i % vectors;
        product->sums[r * product->sum_stride + v] = sums[r][v];
    }
}

static inline void multiply_tile(const tile_product *product, int64_t rows) {
    multiply_part(product, rows, MACHINE.tile_vectors);
}

/* Where the i-th vector of lanes starts in a packed `b` of this depth. Its k-th entry lies
 * k * tile_vectors further on. */
static inline int64_t packed_start(int64_t i, int64_t depth) {
    const int64_t vectors = MACHINE.tile_vectors;
    return i / vectors * vectors * depth + i % vectors;
}

/* Transposes the vectors at `at` of 16 rows of a constant width into 16 entries of a `b`. */
static inline void pack_block(vec *to, int64_t dtype, const void *const *rows, int64_t at,
                              int64_t width, float scale) {
    vec block[CPU_LANES];
    if (lanes_at(at, width) == LANES) {
        UNROLL (i, LANES)
            block[i] = load(dtype, rows[i], at, LANES);
    } else {
        vec tails[CPU_LANES];
        for (int64_t i = 0; i < LANES; i++)
            tails[i] = load(dtype, rows[i], at, width % LANES);
        UNROLL (i, LANES)
            block[i] = tails[i];
    }
    transpose(block);
    UNROLL (i, LANES)
        to[i * MACHINE.tile_vectors] = block[i] * scale;
}

#endif
