/* A clock has a moment for each warp and, in an asynchronous kernel, for each actor. Time runs on
 * from block to block, so nothing needs clearing between them. */
#include "machine/mbarrier.h"
#include "machine/races.h"

static size_t moments(const sim_block *block, uint32_t mbarriers) {
    if (!block->kernel->asynchronous)
        return SIM_MAX_WARPS;
    return SIM_MAX_WARPS + sim_actor(block, SIM_LOAD_AGENT, mbarriers);
}

sim_moment *sim_new_clock(const sim_block *block) {
    return sim_alloc(moments(block, SIM_MAX_MBARRIERS) * sizeof(sim_moment));
}

void sim_clear_clock(const sim_block *block, sim_moment *clock) {
    memset(clock, 0, moments(block, block->mbarriers_made) * sizeof(sim_moment));
}

void sim_merge_clocks(const sim_block *block, sim_moment *restrict into,
                      const sim_moment *restrict from) {
    for (size_t i = 0, count = moments(block, block->mbarriers_made); i < count; i++) {
        into[i].seen = sim_later_of(into[i].seen, from[i].seen);
        into[i].fenced = sim_later_of(into[i].fenced, from[i].fenced);
    }
}

void sim_ordering_create(sim_block *block) {
    for (uint32_t index = 0; index < block->warp_count; index++)
        block->warps[index].clock = sim_new_clock(block);
    for (int id = 0; id < SIM_BARRIERS; id++)
        block->races.barrier_clocks[id] = sim_new_clock(block);
    block->races.exited_clock = sim_new_clock(block);
}

void sim_ordering_destroy(sim_block *block) {
    for (uint32_t index = 0; index < block->warp_count; index++)
        free(block->warps[index].clock);
    for (int id = 0; id < SIM_BARRIERS; id++)
        free(block->races.barrier_clocks[id]);
    free(block->races.exited_clock);
}

/* Time is running out of bits: forget the past, which at worst hides a race across this moment. */
static void restart_time(sim_block *block) {
    sim_races *races = &block->races;
    sim_races_forget(block);
    for (uint32_t index = 0; index < block->warp_count; index++) {
        sim_clear_clock(block, block->warps[index].clock);
        memset(block->warps[index].lane_seen, 0, sizeof block->warps[index].lane_seen);
    }
    for (int id = 0; id < SIM_BARRIERS; id++)
        sim_clear_clock(block, races->barrier_clocks[id]);
    sim_clear_clock(block, races->exited_clock);
    for (uint32_t index = 0; index < block->mbarriers_made; index++) {
        sim_clear_clock(block, block->mbarriers[index].gathered);
        sim_clear_clock(block, block->mbarriers[index].released);
        block->mbarriers[index].initialised = 0;
    }
    races->now = races->settled = races->block_began = SIM_TICK;
}

uint32_t sim_tick(sim_block *block) {
    if (block->races.now == SIM_TIME_BITS)
        restart_time(block);
    return block->races.now += SIM_TICK;
}

void sim_ordering_begin_block(sim_block *block) {
    if (block->races.now > SIM_TIME_BITS / 2)
        restart_time(block);
    uint32_t now = sim_tick(block);
    block->races.settled = block->races.block_began = now;
}

void sim_sync_lanes(sim_warp *warp, uint32_t lanes) {
    uint32_t now = sim_tick(warp->block);
    if (lanes == warp->live) {
        warp->clock[warp->index].seen = now;
        return;
    }
    SIM_EACH_LANE (lane, lanes) {
        SIM_EACH_LANE (other, lanes)
            warp->lane_seen[lane][other] = now;
    }
}

typedef enum moment_part { SEEN, FENCED } moment_part;

/* Moves each thread of the warp, in `clock`, up to the time at which one of `lanes` last saw it. */
static inline void add_known_to_lanes(const sim_warp *warp, uint32_t lanes, uint32_t now,
                                      sim_moment *clock, moment_part part) {
    uint32_t known[SIM_LANES];
    SIM_EVERY_LANE (other)
        known[other] = lanes & sim_lane_bit[other] ? now : 0;
    SIM_EACH_LANE (lane, lanes) {
        SIM_EVERY_LANE (other)
            known[other] = sim_later_of(known[other], warp->lane_seen[lane][other]);
    }
    sim_moment *threads = sim_moment_of(clock, warp->index * SIM_LANES);
    SIM_EVERY_LANE (lane) {
        uint32_t *time = part == SEEN ? &threads[lane].seen : &threads[lane].fenced;
        *time = sim_later_of(*time, known[lane]);
    }
}

void sim_release(sim_warp *warp, uint32_t lanes, sim_moment *clock) {
    sim_block *block = warp->block;
    uint32_t now = sim_tick(block);
    sim_merge_clocks(block, clock, warp->clock);
    if (lanes == warp->live) {
        clock[warp->index].seen = now;
        return;
    }
    add_known_to_lanes(warp, lanes, now, clock, SEEN);
    sim_moment_of(clock, sim_actor(block, SIM_COLLECTIVE_AGENT, warp->index))->seen = now;
}

void sim_await_actor(sim_warp *warp, uint32_t actor, uint32_t time) {
    sim_moment *moment = sim_moment_of(warp->clock, actor);
    if (time <= warp->block->races.now) /* Otherwise it dates from before time restarted. */
        moment->seen = sim_later_of(moment->seen, time);
}

void sim_fence_proxy(sim_warp *warp, uint32_t lanes) {
    sim_block *block = warp->block;
    uint32_t now = sim_tick(block);
    sim_moment *clock = warp->clock;
    for (size_t i = 0, count = moments(block, 0); i < count; i++)
        clock[i].fenced = sim_later_of(clock[i].fenced, clock[i].seen);
    if (lanes == warp->live) {
        clock[warp->index].fenced = now;
        return;
    }
    add_known_to_lanes(warp, lanes, now, clock, FENCED);
}

void sim_order_barrier_reached(sim_warp *warp, uint32_t id) {
    sim_sync_lanes(warp, warp->live);
    sim_merge_clocks(warp->block, warp->block->races.barrier_clocks[id], warp->clock);
}

void sim_order_barrier_opens(sim_block *block, uint32_t id) {
    const sim_barrier *barrier = &block->barriers[id];
    sim_moment *clock = block->races.barrier_clocks[id];
    bool covers_block = !barrier->expected || barrier->expected == block->warp_count;
    /* No barrier settles what wgmma and TMA still have in hand. */
    if (covers_block && barrier->waiting == barrier->arrived && !block->kernel->asynchronous) {
        uint32_t now = sim_tick(block);
        block->races.settled = now;
        return;
    }
    if (covers_block)
        sim_merge_clocks(block, clock, block->races.exited_clock);
    SIM_EACH_LANE (index, barrier->waiting)
        sim_merge_clocks(block, block->warps[index].clock, clock);
    sim_clear_clock(block, clock);
}

void sim_order_warp_exits(sim_warp *warp) {
    if (warp->block->kernel->asynchronous)
        sim_release(warp, warp->live, warp->block->races.exited_clock);
}
