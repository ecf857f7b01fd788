/* f32 and f64 arithmetic. The .approx forms give the host's result, which is closer to the true
 * one than the card's. */
#include "isa/lanes.h"

#include <float.h>

static inline f32 flushed(f32 value, const sim_insn *insn) {
    return sim_flush(value, insn->flags & SIM_FTZ ? FLT_MIN : 0);
}

/* Every NaN that the card computes in f32 has the same bits. */
static inline f32 canonical(f32 value) {
    return isnan(value) ? sim_bits_float(0x7FFFFFFF) : value;
}

static void finish(f32 *values, const sim_insn *insn) {
    SIM_EVERY_LANE (lane)
        values[lane] = canonical(flushed(values[lane], insn));
    if (insn->flags & SIM_SAT) {
        SIM_EVERY_LANE (lane)
            values[lane] = sim_saturate(values[lane]);
    }
}

/* Honours .ftz and .sat. */
#define GENERAL_F32(name, expression)                                       \
    static void name(sim_warp *warp, const sim_insn *insn, uint32_t mask) { \
        _Alignas(64) f32 values[SIM_LANES];                                 \
        _Alignas(64) u32 result[SIM_LANES];                                 \
        SIM_EVERY_LANE (lane) {                                             \
            f32 a = flushed(OPERAND(1, f32), insn);                         \
            __attribute__((unused)) f32 b = flushed(OPERAND(2, f32), insn); \
            __attribute__((unused)) f32 c = flushed(OPERAND(3, f32), insn); \
            values[lane] = (expression);                                    \
        }                                                                   \
        finish(values, insn);                                               \
        memcpy(result, values, sizeof result);                              \
        sim_commit(warp, insn, 0, result, false, mask);                     \
    }

/* The hot operations get a second handler without the modifiers. */
#define HOT_F32(name, expression)                                           \
    GENERAL_F32(name##_modified, expression)                                \
    LANEWISE(name##_plain, f32, f32, canonical(expression))                 \
    static void name(sim_warp *warp, const sim_insn *insn, uint32_t mask) { \
        (insn->flags ? name##_modified : name##_plain)(warp, insn, mask);   \
    }

HOT_F32(add_f32, a + b)
HOT_F32(sub_f32, a - b)
HOT_F32(mul_f32, (a * b))
HOT_F32(fma_f32, fmaf(a, b, c))

/* A NaN gives way to a number, and -0 is below +0. */
#define EXTREMES(type, bits_of, from_bits)                                          \
    static inline type least_##type(type a, type b) {                               \
        type ordered = a == b ? from_bits(bits_of(a) | bits_of(b)) : a < b ? a : b; \
        return isnan(b) ? a : ordered;                                              \
    }                                                                               \
    static inline type greatest_##type(type a, type b) {                            \
        type ordered = a == b ? from_bits(bits_of(a) & bits_of(b)) : a > b ? a : b; \
        return isnan(b) ? a : ordered;                                              \
    }

EXTREMES(f32, sim_float_bits, sim_bits_float)
EXTREMES(f64, sim_double_bits, sim_bits_double)

GENERAL_F32(min_f32, least_f32(a, b))
GENERAL_F32(max_f32, greatest_f32(a, b))
GENERAL_F32(min_nan_f32, isunordered(a, b) ? NAN : least_f32(a, b))
GENERAL_F32(max_nan_f32, isunordered(a, b) ? NAN : greatest_f32(a, b))
GENERAL_F32(div_f32, a / b)
/* It multiplies by a reciprocal, which underflows for the largest divisors. */
GENERAL_F32(div_approx_f32, fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b)
GENERAL_F32(rcp_f32, 1 / a)
GENERAL_F32(sqrt_f32, sqrtf(a))
GENERAL_F32(rsqrt_f32, (f32)(1 / sqrt((f64)a)))
GENERAL_F32(ex2_f32, exp2f(a))
GENERAL_F32(lg2_f32, log2f(a))
GENERAL_F32(sin_f32, sinf(a))
GENERAL_F32(cos_f32, cosf(a))
GENERAL_F32(tanh_f32, tanhf(a))
LANEWISE(abs_f32, f32, f32, fabsf(flushed(a, insn)))
LANEWISE(neg_f32, f32, f32, -flushed(a, insn))
LANEWISE(copysign_f32, f32, f32, copysignf(b, a))

LANEWISE(add_f64, f64, f64, a + b)
LANEWISE(sub_f64, f64, f64, a - b)
LANEWISE(mul_f64, f64, f64, (a * b))
LANEWISE(fma_f64, f64, f64, fma(a, b, c))
LANEWISE(div_f64, f64, f64, a / b)
LANEWISE(min_f64, f64, f64, least_f64(a, b))
LANEWISE(max_f64, f64, f64, greatest_f64(a, b))
LANEWISE(rcp_f64, f64, f64, 1 / a)
LANEWISE(sqrt_f64, f64, f64, sqrt(a))
LANEWISE(rsqrt_f64, f64, f64, 1 / sqrt(a))
LANEWISE(abs_f64, f64, f64, fabs(a))
LANEWISE(neg_f64, f64, f64, -a)
LANEWISE(copysign_f64, f64, f64, copysign(b, a))

/* The gross approximations that seed Newton's method read and write only the upper word. */
static inline f64 upper_word(f64 value) {
    f64 normal = fabs(value) < DBL_MIN ? copysign(0, value) : value;
    return sim_bits_double(sim_double_bits(normal) >> 32 << 32);
}

LANEWISE(rcp_gross_f64, f64, f64, upper_word(1 / upper_word(a)))
LANEWISE(rsqrt_gross_f64, f64, f64, upper_word(1 / sqrt(upper_word(a))))

#define ARITHMETIC (SIM_ROUNDS | SIM_FTZ | SIM_SAT)

const sim_form sim_float_forms[] = {
    {"add", SIM_T(F32), "Ttt", add_f32, ARITHMETIC},
    {"sub", SIM_T(F32), "Ttt", sub_f32, ARITHMETIC},
    {"mul", SIM_T(F32), "Ttt", mul_f32, ARITHMETIC},
    {"fma", SIM_T(F32), "Tttt", fma_f32, ARITHMETIC},
    {"mad", SIM_T(F32), "Tttt", fma_f32, ARITHMETIC},
    {"min.NaN", SIM_T(F32), "Ttt", min_nan_f32, SIM_FTZ},
    {"max.NaN", SIM_T(F32), "Ttt", max_nan_f32, SIM_FTZ},
    {"min", SIM_T(F32), "Ttt", min_f32, SIM_FTZ},
    {"max", SIM_T(F32), "Ttt", max_f32, SIM_FTZ},
    {"div.approx", SIM_T(F32), "Ttt", div_approx_f32, SIM_FTZ},
    {"div.full", SIM_T(F32), "Ttt", div_f32, SIM_FTZ},
    {"div", SIM_T(F32), "Ttt", div_f32, SIM_ROUNDS | SIM_FTZ},
    {"rcp.approx", SIM_T(F32), "Tt", rcp_f32, SIM_FTZ},
    {"rcp", SIM_T(F32), "Tt", rcp_f32, SIM_ROUNDS | SIM_FTZ},
    {"sqrt.approx", SIM_T(F32), "Tt", sqrt_f32, SIM_FTZ},
    {"sqrt", SIM_T(F32), "Tt", sqrt_f32, SIM_ROUNDS | SIM_FTZ},
    {"rsqrt.approx", SIM_T(F32), "Tt", rsqrt_f32, SIM_FTZ},
    {"ex2.approx", SIM_T(F32), "Tt", ex2_f32, SIM_FTZ},
    {"lg2.approx", SIM_T(F32), "Tt", lg2_f32, SIM_FTZ},
    {"sin.approx", SIM_T(F32), "Tt", sin_f32, SIM_FTZ},
    {"cos.approx", SIM_T(F32), "Tt", cos_f32, SIM_FTZ},
    {"tanh.approx", SIM_T(F32), "Tt", tanh_f32},
    {"abs", SIM_T(F32), "Tt", abs_f32, SIM_FTZ},
    {"neg", SIM_T(F32), "Tt", neg_f32, SIM_FTZ},
    {"copysign", SIM_T(F32), "Ttt", copysign_f32},
    {"add", SIM_T(F64), "Ttt", add_f64, SIM_ROUNDS},
    {"sub", SIM_T(F64), "Ttt", sub_f64, SIM_ROUNDS},
    {"mul", SIM_T(F64), "Ttt", mul_f64, SIM_ROUNDS},
    {"fma", SIM_T(F64), "Tttt", fma_f64, SIM_ROUNDS},
    {"mad", SIM_T(F64), "Tttt", fma_f64, SIM_ROUNDS},
    {"div", SIM_T(F64), "Ttt", div_f64, SIM_ROUNDS},
    {"min", SIM_T(F64), "Ttt", min_f64},
    {"max", SIM_T(F64), "Ttt", max_f64},
    {"rcp.approx.ftz", SIM_T(F64), "Tt", rcp_gross_f64},
    {"rcp", SIM_T(F64), "Tt", rcp_f64, SIM_ROUNDS},
    {"sqrt", SIM_T(F64), "Tt", sqrt_f64, SIM_ROUNDS},
    {"rsqrt.approx.ftz", SIM_T(F64), "Tt", rsqrt_gross_f64},
    {"rsqrt.approx", SIM_T(F64), "Tt", rsqrt_f64},
    {"abs", SIM_T(F64), "Tt", abs_f64},
    {"neg", SIM_T(F64), "Tt", neg_f64},
    {"copysign", SIM_T(F64), "Ttt", copysign_f64},
    {0},
};
