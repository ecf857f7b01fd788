/* setp, set and testp. A comparison is the set of outcomes for which it holds. */
#include "isa/half.h"

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { NO_LOGIC, AND, OR, XOR }; /* In insn->count: how the third source joins in. */
enum { RESULT, SECOND_RESULT, LEFT, RIGHT, EXTRA };

static inline void finish(sim_warp *warp, const sim_insn *insn, u32 first, u32 second,
                          uint32_t mask) {
    if (insn->count != NO_LOGIC) {
        u32 extra = sim_predicate(warp, insn, EXTRA);
        first = insn->count == AND  ? first & extra
                : insn->count == OR ? first | extra
                                    : first ^ extra;
        second = insn->count == AND  ? second & extra
                 : insn->count == OR ? second | extra
                                     : second ^ extra;
    }
    sim_commit_predicate(warp, insn, RESULT, first, mask);
    sim_commit_predicate(warp, insn, SECOND_RESULT, second, mask);
}

/* Defines `holds`, the lanes where `left` and `right` compare as wanted. */
#define COMPARE_LANES(type, left, right)                           \
    u32 if_less = insn->variant & LESS ? UINT32_MAX : 0;           \
    u32 if_equal = insn->variant & EQUAL ? UINT32_MAX : 0;         \
    u32 if_greater = insn->variant & GREATER ? UINT32_MAX : 0;     \
    u32 if_unordered = insn->variant & UNORDERED ? UINT32_MAX : 0; \
    u32 holds = 0;                                                 \
    SIM_EVERY_LANE (lane) {                                        \
        type a = (left);                                           \
        type b = (right);                                          \
        u32 outcome = a < b ? if_less : if_unordered;              \
        outcome = a == b ? if_equal : outcome;                     \
        outcome = a > b ? if_greater : outcome;                    \
        holds |= outcome & sim_lane_bit[lane];                     \
    }

#define SETP(type)                                                                 \
    static void setp_##type(sim_warp *warp, const sim_insn *insn, uint32_t mask) { \
        COMPARE_LANES(type, OPERAND(LEFT, type), OPERAND(RIGHT, type))             \
        finish(warp, insn, holds, ~holds, mask);                                   \
    }

SETP(u16)
SETP(s16)
SETP(u32)
SETP(s32)
SETP(u64)
SETP(s64)
SETP(f64)

static void setp_f32(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    f32 limit = insn->flags & SIM_FTZ ? FLT_MIN : 0;
    COMPARE_LANES(f32, sim_flush(OPERAND(LEFT, f32), limit), sim_flush(OPERAND(RIGHT, f32), limit))
    finish(warp, insn, holds, ~holds, mask);
}

static u32 compare_halves(sim_warp *warp, const sim_insn *insn, int shift) {
    f32 left[SIM_LANES];
    f32 right[SIM_LANES];
    f32 limit = sim_half_flush_limit(insn);
    sim_widen_halves(left, sim_operand(warp, insn, LEFT), shift, sim_is_bfloat(insn->type));
    sim_widen_halves(right, sim_operand(warp, insn, RIGHT), shift, sim_is_bfloat(insn->type));
    COMPARE_LANES(f32, sim_flush(left[lane], limit), sim_flush(right[lane], limit))
    return holds;
}

static void setp_half(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 low = compare_halves(warp, insn, 0);
    bool pair = sim_type_bytes(insn->type) == 4;
    finish(warp, insn, low, pair ? compare_halves(warp, insn, 16) : ~low, mask);
}

#define COMPARABLE (SIM_ANY16 | SIM_ANY32 | SIM_ANY64 | SIM_HALVES)

static void decode_comparison(sim_decoder *decoder) {
    static sim_handler *const handlers[SIM_NO_TYPE] = {
        [SIM_B16] = setp_u16,   [SIM_U16] = setp_u16,    [SIM_S16] = setp_s16,
        [SIM_B32] = setp_u32,   [SIM_U32] = setp_u32,    [SIM_S32] = setp_s32,
        [SIM_B64] = setp_u64,   [SIM_U64] = setp_u64,    [SIM_S64] = setp_s64,
        [SIM_F32] = setp_f32,   [SIM_F64] = setp_f64,    [SIM_F16] = setp_half,
        [SIM_BF16] = setp_half, [SIM_F16X2] = setp_half, [SIM_BF16X2] = setp_half};
    /* Both lists are ordered so that a name's place, from 1, is its set of outcomes. */
    int outcomes = 1 + sim_take_choice(decoder, "lo eq ls hi ne hs");
    if (outcomes == 0)
        outcomes =
            1 + sim_require_choice(decoder, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
    sim_insn *insn = decoder->insn;
    insn->run = handlers[insn->type];
    insn->variant = (uint8_t)outcomes;
    insn->count = (uint8_t)(1 + sim_take_choice(decoder, "and or xor"));
    if (sim_is_bfloat(insn->type))
        sim_require_target(decoder, 90);
    sim_read(decoder, LEFT, insn->type);
    sim_read(decoder, RIGHT, insn->type);
    if (insn->count != NO_LOGIC)
        sim_read(decoder, EXTRA, SIM_PRED);
}

/* op[1] and op[2] say where the result's low and high parts, op[3] and op[4], are set. */
LANEWISE(spread_truth, u32, u32,
         (*sim_operand(warp, insn, 1) & sim_lane_bit[lane] ? c : 0) |
             (*sim_operand(warp, insn, 2) & sim_lane_bit[lane] ? OPERAND(4, u32) : 0))

static u32 truth_in(sim_type type, bool pair) {
    if (type == SIM_F32)
        return sim_float_bits(1);
    if (SIM_HALVES >> type & 1)
        return sim_is_bfloat(type) ? sim_float_bf16(1) : sim_float_f16(1);
    return pair ? UINT16_MAX : UINT32_MAX;
}

/* set is a setp into hidden predicates, then a choice of constants. */
static void decode_set(sim_decoder *decoder) {
    sim_parser *parser = decoder->parser;
    sim_type result_type = decoder->insn->type;
    sim_type type = decoder->insn->type = sim_take_type(decoder, COMPARABLE);
    bool pair = type == SIM_F16X2 || type == SIM_BF16X2;
    uint32_t result = (uint32_t)sim_take_symbol(parser, SIM_IS_REGISTER).value;
    sim_expect(parser, ",");
    uint32_t low = sim_new_register(parser, SIM_PREDICATE);
    uint32_t high = sim_new_register(parser, SIM_PREDICATE);
    sim_bind(decoder, RESULT, low, true);
    sim_bind(decoder, SECOND_RESULT, high, true);
    decode_comparison(decoder);

    sim_emit(decoder, spread_truth);
    sim_bind(decoder, 0, result, true);
    sim_bind(decoder, 1, low, false);
    sim_bind(decoder, 2, high, false);
    sim_bind_constant(decoder, 3, SIM_U32, truth_in(result_type, pair));
    sim_bind_constant(decoder, 4, SIM_U32, pair ? truth_in(result_type, pair) << 16 : 0);
}

static void testp(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 holds = 0;
    SIM_EVERY_LANE (lane) {
        int class =
            insn->type == SIM_F32 ? fpclassify(OPERAND(1, f32)) : fpclassify(OPERAND(1, f64));
        bool finite = class != FP_INFINITE && class != FP_NAN;
        bool tests[] = {finite,
                        class == FP_INFINITE,
                        class != FP_NAN,
                        class == FP_NAN,
                        finite && class != FP_SUBNORMAL,
                        class == FP_SUBNORMAL};
        holds |= tests[insn->variant] ? sim_lane_bit[lane] : 0;
    }
    sim_commit_predicate(warp, insn, 0, holds, mask);
}

static void decode_testp(sim_decoder *decoder) {
    decoder->insn->variant =
        (uint8_t)sim_require_choice(decoder, "finite infinite number notanumber normal subnormal");
}

const sim_form sim_compare_forms[] = {
    {"setp", COMPARABLE, "PQ", NULL, SIM_FTZ, .decode = decode_comparison},
    {"set", SIM_INT16 | SIM_INT32 | SIM_T(F32) | SIM_HALVES, "", NULL, SIM_FTZ,
     .decode = decode_set},
    {"testp", SIM_T(F32) | SIM_T(F64), "Pt", testp, .decode = decode_testp},
    {0},
};
