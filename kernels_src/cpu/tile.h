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

static inline void add_step(const tile_product *product,
                            vec sums[CPU_MAX_TILE_ROWS][CPU_MAX_TILE_VECTORS], int64_t k,
                            int64_t rows, int64_t vectors) {
    UNROLL (i, rows * vectors) {
        int64_t r = i / vectors, v = i % vectors;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): callers set `rows` pointers. */
        float a = product->a[r][k * product->a_step];
        sums[r][v] += a * product->b[k * MACHINE.tile_vectors + v];
    }
}

/* `rows` and `vectors` are constants, at most the machine's tile_rows and tile_vectors. */
static inline void multiply_part(const tile_product *product, int64_t rows, int64_t vectors) {
    vec sums[CPU_MAX_TILE_ROWS][CPU_MAX_TILE_VECTORS] = {0};
    if (product->carry) {
        UNROLL (i, rows * vectors) {
            int64_t r = i / vectors, v = i % vectors;
            sums[r][v] = product->sums[r * product->sum_stride + v] * product->carry[v];
        }
    }
    /* With AVX2, counting the steps takes a share of the core. Elsewhere, unrolling would spill. */
    if (MACHINE.shuffles_bytes && MACHINE.tile_vectors == 1) {
#pragma clang loop unroll_count(4)
        for (int64_t k = 0; k < product->depth; k++)
            add_step(product, sums, k, rows, vectors);
    } else {
        for (int64_t k = 0; k < product->depth; k++)
            add_step(product, sums, k, rows, vectors);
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

typedef float quad __attribute__((ext_vector_type(4)));

#define IN_QUADS(a, b, i, j, k, l)                                                         \
    __builtin_shufflevector(a, b, i, j, k, l, (i) + 4, (j) + 4, (k) + 4, (l) + 4, (i) + 8, \
                            (j) + 8, (k) + 8, (l) + 8, (i) + 12, (j) + 12, (k) + 12, (l) + 12)

/* Four 32-bit words from each of 16 rows, as four vectors. The loads do half of the transposing,
 * and it needs few registers. */
static inline void load_columns(vec columns[4], const void *const *rows, int64_t offset) {
    vec lines[4];
    UNROLL (i, 4) {
        quad q[4];
        UNROLL (j, 4)
            __builtin_memcpy_inline(&q[j], (const char *)rows[i + 4 * j] + offset, sizeof(quad));
        lines[i] =
            __builtin_shufflevector(__builtin_shufflevector(q[0], q[1], 0, 1, 2, 3, 4, 5, 6, 7),
                                    __builtin_shufflevector(q[2], q[3], 0, 1, 2, 3, 4, 5, 6, 7), 0,
                                    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    }
    vec low[2], high[2];
    UNROLL (i, 2) {
        low[i] = IN_QUADS(lines[2 * i], lines[2 * i + 1], 0, 16, 1, 17);
        high[i] = IN_QUADS(lines[2 * i], lines[2 * i + 1], 2, 18, 3, 19);
    }
    columns[0] = IN_QUADS(low[0], low[1], 0, 1, 16, 17);
    columns[1] = IN_QUADS(low[0], low[1], 2, 3, 18, 19);
    columns[2] = IN_QUADS(high[0], high[1], 0, 1, 16, 17);
    columns[3] = IN_QUADS(high[0], high[1], 2, 3, 18, 19);
}

/* pack_block for whole vectors of f32, or of bf16, which are transposed two at a time. */
static inline void pack_words(vec *to, int64_t dtype, const void *const *rows, int64_t at,
                              float scale) {
    UNROLL (piece, size_of(dtype)) {
        vec columns[4];
        load_columns(columns, rows, at * size_of(dtype) + piece * (int64_t)sizeof(quad));
        UNROLL (i, 4) {
            uvec words = (uvec)columns[i];
            if (dtype == CPU_BF16) {
                *to = (vec)(words << 16) * scale;
                to += MACHINE.tile_vectors;
                words &= 0xffff0000;
            }
            *to = (vec)words * scale;
            to += MACHINE.tile_vectors;
        }
    }
}

/* Transposes the vectors at `at` of 16 rows of a constant width into 16 entries of a `b`. */
static inline void pack_block(vec *to, int64_t dtype, const void *const *rows, int64_t at,
                              int64_t width, float scale) {
    if (width % LANES == 0 && dtype != CPU_F16) {
        pack_words(to, dtype, rows, at, scale);
        return;
    }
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
