/* One 16-lane vector type for every machine, which LLVM maps to one, two or four registers.
 *
 * Every function is inlined once the config is bound, so tests of dtypes and widths cost nothing.
 * Only UNROLL loops are unrolled; their counts must be constant by then. */
#ifndef WEFT_KERNELS_CPU_VECTOR_H
#define WEFT_KERNELS_CPU_VECTOR_H

#include "kernels_src/cpu/attention_args.h"
#include "kernels_src/cpu/copy_args.h"

#include <stdbool.h>

#pragma clang diagnostic ignored "-Wpsabi" /* No call survives, so their ABI does not matter. */

#define UNROLL(i, count) \
    _Pragma("clang loop unroll(full)") for (int64_t i = 0; (i) < (count); (i)++)
#define MINUS_INFINITY (-__builtin_inff())

static const int64_t LANES = CPU_LANES;

typedef float vec __attribute__((ext_vector_type(16)));
typedef double dvec __attribute__((ext_vector_type(16)));
typedef int32_t ivec __attribute__((ext_vector_type(16))); /* Also what comparisons give. */
typedef uint32_t uvec __attribute__((ext_vector_type(16)));
typedef uint64_t bits64 __attribute__((ext_vector_type(16)));

extern const cpu_machine MACHINE;
cpu_kernel weft_entry;

static inline int64_t min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

typedef struct span {
    int64_t begin, end;
} span;

/* One of `parts` nearly equal runs of [0, total). */
static inline span share_of(int64_t total, int64_t part, int64_t parts) {
    int64_t size = total / parts, longer = total % parts;
    return (span){part * size + min(part, longer), (part + 1) * size + min(part + 1, longer)};
}

/* How many lanes of the vector at `at`, a multiple of LANES, lie within a constant width. */
static inline int64_t lanes_at(int64_t at, int64_t width) {
    return width % LANES == 0 ? LANES : min(LANES, width - at);
}

static inline ivec first_lanes(int64_t count) {
    return (ivec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} < (int32_t)count;
}

static inline vec pick(ivec condition, vec yes, vec no) {
    return (vec)((condition & (ivec)yes) | (~condition & (ivec)no));
}

/* These two give `a` where either is NaN. */
static inline vec larger(vec a, vec b) {
    return pick(b > a, b, a);
}

static inline vec smaller(vec a, vec b) {
    return pick(b < a, b, a);
}

/* Halves the lanes at each step, leaving the result in the first. */
#define FOLD_LANES(x, combine)                                                            \
    (x) = combine((x), (x).s89abcdef89abcdef), (x) = combine((x), (x).s4567456745674567), \
    (x) = combine((x), (x).s2323232323232323), (x) = combine((x), (x).s1111111111111111)

static inline vec plus(vec a, vec b) {
    return a + b;
}

static inline float sum_lanes(vec x) {
    FOLD_LANES(x, plus);
    return x[0];
}

static inline float max_lane(vec x) {
    FOLD_LANES(x, larger);
    return x[0];
}

#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31

/* Trades the odd runs of `run` lanes in `a` for the even ones in `b`. */
#define KEPT(lane, run) ((lane) & (run) ? 16 + (lane) - (run) : (lane))
#define TRADED(lane, run) (KEPT(lane, run) + (run))
#define FOUR_LANES(f, at, run) f(at, run), f((at) + 1, run), f((at) + 2, run), f((at) + 3, run)
#define ALL_LANES(f, run) \
    FOUR_LANES(f, 0, run), FOUR_LANES(f, 4, run), FOUR_LANES(f, 8, run), FOUR_LANES(f, 12, run)
#define KEEP(a, b, run) __builtin_shufflevector(a, b, ALL_LANES(KEPT, run))
#define TRADE(a, b, run) __builtin_shufflevector(a, b, ALL_LANES(TRADED, run))

#define TRANSPOSE_STEP(block, run)                  \
    UNROLL (pair, 8) {                              \
        int64_t i = pair + pair / (run) * (run);    \
        vec a = (block)[i], b = (block)[i + (run)]; \
        (block)[i] = KEEP(a, b, run);               \
        (block)[i + (run)] = TRADE(a, b, run);      \
    }

/* Runs of 1, 2 or 4 neighbouring lanes stay together. */
static inline void transpose_runs(vec block[CPU_LANES], int64_t run) {
    TRANSPOSE_STEP(block, 8)
    TRANSPOSE_STEP(block, 4)
    if (run <= 2)
        TRANSPOSE_STEP(block, 2)
    if (run == 1)
        TRANSPOSE_STEP(block, 1)
}

static inline void transpose(vec block[CPU_LANES]) {
    transpose_runs(block, 1);
}

#define SUM_STEP(to, from, run)                       \
    UNROLL (i, (run)) {                               \
        vec a = (from)[i], b = (from)[i + (run)];     \
        (to)[i] = KEEP(a, b, run) + TRADE(a, b, run); \
    }

/* Lane i of the result is the sum of the lanes of block[i]. */
static inline vec sum_each(const vec block[CPU_LANES]) {
    vec sums[8];
    SUM_STEP(sums, block, 8)
    SUM_STEP(sums, sums, 4)
    SUM_STEP(sums, sums, 2)
    SUM_STEP(sums, sums, 1)
    return sums[0];
}

#endif
