/* The instructions on mbarriers, and the fences that go with them. */
#include "machine/mbarrier.h"
#include "isa/async_copy.h"

enum { RESULT, BARRIER, VALUE, TIME_HINT };
enum { ONLY_ARRIVES, EXPECTS_BYTES };
enum { COUNTED_AT_INIT, ADDS_TO_COUNT };

static u32 address_of(const sim_warp *warp, const sim_insn *insn, u32 lane) {
    const u32 *base = sim_operand(warp, insn, BARRIER);
    if (insn->space == SIM_SHARED)
        return base[lane] + (u32)insn->offset;
    u64 address = get_u64(base, (int)lane) + (u64)insn->offset - SIM_SHARED_WINDOW;
    if (address >= SIM_WINDOW_BYTES)
        sim_fault(warp, insn, lane, CUDA_ERROR_INVALID_ADDRESS_SPACE,
                  "the mbarrier is not in shared memory");
    return (u32)address;
}

static u32 lanes_like_first(const u32 *values, u32 lanes) {
    return sim_lanes_equal_to(values, values[sim_first_lane(lanes)]) & lanes;
}

/* Lanes that name one barrier. */
typedef struct party {
    sim_issuer issuer;
    sim_mbarrier *barrier;
    u32 lanes;
} party;

static party first_party(sim_warp *warp, const sim_insn *insn, u32 lanes) {
    party found = {.issuer = {warp, insn, sim_first_lane(lanes)},
                   .lanes = lanes_like_first(sim_operand(warp, insn, BARRIER), lanes)};
    found.barrier = sim_mbarrier_at(&found.issuer, address_of(warp, insn, found.issuer.lane));
    return found;
}

static void initialise(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    SIM_EACH_LANE (lane, mask)
        sim_mbarrier_init(&(sim_issuer){warp, insn, lane}, address_of(warp, insn, lane),
                          sim_operand(warp, insn, VALUE)[lane]);
}

static void invalidate(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    while (mask) {
        party some = first_party(warp, insn, mask);
        memset(warp->block->shared + some.barrier->address, SIM_POISON, sizeof(u64));
        mask &= ~some.lanes;
    }
}

static void arrive(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const u32 *values = sim_operand(warp, insn, VALUE);
    for (u32 left = mask; left;) {
        party some = first_party(warp, insn, left);
        sim_release(warp, some.lanes, some.barrier->gathered);
        SIM_EACH_LANE (lane, some.lanes) {
            some.issuer.lane = lane;
            if (insn->variant == EXPECTS_BYTES)
                sim_mbarrier_expect(&some.issuer, some.barrier, values[lane]);
            sim_mbarrier_arrive(&some.issuer, some.barrier,
                                insn->variant == EXPECTS_BYTES ? 1 : values[lane]);
        }
        left &= ~some.lanes;
    }
    /* The state is opaque, and no instruction here takes one. */
    u32 state[2 * SIM_LANES];
    memset(state, SIM_POISON, sizeof state);
    sim_commit(warp, insn, RESULT, state, true, mask);
}

static void expect(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    SIM_EACH_LANE (lane, mask) {
        party one = first_party(warp, insn, sim_lane_bit[lane]);
        sim_mbarrier_expect(&one.issuer, one.barrier, sim_operand(warp, insn, VALUE)[lane]);
    }
}

static void land_copies(const sim_delivery *delivery) {
    sim_land_copies(delivery->issuer.warp, delivery->lanes, delivery->copies_before);
}

static void arrive_after_copies(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    while (mask) {
        party some = first_party(warp, insn, mask);
        sim_release(warp, some.lanes, some.barrier->gathered);
        if (insn->variant == ADDS_TO_COUNT)
            some.barrier->arrivals_pending += sim_lane_count(some.lanes);
        sim_delivery copies = {.land = land_copies,
                               .issuer = some.issuer,
                               .actor = sim_actor(warp->block, SIM_COPY_AGENT, warp->index),
                               .lanes = some.lanes,
                               .copies_before = warp->copies_issued};
        sim_mbarrier_deliver_later(some.barrier, &copies);
        mask &= ~some.lanes;
    }
}

/* A card may give up on any try, so now and then one fails. Under STALLS=expire none does without
 * cause, since a kernel may then take a failure as leave to stop waiting. */
static bool fails_by_chance(sim_block *block) {
    return !block->launch->stalls_expire && sim_random(&block->random) % 4 == 0;
}

static void try_wait(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_block *block = warp->block;
    const u32 *parities = sim_operand(warp, insn, VALUE);
    for (u32 left = mask; left;) {
        party some = first_party(warp, insn, lanes_like_first(parities, left));
        sim_mbarrier *barrier = some.barrier;
        u32 parity = parities[some.issuer.lane];
        if (parity > 1)
            sim_fault(warp, insn, some.issuer.lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                      "a parity cannot be %u", parity);
        bool gives_up = (warp->out_of_time & some.lanes) || fails_by_chance(block);
        if (barrier->phase % 2 == parity && !gives_up)
            sim_mbarrier_settle(block, barrier);
        bool over = barrier->phase % 2 != parity;
        if (over)
            sim_merge_clocks(block, warp->clock, barrier->released);
        if (over || gives_up) {
            sim_commit_predicate(warp, insn, RESULT, over ? SIM_ALL_LANES : 0, some.lanes);
            barrier->sleepers &= warp->asleep ? UINT32_MAX : ~sim_lane_bit[warp->index];
        } else {
            barrier->sleepers |= sim_lane_bit[warp->index];
            sim_sleep(warp, some.lanes);
        }
        left &= ~some.lanes;
    }
    warp->out_of_time &= ~mask;
}

static void take_barrier(sim_decoder *decoder) {
    sim_require_asynchrony(decoder);
    bool shared = sim_take_choice(decoder, "shared shared::cta") >= 0;
    decoder->insn->space = shared ? SIM_SHARED : SIM_GENERIC;
    sim_read_address(decoder, BARRIER);
}

static void decode_with_value(sim_decoder *decoder) {
    take_barrier(decoder);
    sim_read(decoder, VALUE, SIM_U32);
}

static void decode_expect(sim_decoder *decoder) {
    sim_take_modifier(decoder, "relaxed");
    sim_take_choice(decoder, "cta cluster");
    decode_with_value(decoder);
}

static void decode_arrive(sim_decoder *decoder) {
    sim_take_modifier(decoder, "release");
    sim_take_choice(decoder, "cta cluster");
    take_barrier(decoder);
    if (decoder->insn->variant == EXPECTS_BYTES || sim_has_operand(decoder))
        sim_read(decoder, VALUE, SIM_U32);
    else
        sim_bind_constant(decoder, VALUE, SIM_U32, 1);
}

static void decode_wait(sim_decoder *decoder) {
    decoder->insn->flow = SIM_WAIT;
    sim_take_modifier(decoder, "acquire");
    sim_take_choice(decoder, "cta cluster");
    decode_with_value(decoder);
    if (sim_has_operand(decoder))
        sim_read(decoder, TIME_HINT, SIM_U32);
}

static void fence_proxy(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    if (insn->space != SIM_GLOBAL)
        sim_fence_proxy(warp, mask);
}

static void decode_proxy_fence(sim_decoder *decoder) {
    sim_require_asynchrony(decoder);
    bool global = sim_take_choice(decoder, "global shared::cta shared::cluster") == 0;
    decoder->insn->space = global ? SIM_GLOBAL : SIM_SHARED;
}

static void fence_initialisations(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    (void)insn;
    for (u32 index = 0; index < warp->block->mbarrier_count; index++) {
        sim_mbarrier *barrier = &warp->block->mbarriers[index];
        SIM_EACH_LANE (lane, mask)
            barrier->init_fenced |= sim_is_ordered(warp, lane, barrier->initialised);
    }
}

const sim_form sim_mbarrier_forms[] = {
    {"mbarrier.init", SIM_T(B64), "", initialise, .decode = decode_with_value},
    {"mbarrier.inval", SIM_T(B64), "", invalidate, .decode = take_barrier},
    {"mbarrier.arrive.expect_tx", SIM_T(B64), "T", arrive, 0, EXPECTS_BYTES, decode_arrive},
    {"mbarrier.arrive", SIM_T(B64), "T", arrive, 0, ONLY_ARRIVES, decode_arrive},
    {"mbarrier.expect_tx", SIM_T(B64), "", expect, .decode = decode_expect},
    {"mbarrier.try_wait.parity", SIM_T(B64), "P", try_wait, .decode = decode_wait},
    {"cp.async.mbarrier.arrive.noinc", SIM_T(B64), "", arrive_after_copies, 0, COUNTED_AT_INIT,
     take_barrier},
    {"cp.async.mbarrier.arrive", SIM_T(B64), "", arrive_after_copies, 0, ADDS_TO_COUNT,
     take_barrier},
    {"fence.proxy.async", SIM_UNTYPED, "", fence_proxy, .decode = decode_proxy_fence},
    {"fence.mbarrier_init.release.cluster", SIM_UNTYPED, "", fence_initialisations,
     .decode = sim_require_asynchrony},
    {0},
};
