/* The state of a running block, as the instruction handlers see it. */
#ifndef GPUSIM_MACHINE_H
#define GPUSIM_MACHINE_H

#include "machine/grid.h"
#include "machine/tensor_map.h"

#include <setjmp.h>

enum {
    SIM_MAX_WARPS = 32,
    SIM_GROUP_WARPS = 4,
    SIM_MAX_WARPGROUPS = SIM_MAX_WARPS / SIM_GROUP_WARPS,
    SIM_BARRIERS = 16,
    SIM_MAX_MBARRIERS = 256,
    SIM_WGMMA_GROUPS = 64,
    SIM_WIDEST_ACCESS = 16,
};

#define SIM_EVERY_LANE(lane) for (int(lane) = 0; (lane) < SIM_LANES; (lane)++)
#define SIM_EACH_LANE(lane, mask)                                                \
    for (uint32_t lane##s_left = (mask), (lane);                                 \
         lane##s_left && ((lane) = (uint32_t)__builtin_ctz(lane##s_left), true); \
         lane##s_left &= lane##s_left - 1)

typedef struct sim_block sim_block;
typedef struct sim_mbarrier sim_mbarrier;

/* One cp.async of a warp, between its issue and its wait. */
typedef struct sim_async_copy {
    const sim_insn *insn;
    uint64_t number;
    uint32_t lanes; /* Those still in flight. */
    uint32_t to[SIM_LANES];
    uint32_t group[SIM_LANES];
    uint32_t source_bytes[SIM_LANES];
    uint8_t *from[SIM_LANES];
} sim_async_copy;

typedef struct sim_tma_store {
    const sim_insn *insn;
    uint32_t lane;
    uint32_t group;
    uint32_t time; /* Just after its issue. */
    sim_box box;
} sim_tma_store;

/* Groups are numbered from one. */
typedef struct sim_wgmma_groups {
    uint32_t fences;
    uint32_t committed;
    uint32_t retired;
    uint32_t commit_times[SIM_WGMMA_GROUPS];
} sim_wgmma_groups;

/* A register that wgmma uses. */
typedef struct sim_watch {
    uint32_t summed_by;   /* The group whose result it holds, */
    uint32_t width;       /* and that wgmma's N / 8. */
    uint32_t held_by;     /* The last group that had it as an operand. */
    uint32_t needs_fence; /* How many wgmma.fence must have run before a wgmma may use it. */
} sim_watch;

/* An entry of a clock: an actor's accesses before these times are visible, and are also behind a
 * proxy fence. */
typedef struct sim_moment {
    uint32_t seen;
    uint32_t fenced;
} sim_moment;

struct sim_warp {
    uint32_t *registers;
    sim_block *block;
    uint8_t *local;
    uint32_t index;
    uint32_t present;     /* Lanes that the block has threads for. */
    uint32_t live;        /* Of those, the ones that have not exited. */
    uint32_t parked;      /* Of those, the ones that wait for other lanes. */
    uint32_t asleep;      /* And the ones that wait for an mbarrier or for registers. */
    uint32_t out_of_time; /* Lanes whose next try_wait does not sleep. */
    uint32_t pc[SIM_LANES];
    const sim_insn *blocked_at; /* The barrier that the warp waits at, if any. */

    SIM_LIST(sim_async_copy) copies;
    uint64_t copies_issued;
    uint32_t groups_committed[SIM_LANES];
    SIM_LIST(sim_tma_store) stores;
    uint32_t store_groups[SIM_LANES];
    sim_wgmma_groups wgmma;
    sim_watch *watches;
    uint32_t register_limit;

    /* What is visible to this warp, and what only one of its lanes has seen of another. */
    sim_moment *clock;
    uint32_t lane_seen[SIM_LANES][SIM_LANES];
};

typedef struct sim_barrier {
    uint32_t arrived; /* Masks of warps. */
    uint32_t waiting;
    uint32_t expected; /* Zero for all the warps that are left. */
    uint32_t voters;
    uint32_t votes;
} sim_barrier;

/* The recent accesses to a few bytes of shared memory. */
typedef struct sim_cell {
    uint32_t write;
    uint32_t other_write; /* One that an atomic has replaced as the latest. */
    uint32_t read;
    uint32_t other_read;
} sim_cell;

/* Sixteen bytes. Most traffic is that wide, and need not visit the cells of narrower accesses. */
typedef struct sim_line {
    sim_cell whole;
    uint32_t newest_part_write;
    uint32_t newest_part_read;
} sim_line;

typedef struct sim_races {
    sim_line *lines;       /* Null when detection is off. */
    sim_cell *parts;       /* Null until there is a narrower access. */
    uint32_t part_shift;   /* A part is as wide as the narrowest access so far. */
    uint32_t *async_reads; /* The latest read of each line by wgmma and by TMA. */
    sim_moment *barrier_clocks[SIM_BARRIERS]; /* What the arrivals have seen between them. */
    sim_moment *exited_clock;
    uint32_t now;
    uint32_t settled; /* Everything before this time is visible to the whole block. */
    uint32_t block_began;
} sim_races;

typedef struct sim_footprint sim_footprint;

struct sim_block {
    const sim_launch *launch;
    const sim_kernel *kernel;
    uint32_t index[3];
    sim_warp *warps;
    uint32_t warp_count;
    uint32_t live_warps; /* Masks of warps. */
    uint32_t runnable_warps;
    sim_barrier barriers[SIM_BARRIERS];
    sim_mbarrier *mbarriers;
    uint32_t mbarrier_count;
    uint32_t mbarriers_made; /* By any block of the launch. */
    int32_t spare_registers; /* Per lane. */
    uint32_t stalls;         /* Times that everybody slept, since anything last changed. */
    bool waits_expired;      /* From then on, the launch is not held to any protocol. */
    uint64_t nanoseconds;
    uint8_t *shared; /* Indexed by shared address. */
    uint32_t shared_end;
    sim_races races;
    sim_footprint *footprint;
    uint64_t random;
    uint64_t loops;
    gpusim_counters counters;
    sim_text *why;
    CUresult fault;
    jmp_buf on_fault;
};

/* Who issues the instruction: one lane, or the four warps from `warp` on. */
typedef struct sim_issuer {
    sim_warp *warp;
    const sim_insn *insn;
    uint32_t lane;
} sim_issuer;

static inline uint32_t *sim_operand(const sim_warp *warp, const sim_insn *insn, int position) {
    return __builtin_assume_aligned(warp->registers + (size_t)insn->op[position] * SIM_LANES, 64);
}

static inline uint32_t sim_warpgroup_count(const sim_block *block) {
    return block->warp_count / SIM_GROUP_WARPS;
}

static inline uint32_t sim_first_lane(uint32_t mask) {
    return (uint32_t)__builtin_ctz(mask);
}

static inline uint32_t sim_lane_count(uint32_t mask) {
    return (uint32_t)__builtin_popcount(mask);
}

/* 1 << lane, as a table, which vectorises on any host. */
static const uint32_t sim_lane_bit[SIM_LANES] = {
    1u << 0,  1u << 1,  1u << 2,  1u << 3,  1u << 4,  1u << 5,  1u << 6,  1u << 7,
    1u << 8,  1u << 9,  1u << 10, 1u << 11, 1u << 12, 1u << 13, 1u << 14, 1u << 15,
    1u << 16, 1u << 17, 1u << 18, 1u << 19, 1u << 20, 1u << 21, 1u << 22, 1u << 23,
    1u << 24, 1u << 25, 1u << 26, 1u << 27, 1u << 28, 1u << 29, 1u << 30, 1u << 31};

static inline uint32_t sim_lanes_equal_to(const uint32_t *values, uint32_t value) {
    uint32_t lanes = 0;
    SIM_EVERY_LANE (lane)
        lanes |= values[lane] == value ? sim_lane_bit[lane] : 0;
    return lanes;
}

/* Copies one slot's worth of words, for the lanes in `mask`. */
static inline void sim_blend(uint32_t *restrict to, const uint32_t *restrict from, uint32_t mask) {
    SIM_EVERY_LANE (lane) {
        uint32_t chosen = mask & sim_lane_bit[lane] ? UINT32_MAX : 0;
        to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
    }
}

static inline void sim_commit(sim_warp *warp, const sim_insn *insn, int position,
                              const uint32_t *result, bool wide, uint32_t mask) {
    uint32_t *to = sim_operand(warp, insn, position);
    if (mask == SIM_ALL_LANES) {
        SIM_EVERY_LANE (lane) {
            to[lane] = result[lane];
            if (wide)
                to[SIM_LANES + lane] = result[SIM_LANES + lane];
        }
        return;
    }
    sim_blend(to, result, mask);
    if (wide)
        sim_blend(to + SIM_LANES, result + SIM_LANES, mask);
}

static inline uint32_t sim_predicate(const sim_warp *warp, const sim_insn *insn, int position) {
    uint32_t lanes = *sim_operand(warp, insn, position);
    return insn->flags & SIM_NEGATED ? ~lanes : lanes;
}

static inline void sim_commit_predicate(sim_warp *warp, const sim_insn *insn, int position,
                                        uint32_t result, uint32_t mask) {
    uint32_t *to = sim_operand(warp, insn, position);
    *to = (result & mask) | (*to & ~mask);
}

/* Ends the launch. */
_Noreturn void sim_fault(const sim_warp *warp, const sim_insn *insn, uint32_t lane, CUresult code,
                         const char *format, ...) SIM_PRINTF(5);
/* The same, with a list of where each warp stands. */
_Noreturn void sim_hang(sim_block *block, const char *reason);

/* Runs the warp until it blocks, ends, or has taken `loops` backward branches. */
void sim_run_warp(sim_warp *warp, uint32_t loops);

/* For the handler of a wait: the lanes will run the instruction again once woken. */
void sim_sleep(sim_warp *warp, uint32_t lanes);
void sim_wake(sim_block *block, uint32_t warps);
/* Nobody can run. Makes the waits fail, or returns false if that has been tried enough. */
bool sim_end_stall(sim_block *block);

/* Faults if the instruction uses a register too soon after a wgmma, or too soon before one. */
void sim_check_touches(sim_warp *warp, const sim_insn *insn);
void sim_hand_registers_to_wgmma(sim_warp *warp, const sim_insn *insn);

/* What bar.red gives back; the variant of a barrier instruction. */
typedef enum sim_tally { SIM_NO_TALLY, SIM_TALLY_COUNT, SIM_TALLY_ALL, SIM_TALLY_ANY } sim_tally;

/* `threads` is zero for the whole block. A warp that `waits` is blocked until the rest arrive. */
void sim_barrier_arrive(sim_warp *warp, const sim_insn *insn, uint32_t id, uint32_t threads,
                        bool waits, uint32_t votes);
/* Takes an exited warp out of the block. */
void sim_retire_warp(sim_warp *warp);

#endif
