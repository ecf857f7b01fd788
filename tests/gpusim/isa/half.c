/* f16 and bf16 arithmetic, on one value or on a pair. */
#include "isa/half.h"

enum { ADD, SUB, MUL, FMA, MIN, MAX, EX2, TANH };

/* a * b + c rounded to odd, so that rounding it again to a half is as good as rounding once. */
static inline f32 sticky_fma(f32 a, f32 b, f32 c) {
    f64 product = (f64)a * b;
    f64 sum = product + c;
    f64 c_part = sum - product;
    f64 lost = (product - (sum - c_part)) + (c - c_part);
    f32 nearest = (f32)sum;
    f64 error = (sum - nearest) + lost;
    u32 bits = sim_float_bits(nearest);
    u32 inexact = (error < 0) | (error > 0);
    u32 overshot = inexact & ((error < 0) != (sum < 0));
    return sim_bits_float((bits - overshot) | inexact);
}

static f32 extreme(f32 a, f32 b, const sim_insn *insn) {
    if (isunordered(a, b))
        return insn->flags & SIM_KEEP_NAN ? NAN : isnan(a) ? b : a;
    bool a_is_lower = a < b || (a == b && signbit(a));
    return a_is_lower == (insn->variant == MIN) ? a : b;
}

/* A sum or product of halves, rounded to f32 first, still rounds to the right half. */
static void compute(f32 *restrict a, const f32 *b, const f32 *c, const sim_insn *insn) {
    switch (insn->variant) {
    case ADD:
        SIM_EVERY_LANE (lane)
            a[lane] += b[lane];
        break;
    case SUB:
        SIM_EVERY_LANE (lane)
            a[lane] -= b[lane];
        break;
    case MUL:
        SIM_EVERY_LANE (lane)
            a[lane] *= b[lane];
        break;
    case FMA:
        SIM_EVERY_LANE (lane)
            a[lane] = sticky_fma(a[lane], b[lane], c[lane]);
        break;
    case MIN:
    case MAX:
        SIM_EVERY_LANE (lane)
            a[lane] = extreme(a[lane], b[lane], insn);
        break;
    default:
        SIM_EVERY_LANE (lane)
            a[lane] = insn->variant == EX2 ? exp2f(a[lane]) : tanhf(a[lane]);
    }
}

static void flush(f32 *values, const sim_insn *insn) {
    f32 limit = sim_half_flush_limit(insn);
    if (limit > 0) {
        SIM_EVERY_LANE (lane)
            values[lane] = sim_flush(values[lane], limit);
    }
}

static void arithmetic(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    bool bfloat = sim_is_bfloat(insn->type);
    _Alignas(64) u32 result[SIM_LANES] = {0};
    for (int shift = 0; shift < 8 * (int)sim_type_bytes(insn->type); shift += 16) {
        _Alignas(64) f32 sources[3][SIM_LANES];
        f32 *values = sources[0];
        for (int i = 0; i < 3; i++) {
            sim_widen_halves(sources[i], sim_operand(warp, insn, 1 + i), shift, bfloat);
            flush(sources[i], insn);
        }
        compute(values, sources[1], sources[2], insn);
        flush(values, insn);
        if (insn->flags & SIM_SAT) {
            SIM_EVERY_LANE (lane)
                values[lane] = sim_saturate(values[lane]);
        } else if (insn->flags & SIM_RELU) {
            SIM_EVERY_LANE (lane)
                values[lane] = values[lane] < 0 ? 0 : values[lane];
        }
        sim_narrow_halves(result, values, shift, bfloat);
    }
    sim_commit(warp, insn, 0, result, false, mask);
}

LANEWISE(abs_half, u32, u32, a & 0x7FFF7FFF)
LANEWISE(neg_half, u32, u32, a ^ 0x80008000)

/* On sm_80, bf16 has fma but no add, sub or mul. */
static void decode_simple(sim_decoder *decoder) {
    sim_take_modifier(decoder, "rn");
    if (sim_is_bfloat(decoder->insn->type))
        sim_require_target(decoder, 90);
}

const sim_form sim_half_forms[] = {
    {"add", SIM_HALVES, "Ttt", arithmetic, SIM_FTZ | SIM_SAT, ADD, decode_simple},
    {"sub", SIM_HALVES, "Ttt", arithmetic, SIM_FTZ | SIM_SAT, SUB, decode_simple},
    {"mul", SIM_HALVES, "Ttt", arithmetic, SIM_FTZ | SIM_SAT, MUL, decode_simple},
    {"fma.rn", SIM_HALVES, "Tttt", arithmetic, SIM_FTZ | SIM_SAT | SIM_RELU, FMA},
    {"min", SIM_HALVES, "Ttt", arithmetic, SIM_FTZ | SIM_KEEP_NAN, MIN},
    {"max", SIM_HALVES, "Ttt", arithmetic, SIM_FTZ | SIM_KEEP_NAN, MAX},
    {"ex2.approx", SIM_HALVES, "Tt", arithmetic, SIM_FTZ, EX2, decode_simple},
    {"tanh.approx", SIM_HALVES, "Tt", arithmetic, 0, TANH, decode_simple},
    {"abs", SIM_HALVES, "Tt", abs_half},
    {"neg", SIM_HALVES, "Tt", neg_half},
    {0},
};
