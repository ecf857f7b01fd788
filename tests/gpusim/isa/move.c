/* Moves, packing, selection, and conversions between state spaces. */
#include "isa/lanes.h"

static inline void move(sim_warp *warp, const sim_insn *insn, uint32_t mask, bool wide) {
    _Alignas(64) u32 copy[2 * SIM_LANES];
    for (int word = 0; word < (wide ? 2 : 1) * SIM_LANES; word++)
        copy[word] = sim_operand(warp, insn, 1)[word];
    sim_commit(warp, insn, 0, copy, wide, mask);
}

void sim_move_32(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    move(warp, insn, mask, false);
}

static void move_64(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    move(warp, insn, mask, true);
}

static void move_predicate(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_commit_predicate(warp, insn, 0, sim_predicate(warp, insn, 1), mask);
}

/* For both of these, op[0] is the whole register and its parts follow, lowest first. */
static void pack(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 bits = 8 * sim_type_bytes(insn->source_type);
    u32 keep = UINT32_MAX >> (32 - bits);
    _Alignas(64) u32 whole[2 * SIM_LANES] = {0};
    for (u32 i = 0; i < insn->count; i++) {
        const u32 *part = sim_operand(warp, insn, 1 + (int)i);
        u32 *words = whole + (size_t)(i * bits / 32) * SIM_LANES;
        SIM_EVERY_LANE (lane)
            words[lane] |= (part[lane] & keep) << i * bits % 32;
    }
    sim_commit(warp, insn, 0, whole, sim_type_bytes(insn->type) == 8, mask);
}

static void unpack(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 bits = 8 * sim_type_bytes(insn->source_type);
    for (u32 i = 0; i < insn->count; i++) {
        const u32 *words = sim_operand(warp, insn, 0) + (size_t)(i * bits / 32) * SIM_LANES;
        _Alignas(64) u32 part[SIM_LANES];
        SIM_EVERY_LANE (lane)
            part[lane] = words[lane] >> i * bits % 32;
        sim_commit(warp, insn, 1 + (int)i, part, false, mask);
    }
}

static void set_parts(sim_decoder *decoder, size_t count, sim_handler *run) {
    sim_insn *insn = decoder->insn;
    size_t bytes = sim_type_bytes(insn->type) / count;
    if ((count != 2 && count != 4) || bytes == 0)
        sim_refuse(decoder->parser, "the register cannot be split in %zu", count);
    insn->run = run;
    insn->count = (uint8_t)count;
    insn->source_type = bytes == 1 ? SIM_B8 : bytes == 2 ? SIM_B16 : SIM_B32;
}

enum { TIMER_STEP = 32 };

/* Not a real time: it only goes forward, and jumps when STALLS=expire ends a wait. */
static void read_timer(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u64 now = warp->block->nanoseconds += TIMER_STEP;
    _Alignas(64) u32 result[2 * SIM_LANES];
    SIM_EVERY_LANE (lane)
        put_u64(result, lane, now);
    sim_commit(warp, insn, 0, result, sim_type_bytes(insn->type) == 8, mask);
}

static void decode_move(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    size_t count = sim_next_vector_length(decoder);
    if (count > 1) {
        set_parts(decoder, count, unpack);
        sim_write_vector(decoder, 1, count, insn->source_type);
        sim_read(decoder, 0, insn->type);
        return;
    }
    sim_write_vector(decoder, 0, 1, insn->type);
    count = sim_next_vector_length(decoder);
    if (count > 1) {
        set_parts(decoder, count, pack);
        sim_read_vector(decoder, 1, count, insn->source_type);
    } else if (sim_accept(decoder->parser,
                          sim_type_bytes(insn->type) == 8 ? "%globaltimer" : "%globaltimer_lo")) {
        insn->run = read_timer;
    } else {
        insn->flags |= sim_type_bytes(insn->type) == 4 ? SIM_PLAIN_MOVE : 0;
        sim_read_vector(decoder, 1, 1, insn->type);
    }
}

static inline void select_words(sim_warp *warp, const sim_insn *insn, uint32_t mask, bool wide) {
    u32 chosen = sim_predicate(warp, insn, 3);
    _Alignas(64) u32 result[2 * SIM_LANES];
    for (int half = 0; half <= (int)wide * SIM_LANES; half += SIM_LANES) {
        memcpy(result + half, sim_operand(warp, insn, 2) + half, SIM_LANES * sizeof(u32));
        sim_blend(result + half, sim_operand(warp, insn, 1) + half, chosen);
    }
    sim_commit(warp, insn, 0, result, wide, mask);
}

static void select_32(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    select_words(warp, insn, mask, false);
}

static void select_64(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    select_words(warp, insn, mask, true);
}

/* A parameter's address is generic from the start, and so is a global one. A call's parameter
 * lives in local memory, so its generic address may be converted again. */
LANEWISE(generic_from_shared, u64, u64, SIM_SHARED_WINDOW + a)
LANEWISE(shared_from_generic, u64, u64, a - SIM_SHARED_WINDOW)
LANEWISE(generic_from_local, u64, u32, SIM_LOCAL_WINDOW + a)
LANEWISE(local_from_generic, u64, u64, a - SIM_LOCAL_WINDOW)

static void decode_cvta(sim_decoder *decoder) {
    bool from_generic = sim_take_modifier(decoder, "to");
    sim_space space = sim_take_space(decoder);
    if (space == SIM_SHARED)
        decoder->insn->run = from_generic ? shared_from_generic : generic_from_shared;
    else if (space == SIM_LOCAL)
        decoder->insn->run = from_generic ? local_from_generic : generic_from_local;
}

static void is_in_space(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 holds = 0;
    SIM_EVERY_LANE (lane) {
        u64 address = OPERAND(1, u64);
        sim_space space = address - SIM_SHARED_WINDOW < SIM_WINDOW_BYTES  ? SIM_SHARED
                          : address - SIM_LOCAL_WINDOW < SIM_WINDOW_BYTES ? SIM_LOCAL
                                                                          : SIM_GLOBAL;
        holds |= space == insn->variant ? sim_lane_bit[lane] : 0;
    }
    sim_commit_predicate(warp, insn, 0, holds, mask);
}

static void decode_isspacep(sim_decoder *decoder) {
    sim_read(decoder, 1, SIM_U64);
}

const sim_form sim_move_forms[] = {
    {"mov", SIM_ANY16 | SIM_ANY32, "", sim_move_32, .decode = decode_move},
    {"mov", SIM_ANY64, "", move_64, .decode = decode_move},
    {"mov", SIM_T(PRED), "Tt", move_predicate},
    {"selp", SIM_ANY16 | SIM_ANY32, "Tttp", select_32},
    {"selp", SIM_ANY64, "Tttp", select_64},
    {"cvta", SIM_T(U64), "Tt", move_64, .decode = decode_cvta},
    {"isspacep.global", SIM_UNTYPED, "P", is_in_space, 0, SIM_GLOBAL, decode_isspacep},
    {"isspacep.shared", SIM_UNTYPED, "P", is_in_space, 0, SIM_SHARED, decode_isspacep},
    {"isspacep.local", SIM_UNTYPED, "P", is_in_space, 0, SIM_LOCAL, decode_isspacep},
    {0},
};
