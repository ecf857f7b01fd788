/* cvt. The common conversions have handlers of their own; the others go through a double. */
#include "isa/half.h"

#define INTEGERS ((SIM_ANY8 & ~SIM_T(B8)) | SIM_INT16 | SIM_INT32 | SIM_INT64)
#define FP8_PAIRS (SIM_T(E4M3X2) | SIM_T(E5M2X2))
#define PAIRS (SIM_T(F16X2) | SIM_T(BF16X2) | FP8_PAIRS)
#define FLOATS (SIM_HALVES | SIM_T(F32) | SIM_T(F64) | SIM_T(TF32) | FP8_PAIRS)

static bool is_one_of(sim_type type, uint32_t types) {
    return types >> type & 1;
}

static inline u64 extended(u64 value, sim_type type) {
    u32 spare = 64 - 8 * sim_type_bytes(type);
    return sim_type_is_signed(type) ? (u64)((s64)(value << spare) >> spare)
                                    : value << spare >> spare;
}

static void read_integers(u64 *restrict values, const u32 *restrict words, sim_type type) {
    if (sim_type_bytes(type) == 8) {
        SIM_EVERY_LANE (lane)
            values[lane] = get_u64(words, lane);
    } else {
        SIM_EVERY_LANE (lane)
            values[lane] = extended(words[lane], type);
    }
}

/* A destination register wider than the type gets the value extended. */
static void write_integers(sim_warp *warp, const sim_insn *insn, const u64 *values, uint32_t mask) {
    _Alignas(64) u32 result[2 * SIM_LANES];
    sim_type type = insn->type;
    SIM_EVERY_LANE (lane)
        put_u64(result, lane, extended(values[lane], type));
    sim_commit(warp, insn, 0, result, insn->flags & SIM_WIDE_RESULT, mask);
}

static u64 largest_of(sim_type type) {
    return UINT64_MAX >> (64 - 8 * sim_type_bytes(type) + sim_type_is_signed(type));
}

static s64 smallest_of(sim_type type) {
    return sim_type_is_signed(type) ? -(s64)largest_of(type) - 1 : 0;
}

static void integer_to_integer(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u64 values[SIM_LANES];
    read_integers(values, sim_operand(warp, insn, 1), insn->source_type);
    for (int lane = 0; (insn->flags & SIM_SAT) && lane < SIM_LANES; lane++) {
        bool negative = sim_type_is_signed(insn->source_type) && (s64)values[lane] < 0;
        if (negative && (s64)values[lane] < smallest_of(insn->type))
            values[lane] = (u64)smallest_of(insn->type);
        else if (!negative && values[lane] > largest_of(insn->type))
            values[lane] = largest_of(insn->type);
    }
    write_integers(warp, insn, values, mask);
}

static const sim_format *format_of(sim_type type) {
    if (sim_is_bfloat(type))
        return &sim_bf16;
    if (is_one_of(type, FP8_PAIRS))
        return type == SIM_E4M3X2 ? &sim_e4m3 : &sim_e5m2;
    return type == SIM_TF32 ? &sim_tf32 : &sim_f16;
}

/* `element` picks one of a pair: 0 is in the low bits. */
static void read_doubles(f64 *restrict values, const u32 *words, const sim_insn *insn,
                         int element) {
    sim_type type = insn->source_type;
    if (type == SIM_F64) {
        SIM_EVERY_LANE (lane)
            values[lane] = get_f64(words, lane);
    } else if (type == SIM_F32) {
        f32 limit = insn->flags & SIM_FTZ ? FLT_MIN : 0;
        SIM_EVERY_LANE (lane)
            values[lane] = sim_flush(get_f32(words, lane), limit);
    } else if (is_one_of(type, SIM_HALVES)) {
        f32 halves[SIM_LANES];
        sim_widen_halves(halves, words, 16 * element, sim_is_bfloat(type));
        SIM_EVERY_LANE (lane)
            values[lane] = halves[lane];
    } else if (is_one_of(type, FP8_PAIRS)) {
        SIM_EVERY_LANE (lane)
            values[lane] = sim_format_decode(format_of(type), words[lane] >> 8 * element);
    } else {
        u64 integers[SIM_LANES];
        read_integers(integers, words, type);
        SIM_EVERY_LANE (lane)
            values[lane] = type == SIM_U64 ? (f64)integers[lane] : (f64)(s64)integers[lane];
    }
}

static void round_to_whole(f64 *values, sim_rounding rounding) {
    if (rounding == SIM_NEAREST) {
        SIM_EVERY_LANE (lane)
            values[lane] = nearbyint(values[lane]);
    } else if (rounding == SIM_TO_ZERO) {
        SIM_EVERY_LANE (lane)
            values[lane] = trunc(values[lane]);
    } else if (rounding == SIM_DOWN) {
        SIM_EVERY_LANE (lane)
            values[lane] = floor(values[lane]);
    } else {
        SIM_EVERY_LANE (lane)
            values[lane] = ceil(values[lane]);
    }
}

/* Clamps to the type's range. NaN gives zero, or the top bit if either side has 64 bits. */
static void float_to_integer(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    f64 values[SIM_LANES];
    u64 integers[SIM_LANES];
    read_doubles(values, sim_operand(warp, insn, 1), insn, 0);
    round_to_whole(values, insn->variant);
    u64 largest = largest_of(insn->type);
    f64 smallest = (f64)smallest_of(insn->type);
    u32 bits = 8 * sim_type_bytes(insn->type);
    u64 for_nan = insn->source_type == SIM_F64 || bits == 64 ? UINT64_C(1) << (bits - 1) : 0;
    SIM_EVERY_LANE (lane) {
        f64 value = values[lane] < smallest ? smallest : values[lane];
        if (isnan(value))
            integers[lane] = for_nan;
        else if (value >= (f64)largest)
            integers[lane] = largest;
        else
            integers[lane] = value < 0 ? (u64)(s64)value : (u64)value;
    }
    write_integers(warp, insn, integers, mask);
}

static void apply_modifiers(f64 *values, const sim_insn *insn) {
    if (insn->flags & SIM_TO_INTEGER)
        round_to_whole(values, insn->variant);
    for (int lane = 0; (insn->flags & (SIM_SAT | SIM_RELU)) && lane < SIM_LANES; lane++) {
        if (insn->flags & SIM_SAT)
            values[lane] = values[lane] > 0 ? fmin(values[lane], 1) : 0;
        else if (values[lane] < 0)
            values[lane] = 0;
    }
}

static void to_f32_or_f64(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    f64 values[SIM_LANES];
    _Alignas(64) u32 result[2 * SIM_LANES];
    read_doubles(values, sim_operand(warp, insn, 1), insn, 0);
    apply_modifiers(values, insn);
    if (insn->type == SIM_F64) {
        SIM_EVERY_LANE (lane)
            put_f64(result, lane, values[lane]);
    } else {
        f32 limit = insn->flags & SIM_FTZ ? FLT_MIN : 0;
        SIM_EVERY_LANE (lane)
            put_f32(result, lane, sim_flush((f32)values[lane], limit));
    }
    sim_commit(warp, insn, 0, result, insn->type == SIM_F64, mask);
}

/* From two sources, the first goes to the high bits of the pair. */
static void to_narrow_float(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const sim_format *format = format_of(insn->type);
    int elements = is_one_of(insn->type, PAIRS) ? 2 : 1;
    bool two_sources = elements == 2 && insn->source_type == SIM_F32;
    u32 result[SIM_LANES] = {0};
    for (int element = 0; element < elements; element++) {
        f64 values[SIM_LANES];
        read_doubles(values, sim_operand(warp, insn, two_sources ? 2 - element : 1), insn, element);
        apply_modifiers(values, insn);
        u32 shift = insn->type == SIM_TF32 ? 13 : (u32)element * 4 * sim_type_bytes(insn->type);
        SIM_EACH_LANE (lane, mask)
            result[lane] |=
                sim_format_encode(format, values[lane], insn->variant, insn->flags & SIM_SAT_FINITE)
                << shift;
    }
    sim_commit(warp, insn, 0, result, false, mask);
}

LANEWISE(u64_from_u32, u64, u32, a)
LANEWISE(s64_from_s32, s64, s32, a)
LANEWISE(u32_from_u16, u32, u16, a)
LANEWISE(s32_from_s16, s32, s16, a)
LANEWISE(f32_from_s32, f32, s32, a)
LANEWISE(f32_from_s64, f32, s64, a)
LANEWISE(f32_from_u64, f32, u64, a)
LANEWISE(f32_from_f16, f32, u32, sim_f16_float(a))
LANEWISE(f32_from_bf16, f32, u32, sim_bf16_float(a))
LANEWISE(f32_saturated, f32, f32, sim_saturate(a))
LANEWISE(f16_from_f32, u32, f32, sim_float_f16(a))
LANEWISE(bf16_from_f32, u32, f32, sim_float_bf16(a))
LANEWISE(f16x2_from_f32, u32, f32, sim_float_f16(a) << 16 | sim_float_f16(b))
LANEWISE(bf16x2_from_f32, u32, f32, sim_float_bf16(a) << 16 | sim_float_bf16(b))
LANEWISE(e4m3x2_from_f32, u32, f32, sim_float_e4m3(a) << 8 | sim_float_e4m3(b))
LANEWISE(e5m2x2_from_f32, u32, f32, sim_float_e5m2(a) << 8 | sim_float_e5m2(b))
LANEWISE(f16x2_from_e4m3x2, u32, u32,
         sim_float_f16(sim_e4m3_float(a >> 8)) << 16 | sim_float_f16(sim_e4m3_float(a)))
LANEWISE(f16x2_from_e5m2x2, u32, u32,
         sim_float_f16(sim_e5m2_float(a >> 8)) << 16 | sim_float_f16(sim_e5m2_float(a)))

static const struct {
    uint32_t to;
    uint32_t from;
    uint16_t flags;
    bool any_rounding;
    sim_handler *run;
} shortcuts[] = {
    {SIM_INT32, SIM_INT32 | SIM_INT64, 0, false, sim_move_32},
    {SIM_INT64, SIM_T(U32), SIM_WIDE_RESULT, false, u64_from_u32},
    {SIM_INT64, SIM_T(S32), SIM_WIDE_RESULT, false, s64_from_s32},
    {SIM_INT32, SIM_T(U16), 0, false, u32_from_u16},
    {SIM_INT32, SIM_T(S16), 0, false, s32_from_s16},
    {SIM_T(U16), SIM_INT32 | SIM_INT64, 0, false, u32_from_u16},
    {SIM_T(F32), SIM_T(S32), 0, true, f32_from_s32},
    {SIM_T(F32), SIM_T(S64), 0, true, f32_from_s64}, /* Through a double it would round twice. */
    {SIM_T(F32), SIM_T(U64), 0, true, f32_from_u64},
    {SIM_T(F32), SIM_T(F16), 0, false, f32_from_f16},
    {SIM_T(F32), SIM_T(BF16), 0, false, f32_from_bf16},
    {SIM_T(F32), SIM_T(F32), SIM_SAT, false, f32_saturated},
    {SIM_T(F16), SIM_T(F32), 0, false, f16_from_f32},
    {SIM_T(BF16), SIM_T(F32), 0, false, bf16_from_f32},
    {SIM_T(F16X2), SIM_T(F32), 0, false, f16x2_from_f32},
    {SIM_T(BF16X2), SIM_T(F32), 0, false, bf16x2_from_f32},
    {SIM_T(E4M3X2), SIM_T(F32), SIM_SAT_FINITE, false, e4m3x2_from_f32},
    {SIM_T(E5M2X2), SIM_T(F32), SIM_SAT_FINITE, false, e5m2x2_from_f32},
    {SIM_T(F16X2), SIM_T(E4M3X2), 0, false, f16x2_from_e4m3x2},
    {SIM_T(F16X2), SIM_T(E5M2X2), 0, false, f16x2_from_e5m2x2},
};

static sim_handler *handler_for(const sim_insn *insn) {
    for (size_t i = 0; i < SIM_COUNT(shortcuts); i++) {
        if (is_one_of(insn->type, shortcuts[i].to) &&
            is_one_of(insn->source_type, shortcuts[i].from) && insn->flags == shortcuts[i].flags &&
            (shortcuts[i].any_rounding || insn->variant == SIM_NEAREST))
            return shortcuts[i].run;
    }
    if (is_one_of(insn->type, INTEGERS))
        return is_one_of(insn->source_type, INTEGERS) ? integer_to_integer : float_to_integer;
    return insn->type == SIM_F32 || insn->type == SIM_F64 ? to_f32_or_f64 : to_narrow_float;
}

static void decode_cvt(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    bool to_pair = is_one_of(insn->type, PAIRS);
    sim_type from = sim_take_type(decoder, to_pair ? PAIRS | SIM_T(F32)
                                                   : (INTEGERS | FLOATS) & ~PAIRS & ~SIM_T(TF32));
    insn->source_type = from;
    if (is_one_of(insn->type, FP8_PAIRS) || is_one_of(from, FP8_PAIRS))
        sim_require_target(decoder, 89);
    if (is_one_of(insn->type, FP8_PAIRS) && !(insn->flags & SIM_SAT_FINITE))
        sim_refuse(decoder->parser, "a conversion to fp8 needs .satfinite");

    int rounding = sim_take_choice(decoder, "rni rzi rmi rpi");
    if (rounding >= 0)
        insn->flags |= SIM_TO_INTEGER;
    else if (is_one_of(insn->type, FLOATS))
        rounding =
            sim_take_choice(decoder, insn->type == SIM_TF32 ? "rn rz rm rp rna" : "rn rz rm rp");
    else if (is_one_of(from, FLOATS))
        sim_refuse(decoder->parser, "a conversion to an integer needs a rounding");
    insn->variant = rounding < 0 ? SIM_NEAREST : (uint8_t)rounding;

    sim_write(decoder, 0, insn->type);
    sim_read(decoder, 1, from);
    if (to_pair && from == SIM_F32)
        sim_read(decoder, 2, from);
    insn->run = handler_for(insn);
    if ((insn->type == SIM_F32 || insn->type == SIM_F64) && !(insn->flags & SIM_TO_INTEGER))
        sim_use_host_rounding(decoder);
}

const sim_form sim_convert_forms[] = {
    {"cvt", INTEGERS | FLOATS, "", NULL, SIM_FTZ | SIM_SAT | SIM_RELU | SIM_SAT_FINITE,
     .decode = decode_cvt},
    {0},
};
