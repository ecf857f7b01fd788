/* atom and red. A device runs one warp at a time, so plain updates are atomic. */
#include "isa/half.h"
#include "isa/memory.h"

enum { RESULT, ADDRESS, OPERAND_B, OPERAND_C };
enum { ADD, MIN, MAX, AND, OR, XOR, INC, DEC, EXCH, CAS };

static u32 add_halves(sim_type type, u32 a, u32 b) {
    u32 sum = 0;
    for (u32 shift = 0; shift <= (sim_type_bytes(type) == 4 ? 16 : 0); shift += 16) {
        u32 half = sim_is_bfloat(type)
                       ? sim_float_bf16(sim_bf16_float(a >> shift) + sim_bf16_float(b >> shift))
                       : sim_float_f16(sim_f16_float(a >> shift) + sim_f16_float(b >> shift));
        sum |= half << shift;
    }
    return sum;
}

/* In global memory, f32 addition flushes subnormals. */
static u64 add(sim_type type, u64 a, u64 b, bool in_shared) {
    if (type == SIM_F64)
        return sim_double_bits(sim_bits_double(a) + sim_bits_double(b));
    if (type == SIM_F32) {
        f32 limit = in_shared ? 0 : FLT_MIN;
        f32 sum =
            sim_flush(sim_bits_float((u32)a), limit) + sim_flush(sim_bits_float((u32)b), limit);
        return sim_float_bits(sim_flush(sum, limit));
    }
    return SIM_HALVES >> type & 1 ? add_halves(type, (u32)a, (u32)b) : a + b;
}

static u64 updated(const sim_insn *insn, u64 old, u64 b, u64 c, bool in_shared) {
    /* With the sign bit flipped, signed values order as unsigned ones do. */
    u64 flip = (u64)sim_type_is_signed(insn->type) << (8 * sim_type_bytes(insn->type) - 1);
    switch (insn->variant) {
    case ADD:
        return add(insn->type, old, b, in_shared);
    case MIN:
        return (b ^ flip) < (old ^ flip) ? b : old;
    case MAX:
        return (b ^ flip) > (old ^ flip) ? b : old;
    case AND:
        return old & b;
    case OR:
        return old | b;
    case XOR:
        return old ^ b;
    case INC:
        return old >= b ? 0 : old + 1;
    case DEC:
        return old == 0 || old > b ? b : old - 1;
    case EXCH:
        return b;
    default:
        return old == b ? c : old;
    }
}

static void atomic(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 bytes = sim_type_bytes(insn->type);
    u64 keep = UINT64_MAX >> (64 - 8 * bytes);
    sim_request request = sim_request_of(warp, insn, ADDRESS, mask, bytes, SIM_READS | SIM_WRITES);
    sim_access access;
    sim_resolve(warp, &request, &access);
    if (access.shared_lanes)
        sim_races_write(warp, &access, SIM_ATOMIC_WRITE, NULL);
    sim_footprint_add(warp, &access, SIM_USE_ATOMIC, NULL);
    u32 result[2 * SIM_LANES] = {0};
    u32 order = (u32)sim_random(&warp->block->random) % SIM_LANES;
    for (u32 turn = 0; turn < SIM_LANES; turn++) {
        int lane = (int)(turn ^ order);
        if (!(mask & sim_lane_bit[lane]))
            continue;
        u64 b = bytes == 8 ? OPERAND(OPERAND_B, u64) : OPERAND(OPERAND_B, u32) & keep;
        u64 c = bytes == 8 ? OPERAND(OPERAND_C, u64) : OPERAND(OPERAND_C, u32) & keep;
        u64 old = 0;
        memcpy(&old, access.host[lane], bytes);
        u64 next = updated(insn, old, b, c, access.shared_lanes & sim_lane_bit[lane]);
        memcpy(access.host[lane], &next, bytes);
        put_u64(result, lane, old);
    }
    sim_commit(warp, insn, RESULT, result, bytes == 8, mask);
}

static void decode_atomic(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    bool is_float = (SIM_HALVES | SIM_T(F32) | SIM_T(F64)) >> insn->type & 1;
    insn->variant = (uint8_t)sim_require_choice(
        decoder, is_float ? "add" : "add min max and or xor inc dec exch cas");
    insn->space = sim_take_space(decoder);
    sim_take_ordering(decoder);
    if (SIM_HALVES >> insn->type & 1)
        sim_require_choice(decoder, "noftz");
    if (sim_is_bfloat(insn->type))
        sim_require_target(decoder, 90);
    sim_read_address(decoder, ADDRESS);
    sim_read(decoder, OPERAND_B, insn->type);
    if (insn->variant == CAS)
        sim_read(decoder, OPERAND_C, insn->type);
    sim_take_cache_hints(decoder);
}

#define ATOMIC_TYPES (SIM_T(B16) | SIM_ANY32 | SIM_ANY64 | SIM_HALVES)

const sim_form sim_atomic_forms[] = {
    {"atom", ATOMIC_TYPES, "T", atomic, .decode = decode_atomic},
    {"red", ATOMIC_TYPES, "", atomic, .decode = decode_atomic},
    {0},
};
