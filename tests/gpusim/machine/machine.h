/* The state of a running block, as the instruction handlers see it. */
#ifndef GPUSIM_MACHINE_H
#define GPUSIM_MACHINE_H

#include "machine/grid.h"

#include <setjmp.h>

enum { SIM_MAX_WARPS = 32, SIM_BARRIERS = 16, SIM_WIDEST_ACCESS = 16 };

#define SIM_EVERY_LANE(lane) for (int(lane) = 0; (lane) < SIM_LANES; (lane)++)
#define SIM_EACH_LANE(lane, mask)                                                \
    for (uint32_t lane##s_left = (mask), (lane);                                 \
         lane##s_left && ((lane) = (uint32_t)__builtin_ctz(lane##s_left), true); \
         lane##s_left &= lane##s_left - 1)

typedef struct sim_block sim_block;

/* One cp.async of a warp, between its issue and its wait. */
typedef struct sim_async_copy {
    const sim_insn *insn;
    uint32_t lanes; /* Those still in flight. */
    uint32_t to[SIM_LANES];
    uint32_t group[SIM_LANES];
    uint32_t source_bytes[SIM_LANES];
    uint8_t *from[SIM_LANES];
} sim_async_copy;

struct sim_warp {
    uint32_t *registers;
    sim_block *block;
    uint8_t *local;
    uint32_t index;
    uint32_t present; /* Lanes that the block has threads for. */
    uint32_t live;    /* Of those, the ones that have not exited. */
    uint32_t parked;  /* Of those, the ones that wait for other lanes. */
    uint32_t pc[SIM_LANES];
    const sim_insn *blocked_at; /* The barrier that the warp waits at, if any. */

    SIM_LIST(sim_async_copy) copies;
    uint32_t groups_committed[SIM_LANES];

    /* What happened before these times is visible to this warp: by warp, and by pair of lanes. */
    uint32_t seen[SIM_MAX_WARPS];
    uint32_t lane_seen[SIM_LANES][SIM_LANES];
};

typedef struct sim_barrier {
    uint32_t arrived; /* Masks of warps. */
    uint32_t waiting;
    uint32_t expected; /* Zero for all the warps that are left. */
    uint32_t voters;
    uint32_t votes;
    uint32_t seen[SIM_MAX_WARPS]; /* What the arrivals have seen between them. */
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
    sim_line *lines;     /* Null when detection is off. */
    sim_cell *parts;     /* Null until there is a narrower access. */
    uint32_t part_shift; /* A part is as wide as the narrowest access so far. */
    uint32_t now;
    uint32_t settled; /* Everything before this time is visible to the whole block. */
    uint32_t block_began;
} sim_races;

struct sim_block {
    const sim_launch *launch;
    const sim_kernel *kernel;
    uint32_t index[3];
    sim_warp *warps;
    uint32_t warp_count;
    uint32_t live_warps; /* Masks of warps. */
    uint32_t runnable_warps;
    sim_barrier barriers[SIM_BARRIERS];
    uint8_t *shared; /* Indexed by shared address. */
    uint32_t shared_end;
    sim_races races;
    uint64_t random;
    uint64_t loops;
    gpusim_counters counters;
    sim_text *why;
    CUresult fault;
    jmp_buf on_fault;
};

static inline uint32_t *sim_operand(const sim_warp *warp, const sim_insn *insn, int position) {
    return __builtin_assume_aligned(warp->registers + (size_t)insn->op[position] * SIM_LANES, 64);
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

/* What bar.red gives back; the variant of a barrier instruction. */
typedef enum sim_tally { SIM_NO_TALLY, SIM_TALLY_COUNT, SIM_TALLY_ALL, SIM_TALLY_ANY } sim_tally;

/* `threads` is zero for the whole block. A warp that `waits` is blocked until the rest arrive. */
void sim_barrier_arrive(sim_warp *warp, const sim_insn *insn, uint32_t id, uint32_t threads,
                        bool waits, uint32_t votes);
/* Takes an exited warp out of the block. */
void sim_retire_warp(sim_warp *warp);

#endif
