/* Reading and writing tensors of any dtype as f32 vectors. No address needs more alignment than
 * one element, and nothing past `count` elements is touched. */
#ifndef WEFT_KERNELS_CPU_MEMORY_H
#define WEFT_KERNELS_CPU_MEMORY_H

#include "kernels_src/cpu/vector.h"

typedef uint8_t bits8 __attribute__((ext_vector_type(16)));
typedef uint16_t bits16 __attribute__((ext_vector_type(16)));
typedef _Float16 hvec __attribute__((ext_vector_type(16)));

/* Masked moves of the first `count` lanes, which C cannot spell: the compiler supplies them. The
 * other lanes read as zero. */
void weft_read_8(bits8 *lanes, const void *from, int32_t count);
void weft_read_16(bits16 *lanes, const void *from, int32_t count);
void weft_read_32(vec *lanes, const void *from, int32_t count);
void weft_write_16(const bits16 *lanes, void *to, int32_t count);
void weft_write_32(const vec *lanes, void *to, int32_t count);

#define READ_LANES(bits, lanes, from, count)                               \
    ((count) == LANES ? __builtin_memcpy_inline(lanes, from, 2UL * (bits)) \
                      : weft_read_##bits(lanes, from, (int32_t)(count)))
#define WRITE_LANES(bits, lanes, to, count)                              \
    ((count) == LANES ? __builtin_memcpy_inline(to, lanes, 2UL * (bits)) \
                      : weft_write_##bits(lanes, to, (int32_t)(count)))

static inline int64_t size_of(int64_t dtype) {
    return dtype == CPU_F32 ? 4 : dtype == CPU_F8E4M3 || dtype == CPU_F8E5M2 ? 1 : 2;
}

static inline const void *element(int64_t dtype, const void *data, int64_t index) {
    return (const char *)data + index * size_of(dtype);
}

/* A small float, from its magnitude's bits. Its subnormals are converted as integers, which keeps
 * f32 subnormals, and their slow paths, out of it. */
static inline vec widen_magnitude(uvec bits, int fraction_bits, uint32_t bias, float smallest) {
    vec normal = (vec)((bits << (23 - fraction_bits)) + ((127 - bias) << 23));
    vec subnormal = __builtin_convertvector((ivec)bits, vec) * smallest;
    return pick((ivec)bits < (1 << fraction_bits), subnormal, normal);
}

static inline vec widen_f8(bits8 narrow) {
    uvec bits = __builtin_convertvector(narrow, uvec), magnitude = bits & 0x7f;
    vec wide = widen_magnitude(magnitude, 3, 7, 0x1p-9f);
    wide = pick(magnitude == 0x7f, __builtin_nanf(""), wide);
    return (vec)((uvec)wide | (bits & 0x80) << 24);
}

static inline vec widen(int64_t dtype, bits16 narrow) {
    uvec bits = __builtin_convertvector(narrow, uvec), magnitude = bits & 0x7fff;
    if (dtype == CPU_BF16)
        return (vec)(bits << 16);
    if (MACHINE.converts_f16)
        return __builtin_convertvector((hvec)narrow, vec);
    uvec not_finite = (uvec)((ivec)magnitude >= 0x7c00) & 0x7f800000;
    vec wide = widen_magnitude(magnitude, 10, 15, 0x1p-24f);
    return (vec)((uvec)wide | not_finite | (bits & 0x8000) << 16);
}

/* Drops the low bits, to nearest even. */
static inline uvec round_off(uvec bits, int dropped) {
    return (bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

static inline uvec pick_bits(ivec condition, uvec yes, uvec no) {
    return (uvec)pick(condition, (vec)yes, (vec)no);
}

static inline bits16 narrow(int64_t dtype, vec x) {
    uvec bits = (uvec)x;
    vec magnitude = (vec)(bits & 0x7fffffff);
    ivec is_nan = (ivec)magnitude > 0x7f800000;
    if (dtype == CPU_BF16)
        return __builtin_convertvector(pick_bits(is_nan, 0x7fc0, round_off(bits, 16)), bits16);
    if (MACHINE.converts_f16)
        return (bits16) __builtin_convertvector(x, hvec);
    uvec normal = round_off((uvec)smaller(magnitude, 65536) - ((127U - 15) << 23), 13);
    /* Floats near 0.5 are as far apart as f16's subnormals, so the addition does the rounding. */
    uvec subnormal = (uvec)(magnitude + 0.5f) - (uvec)(vec)0.5f;
    uvec half = pick_bits(magnitude < 0x1p-14f, subnormal, pick_bits(is_nan, 0x7e00, normal));
    return __builtin_convertvector(half | (bits >> 16 & 0x8000), bits16);
}

/* `count` elements from `index` on, then zeros. */
static inline vec load(int64_t dtype, const void *data, int64_t index, int64_t count) {
    const void *from = element(dtype, data, index);
    if (dtype == CPU_F32) {
        vec lanes;
        READ_LANES(32, &lanes, from, count);
        return lanes;
    }
    bits16 lanes;
    READ_LANES(16, &lanes, from, count);
    return widen(dtype, lanes);
}

static inline void store(int64_t dtype, void *data, int64_t index, int64_t count, vec x) {
    void *to = (char *)data + index * size_of(dtype);
    if (dtype == CPU_F32) {
        WRITE_LANES(32, &x, to, count);
    } else {
        bits16 lanes = narrow(dtype, x);
        WRITE_LANES(16, &lanes, to, count);
    }
}

static inline float load_one(int64_t dtype, const void *data, int64_t index) {
    return load(dtype, data, index, 1)[0];
}

/* Like load, but for the 8-bit floats too. */
static inline vec load_any(int64_t dtype, const void *data, int64_t index, int64_t count) {
    if (size_of(dtype) > 1)
        return load(dtype, data, index, count);
    bits8 lanes;
    READ_LANES(8, &lanes, element(dtype, data, index), count);
    if (dtype == CPU_F8E5M2)
        return widen(CPU_F16, __builtin_convertvector(lanes, bits16) << 8);
    return widen_f8(lanes);
}

/* Elements `step` apart, which is 0, 1 or 2. */
static inline vec load_spaced(int64_t dtype, int64_t step, const void *data, int64_t index,
                              int64_t count) {
    if (step == 0)
        return load_any(dtype, data, index, 1)[0];
    if (step == 1)
        return load_any(dtype, data, index, count);
    /* The second load starts one early, so that a full one ends on the last element wanted. */
    int64_t reach = 2 * count - 1;
    vec low = load_any(dtype, data, index, min(reach, LANES));
    vec high = load_any(dtype, data, index + LANES - 1, max(reach - LANES + 1, 0));
    return __builtin_shufflevector(low, high, 0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29,
                                   31);
}

/* Widens `width` elements from `index` on, and fills their last vector with zeros. */
static inline void load_row(vec *to, int64_t dtype, const void *data, int64_t index,
                            int64_t width) {
    for (int64_t i = 0; i < width; i += LANES)
        *to++ = load(dtype, data, index + i, lanes_at(i, width));
}

/* Into the second-level cache, which can have more misses in flight than the first. Any address
 * will do. */
static inline void prefetch(const void *address) {
    __builtin_prefetch(address, 0, 2);
}

enum { LINE_BYTES = 64 };

static inline void prefetch_bytes(const void *start, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += LINE_BYTES)
        prefetch((const char *)start + at);
}

/* An element of i32 or i64. */
static inline int64_t load_index(int64_t dtype, const void *data, int64_t index) {
    return dtype == CPU_I32 ? ((const int32_t *)data)[index] : ((const int64_t *)data)[index];
}

/* If there are at least `size` bytes, copies them in such pieces, of which the last may overlap. */
#define COPY_IN_PIECES(to, from, bytes, size)                                              \
    if ((bytes) >= (size)) {                                                               \
        for (int64_t at = 0; at < (bytes) - (size); at += (size))                          \
            __builtin_memcpy_inline((to) + at, (from) + at, size);                         \
        __builtin_memcpy_inline((to) + (bytes) - (size), (from) + (bytes) - (size), size); \
        return;                                                                            \
    }

static inline void copy_bytes(char *to, const char *from, int64_t bytes) {
    COPY_IN_PIECES(to, from, bytes, 64)
    COPY_IN_PIECES(to, from, bytes, 16)
    COPY_IN_PIECES(to, from, bytes, 4)
    COPY_IN_PIECES(to, from, bytes, 1)
}

static inline void raise_fault(cpu_fault *fault, int64_t index) {
    __atomic_store_n(&fault->index, index, __ATOMIC_RELAXED);
    __atomic_store_n(&fault->raised, 1, __ATOMIC_RELAXED);
}

#endif
