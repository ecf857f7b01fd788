/* Rounding to the 8-bit floats: to nearest even, saturating, and with NaN staying NaN. Also
 * what their scales are made with. */
#ifndef WEFT_KERNELS_CPU_FP8_ROUNDING_H
#define WEFT_KERNELS_CPU_FP8_ROUNDING_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/memory.h"

typedef struct fp8_format {
    uint32_t fraction_bits, bias;
    float least_normal, largest;
} fp8_format;

static inline fp8_format fp8_format_of(int64_t dtype) {
    return dtype == CPU_F8E4M3 ? (fp8_format){3, 7, 0x1p-6f, 448}
                               : (fp8_format){2, 15, 0x1p-14f, 57344};
}

static inline vec with_sign_of(vec size, vec x) {
    return (vec)((uvec)size | ((uvec)x & 0x80000000));
}

/* The value of x's code. */
static inline vec round_to_fp8(int64_t dtype, vec x) {
    const fp8_format format = fp8_format_of(dtype);
    vec size = smaller(absolute(x), format.largest);
    /* Floats beside this one are as far apart as the codes beside x, so an addition rounds. */
    uvec exponent = (uvec)larger(size, format.least_normal) & 0x7f800000;
    vec shifter = (vec)(exponent + ((23 - format.fraction_bits) << 23));
    return with_sign_of(size + shifter - shifter, x);
}

static inline bits8 fp8_codes(int64_t dtype, vec x) {
    const fp8_format format = fp8_format_of(dtype);
    vec size = absolute(round_to_fp8(dtype, x));
    /* Adding the least normal number puts a subnormal one's bits in the fraction. */
    ivec is_subnormal = size < format.least_normal;
    vec normal = pick(is_subnormal, size + format.least_normal, size);
    uvec exponent = (127 - format.bias + ((uvec)is_subnormal & 1)) << 23;
    uvec code = ((uvec)normal - exponent) >> (23 - format.fraction_bits);
    return __builtin_convertvector(pick_bits(size >= 0, code | ((uvec)x >> 24 & 0x80), 0x7f),
                                   bits8);
}

/* To e4m3's four significant bits, in the whole range of f32. */
static inline vec round_to_four_bits(vec x) {
    return pick(absolute(x) >= 0, (vec)(round_off((uvec)x, 20) << 20), x);
}

/* The least power of two that is no less than a positive normal x. */
static inline vec power_above(vec x) {
    return (vec)(((uvec)x + 0x007fffff) & 0x7f800000);
}

/* Of floats that are not negative; 0 without any. */
static inline float largest_of(const float *values, int64_t count) {
    vec largest = 0;
    for (int64_t at = 0; at < count; at += LANES)
        largest = larger(largest, load(CPU_F32, values, at, min(count - at, LANES)));
    return max_lane(largest);
}

#endif
