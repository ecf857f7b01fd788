/* The sixteen barriers of a block. They count warps, and an exited warp counts as arrived. */
#include "machine/races.h"

static void give_tally(sim_warp *warp, const sim_barrier *barrier) {
    const sim_insn *insn = warp->blocked_at;
    if (insn->variant == SIM_TALLY_COUNT) {
        SIM_EACH_LANE (lane, warp->live)
            sim_operand(warp, insn, 0)[lane] = barrier->votes;
    } else if (insn->variant != SIM_NO_TALLY) {
        bool holds =
            insn->variant == SIM_TALLY_ALL ? barrier->votes == barrier->voters : barrier->votes > 0;
        sim_commit_predicate(warp, insn, 0, holds ? SIM_ALL_LANES : 0, warp->live);
    }
}

static void open_if_complete(sim_block *block, sim_barrier *barrier) {
    bool complete = barrier->expected ? sim_lane_count(barrier->arrived) == barrier->expected
                                      : (block->live_warps & ~barrier->arrived) == 0;
    if (!barrier->arrived || !complete)
        return;
    sim_order_barrier_opens(block, (uint32_t)(barrier - block->barriers));
    SIM_EACH_LANE (index, barrier->waiting) {
        give_tally(&block->warps[index], barrier);
        block->warps[index].blocked_at = NULL;
    }
    block->runnable_warps |= barrier->waiting;
    *barrier = (sim_barrier){0};
}

void sim_barrier_arrive(sim_warp *warp, const sim_insn *insn, uint32_t id, uint32_t threads,
                        bool waits, uint32_t votes) {
    sim_block *block = warp->block;
    uint32_t lane = sim_first_lane(warp->live);
    uint32_t own = sim_lane_bit[warp->index];
    if (id >= SIM_BARRIERS || threads % SIM_LANES)
        sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "there is no barrier %u for %u threads", id, threads);
    sim_barrier *barrier = &block->barriers[id];
    if (barrier->arrived && barrier->expected != threads / SIM_LANES)
        sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "warps disagree on the thread count of barrier %u", id);
    if (barrier->arrived & own)
        sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "the warp arrives twice at barrier %u", id);
    barrier->expected = threads / SIM_LANES;
    barrier->arrived |= own;
    barrier->voters += sim_lane_count(warp->live);
    barrier->votes += sim_lane_count(votes);
    sim_order_barrier_reached(warp, id);
    if (waits) {
        barrier->waiting |= own;
        warp->blocked_at = insn;
        block->runnable_warps &= ~own;
    }
    open_if_complete(block, barrier);
}

void sim_retire_warp(sim_warp *warp) {
    sim_block *block = warp->block;
    sim_order_warp_exits(warp);
    block->stalls = 0;
    block->live_warps &= ~sim_lane_bit[warp->index];
    block->runnable_warps &= block->live_warps;
    for (int id = 0; id < SIM_BARRIERS; id++) {
        if (block->barriers[id].arrived)
            open_if_complete(block, &block->barriers[id]);
    }
}
