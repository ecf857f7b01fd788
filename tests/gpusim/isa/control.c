/* Branches, calls, barriers and fences. */
#include "isa/lanes.h"
#include "machine/races.h"

static void decode_branch(sim_decoder *decoder) {
    sim_take_modifier(decoder, "uni");
    decoder->insn->flow = sim_token_is(&decoder->opcode, "brx") ? SIM_INDEXED_BRANCH : SIM_BRANCH;
    decoder->insn->offset = (int64_t)sim_take_symbol(decoder->parser, SIM_IS_LABEL).value;
}

static void decode_exit(sim_decoder *decoder) {
    decoder->insn->flow = SIM_EXIT;
}

static void decode_return(sim_decoder *decoder) {
    sim_take_modifier(decoder, "uni");
    decoder->insn->flow = decoder->parser->call_depth ? SIM_BRANCH : SIM_EXIT;
    decoder->insn->offset = decoder->parser->return_label;
}

static void trap(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_fault(warp, insn, sim_first_lane(mask), CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped");
}

static void fail_assertion(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_fault(warp, insn, sim_first_lane(mask), CUDA_ERROR_ASSERT, "an assertion failed");
}

static void decode_call(sim_decoder *decoder) {
    sim_take_modifier(decoder, "uni");
    if (!sim_decode_call(decoder))
        decoder->insn->run = fail_assertion;
}

static void sync_warp(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *members = sim_operand(warp, insn, SIM_MEMBERS);
    for (u32 left = mask; left;) {
        u32 first = sim_first_lane(left);
        u32 group = (members[first] & left) | sim_lane_bit[first];
        sim_sync_lanes(warp, group);
        left &= ~group;
    }
}

static void decode_warp_sync(sim_decoder *decoder) {
    decoder->insn->flow = SIM_WARP_SYNC;
}

enum { TALLY, BARRIER, THREADS, VOTE };

static void reach_barrier(sim_warp *warp, const sim_insn *insn, uint32_t mask, bool waits) {
    int lane = (int)sim_first_lane(mask);
    u32 votes = insn->variant == SIM_NO_TALLY ? 0 : sim_predicate(warp, insn, VOTE) & mask;
    sim_barrier_arrive(warp, insn, OPERAND(BARRIER, u32), OPERAND(THREADS, u32), waits, votes);
}

static void wait_at_barrier(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    reach_barrier(warp, insn, mask, true);
}

static void pass_barrier(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    reach_barrier(warp, insn, mask, false);
}

static void decode_barrier(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    insn->flow = SIM_BARRIER;
    sim_take_modifier(decoder, "cta");
    if (sim_token_is(&decoder->opcode, "barrier") && !sim_take_modifier(decoder, "aligned"))
        insn->flags |= SIM_UNALIGNED;
    sim_read(decoder, BARRIER, SIM_U32);
    if (sim_has_operand(decoder) && !sim_next_is_predicate(decoder))
        sim_read(decoder, THREADS, SIM_U32);
    else
        sim_bind_constant(decoder, THREADS, SIM_U32, 0);
    if (insn->variant != SIM_NO_TALLY)
        sim_read(decoder, VOTE, SIM_PRED);
}

/* Memory is sequentially consistent here, and time does not pass. */
static void no_effect(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    (void)warp, (void)insn, (void)mask;
}

static void decode_fence(sim_decoder *decoder) {
    sim_take_choice(decoder, "sc acq_rel");
    sim_require_choice(decoder, "cta gl gpu sys");
}

#define BARRIER_FORMS(opcode)                                                                       \
    {opcode ".sync", SIM_UNTYPED, "", wait_at_barrier, 0, SIM_NO_TALLY, decode_barrier},            \
        {opcode ".arrive", SIM_UNTYPED, "", pass_barrier, 0, SIM_NO_TALLY, decode_barrier},         \
        {opcode ".red.popc", SIM_T(U32), "T", wait_at_barrier, 0, SIM_TALLY_COUNT, decode_barrier}, \
        {opcode ".red.and", SIM_T(PRED), "T", wait_at_barrier, 0, SIM_TALLY_ALL, decode_barrier},   \
    {                                                                                               \
        opcode ".red.or", SIM_T(PRED), "T", wait_at_barrier, 0, SIM_TALLY_ANY, decode_barrier       \
    }

const sim_form sim_control_forms[] = {
    {"bra", SIM_UNTYPED, "", .decode = decode_branch},
    {"brx.idx", SIM_UNTYPED, "u", .decode = decode_branch},
    {"call", SIM_UNTYPED, "", .decode = decode_call},
    {"ret", SIM_UNTYPED, "", .decode = decode_return},
    {"exit", SIM_UNTYPED, "", .decode = decode_exit},
    {"trap", SIM_UNTYPED, "", trap},
    {"bar.warp.sync", SIM_UNTYPED, "m", sync_warp, .decode = decode_warp_sync},
    BARRIER_FORMS("bar"),
    BARRIER_FORMS("barrier"),
    {"membar", SIM_UNTYPED, "", no_effect, .decode = decode_fence},
    {"fence", SIM_UNTYPED, "", no_effect, .decode = decode_fence},
    {"nanosleep", SIM_T(U32), "t", no_effect},
    {0},
};
