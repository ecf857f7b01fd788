/* The quickest way from a block of MXFP4 to f32: two byte shuffles look up each code's bf16, scale
 * included. The values come out of order, which a dot product need not undo. */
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
#define LOW_BYTE(scale, m) (SCALED(scale, m) % 256)
#define HIGH_BYTE(scale, m) (SCALED(scale, m) / 256)
#define NEGATIVE_BYTE(scale, m) (HIGH_BYTE(scale, m) + 128)
#define MAGNITUDES(f, s) f(s, 0), f(s, 1), f(s, 2), f(s, 3), f(s, 4), f(s, 5), f(s, 6), f(s, 7)
#define TABLES_1(s)                                                \
    {                                                              \
        {MAGNITUDES(LOW_BYTE, s), MAGNITUDES(LOW_BYTE, s)}, {      \
            MAGNITUDES(HIGH_BYTE, s), MAGNITUDES(NEGATIVE_BYTE, s) \
        }                                                          \
    }
#define TABLES_4(s) TABLES_1(s), TABLES_1((s) + 1), TABLES_1((s) + 2), TABLES_1((s) + 3)
#define TABLES_16(s) TABLES_4(s), TABLES_4((s) + 4), TABLES_4((s) + 8), TABLES_4((s) + 12)
#define TABLES_64(s) TABLES_16(s), TABLES_16((s) + 16), TABLES_16((s) + 32), TABLES_16((s) + 48)

/* For each scale, the low and the high byte of each code's value. */
static const uint8_t MXFP4_TABLES[256][2][16] = {TABLES_64(0), TABLES_64(64), TABLES_64(128),
                                                 TABLES_64(192)};

static inline block_bytes load_twice(const void *from) {
    bits8 half;
    __builtin_memcpy_inline(&half, from, sizeof half);
    return __builtin_shufflevector(half, half, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                                   0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

/* Only if MACHINE.shuffles_bytes. */
#ifdef __x86_64__
__attribute__((target("avx2"))) static inline void look_up(block_bytes *table,
                                                           const block_bytes *indices) {
    typedef char chars __attribute__((vector_size(32)));
    *table = (block_bytes)__builtin_ia32_pshufb256((chars)*table, (chars)*indices);
}
#else
static inline void look_up(block_bytes *table, const block_bytes *indices) {
    *table = __builtin_shufflevector(*table, *indices);
}
#endif

#define ZIP_FOUR(i) (i), (i) + 32, (i) + 1, (i) + 33, (i) + 2, (i) + 34, (i) + 3, (i) + 35
#define ZIP_EIGHT(i) ZIP_FOUR(i), ZIP_FOUR((i) + 4)

static inline void look_up_block(weight_row row, int64_t block, vec values[2]) {
    block_words codes = (block_words)load_twice(weight_address(row, block * 2 * LANES));
    block_bytes nibbles = (block_bytes)(codes >> (block_words){0, 0, 0, 0, 4, 4, 4, 4}) & 15;
    uint8_t scale = ((const uint8_t *)row.scales)[block];
    block_bytes low = load_twice(MXFP4_TABLES[scale][0]), high = load_twice(MXFP4_TABLES[scale][1]);
    look_up(&low, &nibbles);
    look_up(&high, &nibbles);
    uvec pairs = (uvec)__builtin_shufflevector(low, high, ZIP_EIGHT(0), ZIP_EIGHT(16), ZIP_EIGHT(8),
                                               ZIP_EIGHT(24));
    values[0] = (vec)(pairs << 16);
    values[1] = (vec)(pairs & 0xffff0000);
}

#define BLOCK_ORDER(i) FOURTHS(i), FOURTHS((i) + 1), FOURTHS((i) + 16), FOURTHS((i) + 17)
#define FOURTHS(i) (i), (i) + 4, (i) + 8, (i) + 12

/* Puts 32 values in the order that look_up_block gives its own. */
static inline void order_as_block(vec values[2]) {
    vec first = values[0], second = values[1];
    values[0] = __builtin_shufflevector(first, second, BLOCK_ORDER(0));
    values[1] = __builtin_shufflevector(first, second, BLOCK_ORDER(2));
}

#endif
