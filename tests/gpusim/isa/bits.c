/* Logic, shifts and bit fields, on registers and on predicates. */
#include "isa/lanes.h"

/* Works on each half of a 64-bit register in turn. */
#define BITWISE(name, expression)                                                  \
    LANEWISE(name##_32, u32, u32, expression)                                      \
    static void name##_64(sim_warp *warp, const sim_insn *insn, uint32_t mask) {   \
        _Alignas(64) u32 result[2 * SIM_LANES];                                    \
        for (int word = 0; word < 2 * SIM_LANES; word++) {                         \
            u32 a = sim_operand(warp, insn, 1)[word];                              \
            __attribute__((unused)) u32 b = sim_operand(warp, insn, 2)[word];      \
            result[word] = (expression);                                           \
        }                                                                          \
        sim_commit(warp, insn, 0, result, true, mask);                             \
    }                                                                              \
    static void name##_pred(sim_warp *warp, const sim_insn *insn, uint32_t mask) { \
        u32 a = *sim_operand(warp, insn, 1);                                       \
        __attribute__((unused)) u32 b = *sim_operand(warp, insn, 2);               \
        sim_commit_predicate(warp, insn, 0, (expression), mask);                   \
    }

BITWISE(bit_and, (a & b))
BITWISE(bit_or, a | b)
BITWISE(bit_xor, a ^ b)
BITWISE(bit_not, ~a)
LANEWISE(cnot_16, u32, u16, a == 0)
LANEWISE(cnot_32, u32, u32, a == 0)
LANEWISE(cnot_64, u64, u64, a == 0)

static inline u32 at_most(u32 value, u32 limit) {
    return value < limit ? value : limit;
}

/* A shift by the width or more leaves nothing but the sign. */
#define AMOUNT OPERAND(2, u32)
LANEWISE(shl_32, u32, u32, (a << (b & 31)) & -(u32)(b < 32))
LANEWISE(shl_64, u64, u64, (a << (AMOUNT & 63)) & -(u64)(AMOUNT < 64))
LANEWISE(shr_u16, u32, u32, (a & 0xFFFF) >> at_most(b, 31))
LANEWISE(shr_u32, u32, u32, (a >> (b & 31)) & -(u32)(b < 32))
LANEWISE(shr_u64, u64, u64, (a >> (AMOUNT & 63)) & -(u64)(AMOUNT < 64))
LANEWISE(shr_s16, s32, s16, a >> at_most(AMOUNT, 31))
LANEWISE(shr_s32, s32, s32, a >> at_most(AMOUNT, 31))
LANEWISE(shr_s64, s64, s64, a >> at_most(AMOUNT, 63))
LANEWISE(shf_left_wrap, u32, u32, ((u64)b << 32 | a) << (c & 31) >> 32)
LANEWISE(shf_left_clamp, u32, u32, ((u64)b << 32 | a) << at_most(c, 32) >> 32)
LANEWISE(shf_right_wrap, u32, u32, ((u64)b << 32 | a) >> (c & 31))
LANEWISE(shf_right_clamp, u32, u32, ((u64)b << 32 | a) >> at_most(c, 32))

static inline u64 low_bits(u32 count) {
    return ~((UINT64_MAX << (count & 63)) & -(u64)(count < 64));
}

/* `value` is already extended to 64 bits, so bits past its width read as the PTX says. */
static inline u64 unsigned_field(u64 value, u32 start, u32 length) {
    return (value >> (start & 63)) & -(u64)((start & 0xFF) < 64) & low_bits(length & 0xFF);
}

static inline s64 signed_field(s64 value, u32 start, u32 length) {
    u32 spare = 64 - at_most(length & 0xFF, 64);
    u64 shifted = (u64)(value >> at_most(start & 0xFF, 63));
    return ((s64)(shifted << (spare & 63)) >> (spare & 63)) & -(s64)(spare < 64);
}

static inline u64 insert_field(u64 field, u64 into, u32 start, u32 length) {
    u64 place = (low_bits(length & 0xFF) << (start & 63)) & -(u64)((start & 0xFF) < 64);
    return (into & ~place) | (field << (start & 63) & place);
}

LANEWISE(bfe_u32, u32, u32, unsigned_field(a, b, c))
LANEWISE(bfe_u64, u64, u64, unsigned_field(a, OPERAND(2, u32), OPERAND(3, u32)))
LANEWISE(bfe_s32, s32, s32, signed_field(a, OPERAND(2, u32), OPERAND(3, u32)))
LANEWISE(bfe_s64, s64, s64, signed_field(a, OPERAND(2, u32), OPERAND(3, u32)))
LANEWISE(bfi_32, u32, u32, insert_field(a, b, c, OPERAND(4, u32)))
LANEWISE(bfi_64, u64, u64, insert_field(a, b, OPERAND(3, u32), OPERAND(4, u32)))

static inline u32 leading_zeroes(u64 value) {
    return value ? (u32)__builtin_clzll(value) : 64;
}

static u64 reversed(u64 value) {
    value = (value & 0x5555555555555555u) << 1 | (value >> 1 & 0x5555555555555555u);
    value = (value & 0x3333333333333333u) << 2 | (value >> 2 & 0x3333333333333333u);
    value = (value & 0x0F0F0F0F0F0F0F0Fu) << 4 | (value >> 4 & 0x0F0F0F0F0F0F0F0Fu);
    return __builtin_bswap64(value);
}

enum { AS_POSITION, AS_SHIFT };

static u32 highest_bit(u64 value, const sim_insn *insn) {
    u32 top = 8 * sim_type_bytes(insn->type) - 1;
    if (sim_type_is_signed(insn->type) && (value >> top & 1))
        value = ~value & low_bits(top);
    if (value == 0)
        return UINT32_MAX;
    u32 position = 63 - leading_zeroes(value);
    return insn->variant == AS_SHIFT ? top - position : position;
}

static u32 nth_set_bit(u32 bits, u32 base, s32 offset) {
    if (offset == 0)
        return base < 32 && (bits >> base & 1) ? base : UINT32_MAX;
    s32 step = offset > 0 ? 1 : -1;
    for (u32 at = base; at < 32; at += (u32)step) {
        offset -= bits >> at & 1 ? step : 0;
        if (offset == 0)
            return at;
    }
    return UINT32_MAX;
}

LANEWISE(popc_32, u32, u32, __builtin_popcount(a))
LANEWISE(popc_64, u32, u64, __builtin_popcountll(a))
LANEWISE(clz_32, u32, u32, leading_zeroes(a) - 32)
LANEWISE(clz_64, u32, u64, leading_zeroes(a))
LANEWISE(brev_32, u32, u32, reversed(a) >> 32)
LANEWISE(brev_64, u64, u64, reversed(a))
LANEWISE(bfind_32, u32, u32, highest_bit(a, insn))
LANEWISE(bfind_64, u32, u64, highest_bit(a, insn))
LANEWISE(fns, u32, u32, nth_set_bit(a, b, (s32)c))

static inline u32 picked_byte(u32 a, u32 b, u32 selector) {
    u32 byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xFF;
    return selector & 8 ? (byte >> 7) * 0xFF : byte;
}

LANEWISE(prmt, u32, u32,
         picked_byte(a, b, c) | picked_byte(a, b, c >> 4) << 8 | picked_byte(a, b, c >> 8) << 16 |
             picked_byte(a, b, c >> 12) << 24)

static inline u32 truth_table(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (u32 row = 0; row < 8; row++)
        result |=
            (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table >> row & 1);
    return result;
}

LANEWISE(lop3, u32, u32, truth_table(a, b, c, OPERAND(4, u32)))

static void refuse_negation(sim_decoder *decoder) {
    if (decoder->insn->flags & SIM_NEGATED)
        sim_refuse(decoder->parser, "a negated operand is not simulated here");
}

#define NARROW_BITS (SIM_T(B16) | SIM_T(B32))
#define LOGIC_FORMS(name, operands, prefix)                                                  \
    {name, NARROW_BITS, operands, prefix##_32}, {name, SIM_T(B64), operands, prefix##_64}, { \
        name, SIM_T(PRED), operands, prefix##_pred, .decode = refuse_negation                \
    }

const sim_form sim_bit_forms[] = {
    LOGIC_FORMS("and", "Ttt", bit_and),
    LOGIC_FORMS("or", "Ttt", bit_or),
    LOGIC_FORMS("xor", "Ttt", bit_xor),
    LOGIC_FORMS("not", "Tt", bit_not),
    {"cnot", SIM_T(B16), "Tt", cnot_16},
    {"cnot", SIM_T(B32), "Tt", cnot_32},
    {"cnot", SIM_T(B64), "Tt", cnot_64},
    {"shl", NARROW_BITS, "Ttu", shl_32},
    {"shl", SIM_T(B64), "Ttu", shl_64},
    {"shr", SIM_T(B16) | SIM_T(U16), "Ttu", shr_u16},
    {"shr", SIM_T(B32) | SIM_T(U32), "Ttu", shr_u32},
    {"shr", SIM_T(B64) | SIM_T(U64), "Ttu", shr_u64},
    {"shr", SIM_T(S16), "Ttu", shr_s16},
    {"shr", SIM_T(S32), "Ttu", shr_s32},
    {"shr", SIM_T(S64), "Ttu", shr_s64},
    {"shf.l.wrap", SIM_T(B32), "Tttu", shf_left_wrap},
    {"shf.l.clamp", SIM_T(B32), "Tttu", shf_left_clamp},
    {"shf.r.wrap", SIM_T(B32), "Tttu", shf_right_wrap},
    {"shf.r.clamp", SIM_T(B32), "Tttu", shf_right_clamp},
    {"bfe", SIM_T(U32), "Ttuu", bfe_u32},
    {"bfe", SIM_T(U64), "Ttuu", bfe_u64},
    {"bfe", SIM_T(S32), "Ttuu", bfe_s32},
    {"bfe", SIM_T(S64), "Ttuu", bfe_s64},
    {"bfi", SIM_T(B32), "Tttuu", bfi_32},
    {"bfi", SIM_T(B64), "Tttuu", bfi_64},
    {"popc", SIM_T(B32), "Ut", popc_32},
    {"popc", SIM_T(B64), "Ut", popc_64},
    {"clz", SIM_T(B32), "Ut", clz_32},
    {"clz", SIM_T(B64), "Ut", clz_64},
    {"brev", SIM_T(B32), "Tt", brev_32},
    {"brev", SIM_T(B64), "Tt", brev_64},
    {"bfind.shiftamt", SIM_INT32, "Ut", bfind_32, .variant = AS_SHIFT},
    {"bfind.shiftamt", SIM_INT64, "Ut", bfind_64, .variant = AS_SHIFT},
    {"bfind", SIM_INT32, "Ut", bfind_32, .variant = AS_POSITION},
    {"bfind", SIM_INT64, "Ut", bfind_64, .variant = AS_POSITION},
    {"fns", SIM_T(B32), "Tttt", fns},
    {"prmt", SIM_T(B32), "Tttt", prmt},
    {"lop3", SIM_T(B32), "Ttttu", lop3},
    {0},
};
