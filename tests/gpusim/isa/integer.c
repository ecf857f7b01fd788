/* Integer arithmetic. Where the low bits of a result depend only on the low bits of the sources,
 * 16-bit forms share the 32-bit handler. */
#include "isa/lanes.h"

__extension__ typedef unsigned __int128 u128;
__extension__ typedef __int128 s128;

static s64 clamp_to_s32(s64 value) {
    return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
}

LANEWISE(add_32, u32, u32, a + b)
LANEWISE(sub_32, u32, u32, a - b)
LANEWISE(mul_32, u32, u32, (a * b))
LANEWISE(mad_32, u32, u32, (a * b) + c)
LANEWISE(neg_32, u32, u32, -a)
LANEWISE(sub_64, u64, u64, a - b)
LANEWISE(mul_64, u64, u64, (a * b))
LANEWISE(mad_64, u64, u64, (a * b) + c)
LANEWISE(neg_64, u64, u64, -a)
LANEWISE(add_sat, s32, s32, clamp_to_s32((s64)a + b))
LANEWISE(sub_sat, s32, s32, clamp_to_s32((s64)a - b))
LANEWISE(abs_s16, u32, s16, a < 0 ? -a : a)
LANEWISE(abs_s32, u32, s32, a < 0 ? -(u32)a : (u32)a)
LANEWISE(abs_s64, u64, s64, a < 0 ? -(u64)a : (u64)a)
LANEWISE(mul24_u32, u32, u32, (a & 0xFFFFFF) * (b & 0xFFFFFF))
LANEWISE(mul24_s32, u32, u32, (u32)((s32)(a << 8) >> 8) * (u32)((s32)(b << 8) >> 8))

/* Addresses make this the commonest 64-bit instruction, so it works on the halves directly. */
static void add_64(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *a = sim_operand(warp, insn, 1);
    const u32 *b = sim_operand(warp, insn, 2);
    _Alignas(64) u32 sum[2 * SIM_LANES];
    SIM_EVERY_LANE (lane) {
        sum[lane] = a[lane] + b[lane];
        sum[SIM_LANES + lane] = a[SIM_LANES + lane] + b[SIM_LANES + lane] + (sum[lane] < a[lane]);
    }
    sim_commit(warp, insn, 0, sum, true, mask);
}

/* Division by zero gives all ones, as on the card. */
static inline s64 quotient_s64(s64 a, s64 b) {
    if (b == 0)
        return -1;
    return b == -1 ? (s64) - (u64)a : a / b;
}

static inline u64 quotient_u64(u64 a, u64 b) {
    return b ? a / b : UINT64_MAX;
}

/* Up to 32 bits a double's quotient truncates to the right integer, and it vectorises. */
static inline u32 quotient_u32(u32 a, u32 b) {
    return (u32)((f64)a / (f64)(b | (b == 0))) | -(u32)(b == 0);
}

static inline s32 quotient_s32(s32 a, s32 b) {
    u32 magnitude = quotient_u32(a < 0 ? -(u32)a : (u32)a, b < 0 ? -(u32)b : (u32)b);
    return (s32)((a ^ b) < 0 && b != 0 ? -magnitude : magnitude);
}

#define BY_SIGN_AND_WIDTH(type, twice, quotient)                            \
    LANEWISE(min_##type, type, type, a < b ? a : b)                         \
    LANEWISE(max_##type, type, type, a > b ? a : b)                         \
    LANEWISE(div_##type, type, type, quotient(a, b))                        \
    LANEWISE(rem_##type, type, type, a - quotient(a, b) * b)                \
    LANEWISE(sad_##type, type, type, (a < b ? b - a : a - b) + c)           \
    LANEWISE(mul_hi_##type, type, type, ((twice)a * b) >> 8 * sizeof(type)) \
    LANEWISE(mad_hi_##type, type, type, ((twice)a * b >> 8 * sizeof(type)) + c)

BY_SIGN_AND_WIDTH(u16, u32, quotient_u32)
BY_SIGN_AND_WIDTH(s16, s32, quotient_s32)
BY_SIGN_AND_WIDTH(u32, u64, quotient_u32)
BY_SIGN_AND_WIDTH(s32, s64, quotient_s32)
BY_SIGN_AND_WIDTH(u64, u128, quotient_u64)
BY_SIGN_AND_WIDTH(s64, s128, quotient_s64)

#define WIDENING(type, twice)                              \
    LANEWISE(mul_wide_##type, twice, type, ((twice)a * b)) \
    LANEWISE(mad_wide_##type, twice, type, ((twice)a * b) + OPERAND(3, twice))

WIDENING(u16, u32)
WIDENING(s16, s32)
WIDENING(u32, u64)
WIDENING(s32, s64)

static s32 byte_of(u32 word, int index, bool is_signed) {
    u32 byte = word >> 8 * index & 0xFF;
    return is_signed ? (s32)(byte ^ 0x80) - 0x80 : (s32)byte;
}

static u32 dot_of_bytes(u32 a, u32 b, const sim_insn *insn) {
    s32 sum = 0;
    for (int i = 0; i < 4; i++)
        sum += byte_of(a, i, insn->type == SIM_S32) * byte_of(b, i, insn->source_type == SIM_S32);
    return (u32)sum;
}

LANEWISE(dp4a, u32, u32, dot_of_bytes(a, b, insn) + c)

static void decode_dp4a(sim_decoder *decoder) {
    decoder->insn->source_type = sim_take_type(decoder, SIM_INT32);
}

/* Extended precision. The carry is a hidden register, read at op[4] and written at op[5]. */
enum { ADDS, SUBTRACTS, ADDS_LOW_PRODUCT, ADDS_HIGH_PRODUCT };
enum { CARRY_IN = 4, CARRY_OUT = 5 };

static u64 product_part(const sim_insn *insn, u64 a, u64 b) {
    if (insn->variant == ADDS_LOW_PRODUCT)
        return a * b;
    if (insn->type == SIM_S32)
        return (u64)((s64)(s32)a * (s32)b >> 32);
    if (insn->type == SIM_S64)
        return (u64)((s128)(s64)a * (s64)b >> 64);
    return (u64)((u128)a * b >> 8 * sim_type_bytes(insn->type));
}

static void with_carry(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    bool wide = sim_type_bytes(insn->type) == 8;
    u32 result[2 * SIM_LANES] = {0};
    SIM_EACH_LANE (index, mask) {
        int lane = (int)index;
        u64 a = wide ? OPERAND(1, u64) : OPERAND(1, u32);
        u64 b = wide ? OPERAND(2, u64) : OPERAND(2, u32);
        if (insn->variant >= ADDS_LOW_PRODUCT) {
            a = product_part(insn, a, b) & (wide ? UINT64_MAX : UINT32_MAX);
            b = wide ? OPERAND(3, u64) : OPERAND(3, u32);
        }
        u32 carry = OPERAND(CARRY_IN, u32) & 1;
        u128 total = insn->variant == SUBTRACTS ? (u128)a - b - carry : (u128)a + b + carry;
        put_u64(result, lane, (u64)total);
        sim_operand(warp, insn, CARRY_OUT)[lane] = (u32)(total >> (wide ? 64 : 32)) & 1;
    }
    sim_commit(warp, insn, 0, result, wide, mask);
}

static void decode_carry(sim_decoder *decoder) {
    bool takes_carry = decoder->opcode.text[decoder->opcode.length - 1] == 'c';
    if (takes_carry)
        sim_bind(decoder, CARRY_IN, decoder->parser->carry, false);
    else
        sim_bind_constant(decoder, CARRY_IN, SIM_U32, 0);
    if (!takes_carry || sim_take_modifier(decoder, "cc"))
        sim_bind(decoder, CARRY_OUT, decoder->parser->carry, true);
}

#define CARRY_FORM(name, operands, operation) \
    {name, SIM_INT32 | SIM_INT64, operands, with_carry, 0, operation, decode_carry}

#define FORM_PER_TYPE(name, operands, prefix)                                                   \
    {name, SIM_T(U16), operands, prefix##_u16}, {name, SIM_T(S16), operands, prefix##_s16},     \
        {name, SIM_T(U32), operands, prefix##_u32}, {name, SIM_T(S32), operands, prefix##_s32}, \
        {name, SIM_T(U64), operands, prefix##_u64}, {                                           \
        name, SIM_T(S64), operands, prefix##_s64                                                \
    }

const sim_form sim_integer_forms[] = {
    CARRY_FORM("add.cc", "Ttt", ADDS),
    CARRY_FORM("addc", "Ttt", ADDS),
    CARRY_FORM("sub.cc", "Ttt", SUBTRACTS),
    CARRY_FORM("subc", "Ttt", SUBTRACTS),
    CARRY_FORM("mad.lo.cc", "Tttt", ADDS_LOW_PRODUCT),
    CARRY_FORM("madc.lo", "Tttt", ADDS_LOW_PRODUCT),
    CARRY_FORM("mad.hi.cc", "Tttt", ADDS_HIGH_PRODUCT),
    CARRY_FORM("madc.hi", "Tttt", ADDS_HIGH_PRODUCT),
    {"add.sat", SIM_T(S32), "Ttt", add_sat},
    {"add", SIM_INT16 | SIM_INT32, "Ttt", add_32},
    {"add", SIM_INT64, "Ttt", add_64},
    {"sub.sat", SIM_T(S32), "Ttt", sub_sat},
    {"sub", SIM_INT16 | SIM_INT32, "Ttt", sub_32},
    {"sub", SIM_INT64, "Ttt", sub_64},
    {"mul.lo", SIM_INT16 | SIM_INT32, "Ttt", mul_32},
    {"mul.lo", SIM_INT64, "Ttt", mul_64},
    {"mad.lo", SIM_INT16 | SIM_INT32, "Tttt", mad_32},
    {"mad.lo", SIM_INT64, "Tttt", mad_64},
    {"mul.wide", SIM_T(U16), "Wtt", mul_wide_u16},
    {"mul.wide", SIM_T(S16), "Wtt", mul_wide_s16},
    {"mul.wide", SIM_T(U32), "Wtt", mul_wide_u32},
    {"mul.wide", SIM_T(S32), "Wtt", mul_wide_s32},
    {"mad.wide", SIM_T(U16), "Wttw", mad_wide_u16},
    {"mad.wide", SIM_T(S16), "Wttw", mad_wide_s16},
    {"mad.wide", SIM_T(U32), "Wttw", mad_wide_u32},
    {"mad.wide", SIM_T(S32), "Wttw", mad_wide_s32},
    {"mul24.lo", SIM_T(U32), "Ttt", mul24_u32},
    {"mul24.lo", SIM_T(S32), "Ttt", mul24_s32},
    {"neg", SIM_T(S16) | SIM_T(S32), "Tt", neg_32},
    {"neg", SIM_T(S64), "Tt", neg_64},
    {"abs", SIM_T(S16), "Tt", abs_s16},
    {"abs", SIM_T(S32), "Tt", abs_s32},
    {"abs", SIM_T(S64), "Tt", abs_s64},
    {"dp4a", SIM_INT32, "Tttt", dp4a, .decode = decode_dp4a},
    FORM_PER_TYPE("min", "Ttt", min),
    FORM_PER_TYPE("max", "Ttt", max),
    FORM_PER_TYPE("div", "Ttt", div),
    FORM_PER_TYPE("rem", "Ttt", rem),
    FORM_PER_TYPE("sad", "Tttt", sad),
    FORM_PER_TYPE("mul.hi", "Ttt", mul_hi),
    FORM_PER_TYPE("mad.hi", "Tttt", mad_hi),
    {0},
};
