/* Which accesses to shared memory happen before which. Each access is tagged with its actor and a
 * time, which advances at every synchronisation. It is ordered before whatever a warp does once
 * that warp's clock has passed the tag. Clocks travel through barriers and mbarriers. */
#ifndef GPUSIM_ORDERING_H
#define GPUSIM_ORDERING_H

#include "machine/machine.h"

enum {
    SIM_ACTOR_BITS = 0x7FF,
    SIM_SPECIAL = 1 << 11, /* An atomic write, or a read by the whole warp. */
    SIM_TICK = 1 << 12,
    SIM_LINE_SHIFT = 4,
    SIM_LINE_BYTES = 1 << SIM_LINE_SHIFT,
};
#define SIM_IN_FLIGHT (1u << 31)
#define SIM_TIME_BITS (SIM_IN_FLIGHT - SIM_TICK)

/* The actors that are numbered after a block's threads: the first of each kind. */
typedef enum sim_agent {
    SIM_WGMMA_AGENT = 0,                                    /* By warpgroup. */
    SIM_STORE_AGENT = SIM_WGMMA_AGENT + SIM_MAX_WARPGROUPS, /* TMA stores, by warp. */
    SIM_COPY_AGENT = SIM_STORE_AGENT + SIM_MAX_WARPS,       /* cp.async, by warp. */
    SIM_COLLECTIVE_AGENT = SIM_COPY_AGENT + SIM_MAX_WARPS,  /* ldmatrix, by warp. */
    SIM_LOAD_AGENT = SIM_COLLECTIVE_AGENT + SIM_MAX_WARPS,  /* TMA loads, by mbarrier. */
    SIM_AGENTS = SIM_LOAD_AGENT + SIM_MAX_MBARRIERS,
} sim_agent;
_Static_assert((SIM_MAX_WARPS * SIM_LANES) + SIM_AGENTS <= SIM_ACTOR_BITS + 1,
               "a tag names any actor");

static inline uint32_t sim_later_of(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

static inline uint32_t sim_actor(const sim_block *block, sim_agent kind, uint32_t index) {
    return block->warp_count * SIM_LANES + kind + index;
}

static inline bool sim_is_by_thread(const sim_block *block, uint32_t tag) {
    return (tag & SIM_ACTOR_BITS) < block->warp_count * SIM_LANES;
}

static inline bool sim_is_by_tma_load(const sim_block *block, uint32_t tag) {
    return (tag & SIM_ACTOR_BITS) >= sim_actor(block, SIM_LOAD_AGENT, 0);
}

static inline uint32_t sim_warp_of(uint32_t tag) {
    return (tag & SIM_ACTOR_BITS) / SIM_LANES;
}

static inline sim_moment *sim_moment_of(sim_moment *clock, uint32_t tag) {
    return &clock[SIM_MAX_WARPS + (tag & SIM_ACTOR_BITS)];
}

static inline bool sim_is_ordered(const sim_warp *warp, uint32_t lane, uint32_t tag) {
    const sim_block *block = warp->block;
    if (tag < block->races.settled ||
        (block->kernel->asynchronous && tag < sim_moment_of(warp->clock, tag)->seen))
        return true;
    if (!sim_is_by_thread(block, tag))
        return false;
    uint32_t other = tag % SIM_LANES;
    return tag < warp->clock[sim_warp_of(tag)].seen ||
           (sim_warp_of(tag) == warp->index &&
            (other == lane || tag < warp->lane_seen[lane][other]));
}

/* Whether a fence.proxy.async lies between the access and the warp's present. */
static inline bool sim_is_fenced(const sim_warp *warp, uint32_t tag) {
    const sim_block *block = warp->block;
    return !block->launch->needs_proxy_fences || tag < block->races.settled ||
           tag < sim_moment_of(warp->clock, tag)->fenced ||
           (sim_is_by_thread(block, tag) && tag < warp->clock[sim_warp_of(tag)].fenced);
}

void sim_ordering_create(sim_block *block);
void sim_ordering_destroy(sim_block *block);
void sim_ordering_begin_block(sim_block *block);
sim_moment *sim_new_clock(const sim_block *block);
void sim_clear_clock(const sim_block *block, sim_moment *clock);
void sim_merge_clocks(const sim_block *block, sim_moment *restrict into,
                      const sim_moment *restrict from);

/* Returns a time that is later than every access so far. */
uint32_t sim_tick(sim_block *block);

void sim_sync_lanes(sim_warp *warp, uint32_t lanes);
/* Adds to `clock` what the lanes have done and seen. */
void sim_release(sim_warp *warp, uint32_t lanes, sim_moment *clock);
/* The warp has waited for what `actor` began before `time`. */
void sim_await_actor(sim_warp *warp, uint32_t actor, uint32_t time);
void sim_fence_proxy(sim_warp *warp, uint32_t lanes);

void sim_order_barrier_reached(sim_warp *warp, uint32_t id);
void sim_order_barrier_opens(sim_block *block, uint32_t id);
void sim_order_warp_exits(sim_warp *warp);

#endif
