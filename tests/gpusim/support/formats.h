/* Narrow floating-point formats. The inline conversions have no branches, so they vectorise. */
#ifndef GPUSIM_FORMATS_H
#define GPUSIM_FORMATS_H

#include "support/util.h"

#include <math.h>

typedef enum sim_rounding { SIM_NEAREST, SIM_TO_ZERO, SIM_DOWN, SIM_UP, SIM_AWAY } sim_rounding;

typedef struct sim_format {
    int exponent_bits;
    int fraction_bits;
    uint32_t largest; /* The encoding of the largest finite value. */
    bool has_infinity;
} sim_format;

extern const sim_format sim_f16, sim_bf16, sim_tf32, sim_e4m3, sim_e5m2;

/* Exact for every format and rounding, and slow. */
uint32_t sim_format_encode(const sim_format *format, double value, sim_rounding rounding,
                           bool saturate);
double sim_format_decode(const sim_format *format, uint32_t bits);

static inline float sim_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t sim_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double sim_bits_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t sim_double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The widening conversions read the low 16 bits; the narrowing ones round to nearest even. */
static inline float sim_bf16_float(uint32_t bits) {
    return sim_bits_float(bits << 16);
}

static inline uint32_t sim_float_bf16(float value) {
    uint32_t bits = sim_float_bits(value);
    return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static inline float sim_f16_float(uint32_t bits) {
    uint32_t magnitude = bits & 0x7FFF;
    uint32_t subnormal = sim_float_bits((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224u << 23 : 112u << 23);
    return sim_bits_float((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

static inline uint32_t sim_float_f16(float value) {
    uint32_t magnitude = sim_float_bits(fabsf(value));
    /* Beside 0.5 a float's last place is 2^-24, so the addition rounds a subnormal result. */
    uint32_t subnormal = sim_float_bits(fabsf(value) + 0.5f) - sim_float_bits(0.5f);
    uint32_t normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    uint32_t rounded = magnitude < 113u << 23 ? subnormal : normal;
    uint32_t sign = sim_float_bits(value) >> 16 & 0x8000;
    return isnan(value) ? 0x7FFF : sign | (rounded < 0x7C00 ? rounded : 0x7C00);
}

/* These read the low 8 bits. e5m2 is the top of an f16, and e4m3 is one with a smaller bias. */
static inline float sim_e5m2_float(uint32_t bits) {
    return sim_f16_float(bits << 8);
}

static inline float sim_e4m3_float(uint32_t bits) {
    uint32_t magnitude = (bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x7F) << 7;
    return sim_f16_float((bits & 0x80) << 8 | magnitude) * 256;
}

/* Rounds to nearest even and saturates, to an 8-bit format whose largest value is `limit`. */
static inline uint32_t sim_float_fp8(float value, uint32_t fraction_bits, float limit) {
    uint32_t dropped = 23 - fraction_bits;
    uint32_t rebias = 128 - (64u >> fraction_bits);
    float clamped = fabsf(value) < limit ? fabsf(value) : limit;
    uint32_t magnitude = sim_float_bits(clamped);
    /* The last place of this float is the format's smallest step. */
    uint32_t anchor = (rebias + 1 + dropped) << 23;
    uint32_t subnormal = sim_float_bits(clamped + sim_bits_float(anchor)) - anchor;
    uint32_t normal =
        (magnitude - (rebias << 23) + (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >>
        dropped;
    uint32_t rounded = magnitude < (rebias + 1) << 23 ? subnormal : normal;
    return isnan(value) ? 0x7F : (sim_float_bits(value) >> 24 & 0x80) | rounded;
}

static inline uint32_t sim_float_e4m3(float value) {
    return sim_float_fp8(value, 3, 448);
}

static inline uint32_t sim_float_e5m2(float value) {
    return sim_float_fp8(value, 2, 57344);
}

/* Clamps to [0, 1] as .sat does: NaN becomes zero. */
static inline float sim_saturate(float value) {
    float positive = value > 0 ? value : 0;
    return positive < 1 ? positive : 1;
}

/* Replaces magnitudes below `smallest` with a zero of the same sign, as .ftz does. */
static inline float sim_flush(float value, float smallest) {
    return fabsf(value) < smallest ? copysignf(0, value) : value;
}

#endif
