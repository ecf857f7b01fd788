/* The quickest way from a block of MXFP4 to f32: shuffles look up each code's value, scale
 * included, as a float or else as the two bytes of a bf16. The values come out of order, which a
 * dot product need not undo. */
#ifndef WEFT_KERNELS_CPU_MXFP4_H
#define WEFT_KERNELS_CPU_MXFP4_H

#include "kernels_src/cpu/weights.h"

typedef uint8_t block_bytes __attribute__((ext_vector_type(32)));
typedef uint32_t block_words __attribute__((ext_vector_type(8)));

/* The bf16 of magnitude m times 2^(scale - 127), which is always exact or infinite. */
#define EXPONENT(scale, m) ((scale) + (m) / 2 - 1)
#define FRACTION(m) ((m) == 1 ? 0 : (m) % 2 * 0x40)
#define SCALED(scale, m)                                                  \
    ((m) == 0                    ? 0                                      \
     : EXPONENT(scale, m) >= 255 ? 0x7f80                                 \
     : EXPONENT(scale, m) > 0    ? EXPONENT(scale, m) * 128 + FRACTION(m) \
                                 : (128 + FRACTION(m)) / (EXPONENT(scale, m) ? 4 : 2))
// clang-format off
#define SIXTEEN(g, h) \
    g(h##0) g(h##1) g(h##2) g(h##3) \
    g(h##4) g(h##5) g(h##6) g(h##7) \
    g(h##8) g(h##9) g(h##a) g(h##b) \
    g(h##c) g(h##d) g(h##e) g(h##f)
#define EACH_SCALE(g) \
    SIXTEEN(g, 0x0) SIXTEEN(g, 0x1) SIXTEEN(g, 0x2) SIXTEEN(g, 0x3) \
    SIXTEEN(g, 0x4) SIXTEEN(g, 0x5) SIXTEEN(g, 0x6) SIXTEEN(g, 0x7) \
    SIXTEEN(g, 0x8) SIXTEEN(g, 0x9) SIXTEEN(g, 0xa) SIXTEEN(g, 0xb) \
    SIXTEEN(g, 0xc) SIXTEEN(g, 0xd) SIXTEEN(g, 0xe) SIXTEEN(g, 0xf)
// clang-format on
#define MAGNITUDES(f, s) f(s, 0), f(s, 1), f(s, 2), f(s, 3), f(s, 4), f(s, 5), f(s, 6), f(s, 7)

/* Each value gets a name, since expanding it for every byte makes megabytes for tools to parse. */
#define NAME_VALUE(s, m) MXFP4_##s##_##m = SCALED(s, m)
#define NAME_VALUES(s) MAGNITUDES(NAME_VALUE, s),
enum { EACH_SCALE(NAME_VALUES) };

#define LOW_BYTE(s, m) (MXFP4_##s##_##m % 256)
#define HIGH_BYTE(s, m) (MXFP4_##s##_##m / 256)
#define NEGATIVE_BYTE(s, m) (HIGH_BYTE(s, m) + 128)
#define TABLES(s)                                        \
    {{MAGNITUDES(LOW_BYTE, s), MAGNITUDES(LOW_BYTE, s)}, \
     {MAGNITUDES(HIGH_BYTE, s), MAGNITUDES(NEGATIVE_BYTE, s)}},

/* For each scale, the low and the high byte of each code's value. */
static const uint8_t MXFP4_TABLES[256][2][16] = {EACH_SCALE(TABLES)};

#define FLOAT_BITS(s, m) (MXFP4_##s##_##m * 0x10000U)
#define NEGATIVE_BITS(s, m) (FLOAT_BITS(s, m) + 0x80000000U)
#define FLOATS(s) {MAGNITUDES(FLOAT_BITS, s), MAGNITUDES(NEGATIVE_BITS, s)},
static const uvec MXFP4_FLOATS[256] = {EACH_SCALE(FLOATS)};

static inline block_bytes load_twice(const void *from) {
    bits8 half;
    __builtin_memcpy_inline(&half, from, sizeof half);
    return __builtin_shufflevector(half, half, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                                   0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

/* The first needs MACHINE.shuffles_bytes. The second needs MACHINE.shuffles_floats, and ignores an
 * index's higher bits. */
#ifdef __x86_64__
__attribute__((target("avx2"))) static inline void look_up(block_bytes *table,
                                                           const block_bytes *indices) {
    typedef char chars __attribute__((vector_size(32)));
    *table = (block_bytes)__builtin_ia32_pshufb256((chars)*table, (chars)*indices);
}

__attribute__((target("avx512f,evex512"))) static inline void look_up_floats(vec *table,
                                                                             const uvec *indices) {
    typedef int ints __attribute__((vector_size(64)));
    *table = __builtin_ia32_permvarsf512(*table, (ints)*indices);
}
#else
static inline void look_up(block_bytes *table, const block_bytes *indices) {
    *table = __builtin_shufflevector(*table, *indices);
}

static inline void look_up_floats(vec *table, const uvec *indices) {
    *table = __builtin_shufflevector(*table, *indices);
}
#endif

#define ZIP_FOUR(i) (i), (i) + 32, (i) + 1, (i) + 33, (i) + 2, (i) + 34, (i) + 3, (i) + 35
#define ZIP_EIGHT(i) ZIP_FOUR(i), ZIP_FOUR((i) + 4)

static inline void look_up_by_bytes(const void *block, uint8_t scale, vec values[2]) {
    block_words codes = (block_words)load_twice(block);
    block_bytes nibbles = (block_bytes)(codes >> (block_words){0, 0, 0, 0, 4, 4, 4, 4}) & 15;
    block_bytes low = load_twice(MXFP4_TABLES[scale][0]), high = load_twice(MXFP4_TABLES[scale][1]);
    look_up(&low, &nibbles);
    look_up(&high, &nibbles);
    uvec pairs = (uvec)__builtin_shufflevector(low, high, ZIP_EIGHT(0), ZIP_EIGHT(16), ZIP_EIGHT(8),
                                               ZIP_EIGHT(24));
    values[0] = (vec)(pairs << 16);
    values[1] = (vec)(pairs & 0xffff0000);
}

static inline void look_up_by_floats(const void *block, uint8_t scale, vec values[2]) {
    const uvec shifts = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};
    typedef uint32_t four_words __attribute__((ext_vector_type(4)));
    four_words words;
    __builtin_memcpy_inline(&words, block, sizeof words);
    UNROLL (half, 2) {
        uvec codes = words.s0123012301230123 >> (shifts + 16 * (uint32_t)half);
        values[half] = (vec)MXFP4_FLOATS[scale];
        look_up_floats(&values[half], &codes);
    }
}

static inline void look_up_block(weight_row row, int64_t block, vec values[2]) {
    const void *codes = weight_address(row, block * 2 * LANES);
    uint8_t scale = ((const uint8_t *)row.scales)[block];
    if (MACHINE.shuffles_floats)
        look_up_by_floats(codes, scale, values);
    else
        look_up_by_bytes(codes, scale, values);
}

#define BYTES_ORDER(i) FOURTHS(i), FOURTHS((i) + 1), FOURTHS((i) + 16), FOURTHS((i) + 17)
#define FOURTHS(i) (i), (i) + 4, (i) + 8, (i) + 12
#define FLOATS_ORDER(i) EIGHTHS(i), EIGHTHS((i) + 1), EIGHTHS((i) + 2), EIGHTHS((i) + 3)
#define EIGHTHS(i) (i), (i) + 8, (i) + 16, (i) + 24

/* Puts 32 values in the order that look_up_block gives its own. */
static inline void order_as_block(vec values[2]) {
    vec first = values[0], second = values[1];
    if (MACHINE.shuffles_floats) {
        values[0] = __builtin_shufflevector(first, second, FLOATS_ORDER(0));
        values[1] = __builtin_shufflevector(first, second, FLOATS_ORDER(4));
    } else {
        values[0] = __builtin_shufflevector(first, second, BYTES_ORDER(0));
        values[1] = __builtin_shufflevector(first, second, BYTES_ORDER(2));
    }
}

#endif
