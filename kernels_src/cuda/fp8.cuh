// Rounding to the 8-bit floats: to nearest even, saturating, and with NaN staying NaN. `widen` in
// pack.cuh is the way back. Cards before sm_89 have no instruction for it.
#pragma once
#include "pack.cuh"

template <class T> struct Fp8;
template <> struct Fp8<f8e4m3> {
    static constexpr int fraction_bits = 3, bias = 7;
    static constexpr float largest = 448;
};
template <> struct Fp8<f8e5m2> {
    static constexpr int fraction_bits = 2, bias = 15;
    static constexpr float largest = 57344;
};

// WEFT_P_SCALE.
constexpr float p_scale = 256;

DEVICE float power_of_two(int exponent) {
    return __uint_as_float(u32(exponent + 127) << 23);
}

// Drops the low bits, to nearest even.
template <int dropped> DEVICE u32 round_off(u32 bits) {
    return (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

template <class T> DEVICE u32 fp8_code_by_hand(float x) {
    using F = Fp8<T>;
    const float size = fminf(fabsf(x), F::largest);
    // Floats beside this one are as far apart as T's subnormals, so an addition does the rounding.
    const float shifter = power_of_two(24 - F::bias - F::fraction_bits);
    const u32 subnormal = __float_as_uint(size + shifter) - __float_as_uint(shifter);
    const u32 normal =
        round_off<23 - F::fraction_bits>(__float_as_uint(size) - ((127u - F::bias) << 23));
    const u32 code = size < power_of_two(1 - F::bias) ? subnormal : normal;
    return isnan(x) ? 0x7f : code | (__float_as_uint(x) >> 24 & 0x80);
}

// Two codes, the first in the low byte.
template <class T> DEVICE u32 fp8_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
    u16 pair;
    if constexpr (is_same<T, f8e4m3>)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return fp8_code_by_hand<T>(low) | fp8_code_by_hand<T>(high) << 8;
#endif
}

// Four codes, the first in the lowest byte.
template <class T> DEVICE u32 fp8_quad(float a, float b, float c, float d) {
    return fp8_pair<T>(a, b) | fp8_pair<T>(c, d) << 16;
}

// The value of x's code.
template <class T> DEVICE float round_to_fp8(float x) {
    return widen<T>(fp8_pair<T>(x, 0));
}

// To e4m3's four significant bits, in the whole range of f32.
DEVICE float round_to_four_bits(float x) {
    return isnan(x) ? x : __uint_as_float(round_off<20>(__float_as_uint(x)) << 20);
}

// The least scale that fits `amax`, and is a normal float.
template <class T> DEVICE float least_scale(float amax) {
    return fmaxf(amax / Fp8<T>::largest, 0x1p-126f);
}

// The least power of two that is no less than a positive normal x.
DEVICE float power_above(float x) {
    return __uint_as_float((__float_as_uint(x) + 0x007fffff) & 0x7f800000);
}
