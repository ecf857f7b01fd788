/* Elementary functions as polynomials, good to a few units in the last place. LLVM's own would
 * become scalar library calls. All pass NaN through. */
#ifndef WEFT_KERNELS_CPU_FUNCTIONS_H
#define WEFT_KERNELS_CPU_FUNCTIONS_H

#include "kernels_src/cpu/vector.h"

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
static const float LN2_HIGH = 0x1.62ep-1f, LN2_LOW = 3.19461849e-5f;

static inline vec absolute(vec x) {
    return __builtin_elementwise_abs(x);
}

/* For x below 88. What would be subnormal is 0. */
static inline vec exponential(vec x) {
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves it, with f32's bias, in the low bits. */
    const float shifter = 0x1.8p23f + 127;
    vec shifted = x * 1.44269504f + shifter;
    vec n = shifted - shifter;
    vec r = x - n * LN2_HIGH - n * LN2_LOW;
    /* A minimax fit of e^r on |r| <= ln 2 / 2, with a relative error of 1e-7. */
    vec p = r * 0.0082902295f + 0.0418983908f;
    p = p * r + 0.166676401f;
    p = p * r + 0.499991461f;
    p = p * r + 0.999999705f;
    p = p * r + 1;
    return pick(x < -87.0f, 0, p * (vec)((uvec)shifted << 23));
}

/* The same in fewer steps, for a softmax. Its relative error grows with -x, but only as fast as the
 * rounding of x itself makes it. */
static inline vec softmax_exponential(vec x) {
    const float shifter = 0x1.8p23f + 127;
    vec power = larger(x * 1.44269504f, -127); /* Whose exponent field gives 0. */
    vec shifted = power + shifter, r = power - (shifted - shifter);
    vec p = r * 0.00132645909f + 0.00967161917f;
    p = p * r + 0.0555073504f;
    p = p * r + 0.240222404f;
    p = p * r + 0.693146976f;
    return (p * r + 1) * (vec)((uvec)shifted << 23);
}

/* For 0, which gives -inf, and positive normal numbers. */
static inline vec logarithm(vec x) {
    /* x = m 2^n with m in [sqrt 1/2, sqrt 2), and ln m = 2 atanh((m - 1) / (m + 1)). */
    ivec exponent = ((ivec)x - (ivec)(vec)0.707106781f) >> 23;
    vec m = (vec)((uvec)x - ((uvec)exponent << 23));
    vec n = __builtin_convertvector(exponent, vec);
    vec s = (m - 1) / (m + 1), z = s * s;
    vec p = (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z + 2;
    vec result = n * LN2_HIGH + (s * p + n * LN2_LOW);
    return pick(x > 0, result, x + MINUS_INFINITY);
}

static inline vec sigmoid(vec x) {
    vec e = exponential(-absolute(x));
    return pick(x < 0, e, 1) / (1 + e);
}

static inline vec hyperbolic_tangent(vec x) {
    /* The quotient cancels near 0, where Taylor's series takes over. */
    vec z = x * x, e = exponential(-2 * absolute(x)), far = (1 - e) / (1 + e);
    vec series = ((z * (62.0f / 2835) - 17.0f / 315) * z + 2.0f / 15) * z - 1.0f / 3;
    return pick(z < 0.0625f, series * z * x + x, pick(x < 0, -far, far));
}

static inline vec error_function(vec x) {
    vec z = x * x;
    vec series = z * (-1.0f / 1320) + 1.0f / 216;
    series = (((series * z - 1.0f / 42) * z + 1.0f / 10) * z - 1.0f / 3) * z + 1;
    /* Abramowitz and Stegun 7.1.26, whose error is absolute and so too large near 0. */
    vec t = 1 / (1 + 0.3275911f * absolute(x));
    vec p = t * 1.061405429f - 1.453152027f;
    p = (((p * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f) * t;
    vec far = 1 - p * exponential(-z);
    return pick(z < 0.25f, series * x * 1.12837917f, pick(x < 0, -far, far));
}

/* The angle is reduced in double, since f32 is too coarse at long positions. */
static inline void sine_and_cosine(dvec angle, vec *sine, vec *cosine) {
    const double quarter_turn = 1.5707963267948966, shifter = 0x1.8p52;
    dvec shifted = angle * (1 / quarter_turn) + shifter;
    uvec quadrant = __builtin_convertvector((bits64)shifted, uvec);
    vec r = __builtin_convertvector(angle - (shifted - shifter) * quarter_turn, vec), z = r * r;
    vec s = ((z * (1.0f / 362880) - 1.0f / 5040) * z + 1.0f / 120) * z - 1.0f / 6;
    s = s * z * r + r;
    vec c = (((z * (1.0f / 40320) - 1.0f / 720) * z + 1.0f / 24) * z - 0.5f) * z + 1;
    ivec swapped = (quadrant & 1) != 0;
    *sine = (vec)((uvec)pick(swapped, c, s) ^ (quadrant & 2) << 30);
    *cosine = (vec)((uvec)pick(swapped, s, c) ^ ((quadrant + 1) & 2) << 30);
}

/* What to subtract from logits whose maximum is `top`, so that all -inf gives zeros, not NaN. */
static inline vec softmax_shift(vec top) {
    return pick(top == MINUS_INFINITY, 0, top);
}

static inline vec ratio(vec a, vec b) {
    return pick(b == 0, 0, a / b);
}

#endif
