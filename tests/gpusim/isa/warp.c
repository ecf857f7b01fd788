/* Exchanges between the lanes of a warp. The scheduler has gathered the lanes that they name. */
#include "isa/lanes.h"

enum { UP, DOWN, BUTTERFLY, INDEX };

static const u32 *members_of(const sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = sim_operand(warp, insn, SIM_MEMBERS);
    u32 left_out = 0;
    SIM_EVERY_LANE (lane)
        left_out |= sim_lane_bit[lane] & ~members[lane];
    if (left_out & mask)
        sim_fault(warp, insn, sim_first_lane(left_out & mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "the lane is not in its own member mask");
    return members;
}

static void shuffle(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = members_of(warp, insn, mask);
    const u32 *value = sim_operand(warp, insn, 2);
    int mode = insn->variant;
    _Alignas(64) u32 result[SIM_LANES];
    _Alignas(64) s32 from[SIM_LANES];
    u32 in_range = 0;
    SIM_EVERY_LANE (lane) {
        s32 step = OPERAND(3, s32) & 31;
        s32 segment = OPERAND(4, s32) >> 8 & 31;
        s32 bound = (lane & segment) | (OPERAND(4, s32) & 31 & ~segment);
        s32 wanted = mode == UP ? lane - step : lane + step;
        wanted = mode == BUTTERFLY ? lane ^ step : wanted;
        wanted = mode == INDEX ? (lane & segment) | (step & ~segment) : wanted;
        s32 excess = mode == UP ? bound - wanted : wanted - bound;
        from[lane] = excess <= 0 ? wanted : lane;
        in_range |= excess <= 0 ? sim_lane_bit[lane] : 0;
    }
    /* What a lane outside the exchange would give is undefined. */
    SIM_EVERY_LANE (lane)
        result[lane] = value[from[lane]] | (((members[lane] & mask) >> from[lane] & 1) - 1);
    sim_commit(warp, insn, 0, result, false, mask);
    sim_commit_predicate(warp, insn, 1, in_range, mask);
}

enum { ALL, ANY, UNIFORM, BALLOT };

static void vote(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = members_of(warp, insn, mask);
    u32 votes = sim_predicate(warp, insn, 1);
    _Alignas(64) u32 ballots[SIM_LANES];
    u32 all = 0;
    u32 any = 0;
    SIM_EVERY_LANE (lane) {
        ballots[lane] = votes & members[lane] & mask;
        all |= ballots[lane] == (members[lane] & mask) ? sim_lane_bit[lane] : 0;
        any |= ballots[lane] ? sim_lane_bit[lane] : 0;
    }
    const u32 outcomes[] = {[ALL] = all, [ANY] = any, [UNIFORM] = all | ~any};
    if (insn->variant == BALLOT)
        sim_commit(warp, insn, 0, ballots, false, mask);
    else
        sim_commit_predicate(warp, insn, 0, outcomes[insn->variant], mask);
}

static void match(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = members_of(warp, insn, mask);
    const u32 *value = sim_operand(warp, insn, 2);
    u32 result[SIM_LANES] = {0};
    u32 all_alike = 0;
    SIM_EACH_LANE (lane, mask) {
        SIM_EACH_LANE (other, members[lane] & mask) {
            if (value[other] == value[lane] &&
                (insn->type == SIM_B32 || value[SIM_LANES + other] == value[SIM_LANES + lane]))
                result[lane] |= sim_lane_bit[other];
        }
        if (result[lane] == (members[lane] & mask))
            all_alike |= sim_lane_bit[lane];
        else if (insn->variant == ALL)
            result[lane] = 0;
    }
    sim_commit(warp, insn, 0, result, false, mask);
    sim_commit_predicate(warp, insn, 1, all_alike, mask);
}

enum { ADD, MIN, MAX, AND, OR, XOR };

static u32 combine(const sim_insn *insn, u32 a, u32 b) {
    bool a_is_lower = insn->type == SIM_S32 ? (s32)a < (s32)b : a < b;
    const u32 results[] = {a + b, a_is_lower ? a : b, a_is_lower ? b : a, a & b, a | b, a ^ b};
    return results[insn->variant];
}

static void reduce(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = members_of(warp, insn, mask);
    const u32 *value = sim_operand(warp, insn, 1);
    u32 result[SIM_LANES] = {0};
    for (u32 left = mask; left;) {
        u32 group = members[sim_first_lane(left)] & mask;
        u32 total = value[sim_first_lane(group)];
        SIM_EACH_LANE (lane, group & (group - 1))
            total = combine(insn, total, value[lane]);
        SIM_EACH_LANE (lane, group)
            result[lane] = total;
        left &= ~group;
    }
    sim_commit(warp, insn, 0, result, false, mask);
}

static void decode_redux(sim_decoder *decoder) {
    decoder->insn->variant = (uint8_t)sim_require_choice(decoder, "add min max and or xor");
}

/* The same lanes always elect the same one. */
static void elect(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = members_of(warp, insn, mask);
    u32 leaders[SIM_LANES] = {0};
    u32 elected = 0;
    SIM_EACH_LANE (lane, mask) {
        leaders[lane] = sim_first_lane(members[lane] & mask);
        elected |= sim_lane_bit[leaders[lane]];
    }
    sim_commit(warp, insn, 0, leaders, false, mask);
    sim_commit_predicate(warp, insn, 1, elected, mask);
}

static void decode_elect(sim_decoder *decoder) {
    sim_require_target(decoder, 90);
}

LANEWISE(active_mask, u32, u32, mask)

const sim_form sim_warp_forms[] = {
    {"shfl.sync.up", SIM_T(B32), "TQtttm", shuffle, .variant = UP},
    {"shfl.sync.down", SIM_T(B32), "TQtttm", shuffle, .variant = DOWN},
    {"shfl.sync.bfly", SIM_T(B32), "TQtttm", shuffle, .variant = BUTTERFLY},
    {"shfl.sync.idx", SIM_T(B32), "TQtttm", shuffle, .variant = INDEX},
    {"vote.sync.all", SIM_T(PRED), "Ppm", vote, .variant = ALL},
    {"vote.sync.any", SIM_T(PRED), "Ppm", vote, .variant = ANY},
    {"vote.sync.uni", SIM_T(PRED), "Ppm", vote, .variant = UNIFORM},
    {"vote.sync.ballot", SIM_T(B32), "Tpm", vote, .variant = BALLOT},
    {"match.any.sync", SIM_T(B32) | SIM_T(B64), "UQtm", match, .variant = ANY},
    {"match.all.sync", SIM_T(B32) | SIM_T(B64), "UQtm", match, .variant = ALL},
    {"redux.sync", SIM_T(B32) | SIM_INT32, "Ttm", reduce, .decode = decode_redux},
    {"elect.sync", SIM_UNTYPED, "UQm", elect, .decode = decode_elect},
    {"activemask", SIM_T(B32), "T", active_mask},
    {0},
};
