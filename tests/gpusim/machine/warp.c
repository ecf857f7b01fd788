/* Executes one warp. Diverged lanes each keep a program counter. The lanes that are furthest
 * behind run first, and take along any others that they catch up with. */
#include "machine/races.h"

/* Lanes that run together. */
typedef struct path {
    uint32_t lanes;
    uint32_t pc;
    uint32_t next_waiting_pc; /* Where other lanes stand; UINT32_MAX if none are ahead. */
} path;

static void move_lanes(sim_warp *warp, uint32_t lanes, uint32_t pc) {
    SIM_EVERY_LANE (lane)
        warp->pc[lane] = lanes & sim_lane_bit[lane] ? pc : warp->pc[lane];
}

static uint32_t lowest_pc(const sim_warp *warp, uint32_t lanes, uint32_t from) {
    uint32_t lowest = UINT32_MAX;
    SIM_EVERY_LANE (lane) {
        uint32_t left_out = (lanes & sim_lane_bit[lane] ? 0 : UINT32_MAX) |
                            (warp->pc[lane] >= from ? 0 : UINT32_MAX);
        uint32_t pc = warp->pc[lane] | left_out;
        lowest = pc < lowest ? pc : lowest;
    }
    return lowest;
}

static path path_at(sim_warp *warp, uint32_t pc) {
    uint32_t lanes = sim_lanes_equal_to(warp->pc, pc) & warp->live;
    warp->parked &= ~lanes;
    warp->asleep &= ~lanes;
    return (path){lanes, pc,
                  lanes == warp->live ? UINT32_MAX : lowest_pc(warp, warp->live, pc + 1)};
}

static const sim_insn *insn_of(const sim_warp *warp, uint32_t lane) {
    return &warp->block->kernel->code.items[warp->pc[lane]];
}

/* The lanes that `mask` must wait for at `insn`. */
static uint32_t lanes_needed(const sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    if (insn->flow == SIM_WAIT)
        return mask;
    if (insn->flow == SIM_BARRIER || insn->flow == SIM_WARP_WAIT)
        return warp->live;
    const uint32_t *members = sim_operand(warp, insn, SIM_MEMBERS);
    uint32_t named = 0;
    uint32_t left_out = 0;
    SIM_EVERY_LANE (lane) {
        named |= members[lane] & (mask & sim_lane_bit[lane] ? UINT32_MAX : 0);
        left_out |= mask & sim_lane_bit[lane] & ~members[lane];
    }
    if (left_out)
        sim_fault(warp, insn, sim_first_lane(left_out), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "the lane is not in its own member mask");
    return named & (insn->flow == SIM_WARP_SYNC ? warp->live : warp->present);
}

static void step_over(sim_warp *warp, uint32_t lanes) {
    SIM_EACH_LANE (lane, lanes)
        warp->pc[lane]++;
    warp->parked &= ~lanes;
}

/* Lanes may meet at different instructions, if those are all of one kind that allows it. */
static bool can_meet(const sim_insn *a, const sim_insn *b) {
    if (a == b || (a->flow == SIM_WARP_SYNC && b->flow == SIM_WARP_SYNC))
        return true;
    return (a->flags & b->flags & SIM_UNALIGNED) && a->run == b->run &&
           memcmp(a->op, b->op, SIM_MEMBERS * sizeof a->op[0]) == 0;
}

/* No lane is free. Lets a complete group of parked ones go on; false if all must wait for sleepers.
 */
static bool release_parked(sim_warp *warp) {
    SIM_EACH_LANE (lane, warp->parked) {
        const sim_insn *insn = insn_of(warp, lane);
        uint32_t needed = lanes_needed(warp, insn, sim_lane_bit[lane]);
        uint32_t met = 0;
        SIM_EACH_LANE (other, needed & warp->parked)
            met |= can_meet(insn, insn_of(warp, other)) ? sim_lane_bit[other] : 0;
        if (needed & ~warp->live)
            sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                      "lanes 0x%08x must reach this instruction, but have exited",
                      needed & ~warp->live);
        if (met == needed) {
            step_over(warp, needed);
            if (insn->flow == SIM_WARP_SYNC) /* The other lanes have masks in other registers. */
                sim_sync_lanes(warp, needed);
            else
                insn->run(warp, insn, needed);
            return true;
        }
    }
    if (warp->asleep)
        return false;
    sim_hang(warp->block, "deadlock: the lanes of one warp wait at different instructions");
}

static void branch_by_index(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    const uint32_t *table = &warp->block->kernel->branch_tables.items[insn->offset];
    const uint32_t *index = sim_operand(warp, insn, 0);
    SIM_EACH_LANE (lane, mask) {
        if (index[lane] >= table[0])
            sim_fault(warp, insn, lane, CUDA_ERROR_INVALID_PC, "branch index %u is out of range",
                      index[lane]);
        warp->pc[lane] = table[1 + index[lane]];
    }
}

/* Handles an instruction after which the lanes of a path may not all be in one place. */
static void split_path(sim_warp *warp, const sim_insn *insn, uint32_t pc, uint32_t mask) {
    if (insn->flow == SIM_BRANCH) {
        move_lanes(warp, mask, (uint32_t)insn->offset);
    } else if (insn->flow == SIM_INDEXED_BRANCH) {
        branch_by_index(warp, insn, mask);
    } else if (insn->flow == SIM_EXIT) {
        warp->live &= ~mask;
    } else if (lanes_needed(warp, insn, mask) & ~mask) {
        move_lanes(warp, mask, pc);
        warp->parked |= mask;
    } else {
        insn->run(warp, insn, mask);
    }
}

/* Returns the backward branches taken, at most `loops`. */
static uint32_t run_path(sim_warp *warp, path current, uint32_t loops) {
    const sim_insn *code = warp->block->kernel->code.items;
    const uint32_t *registers = warp->registers;
    const sim_insn *insn = code + current.pc;
    const sim_insn *stop =
        code + (current.next_waiting_pc == UINT32_MAX ? warp->block->kernel->code.count
                                                      : current.next_waiting_pc);
    uint64_t executed = 0;
    uint32_t taken = 0;
    uint32_t splitting = 0;
    while (insn < stop) {
        uint32_t guard = registers[(size_t)insn->op[SIM_GUARD] * SIM_LANES] ^ insn->guard_flip;
        uint32_t mask = current.lanes & guard;
        executed++;
        if (insn->touches && mask)
            sim_check_touches(warp, insn);
        if (mask == 0) {
            insn++;
        } else if (insn->flow == SIM_PLAIN ||
                   (insn->flow == SIM_COLLECTIVE && mask == SIM_ALL_LANES)) {
            insn->run(warp, insn, mask);
            insn++;
        } else if (insn->flow == SIM_BRANCH && mask == current.lanes) {
            bool backward = code + insn->offset <= insn;
            insn = code + insn->offset;
            if (backward && (++taken == loops || current.lanes != warp->live))
                break;
        } else {
            splitting = mask;
            break;
        }
    }
    uint32_t pc = (uint32_t)(insn - code);
    warp->block->counters.warp_instructions += executed;
    move_lanes(warp, current.lanes, splitting ? pc + 1 : pc);
    if (splitting) {
        taken += insn->flow == SIM_BRANCH && insn->offset <= pc;
        split_path(warp, insn, pc, splitting);
    }
    return taken;
}

static uint32_t free_lanes_of(const sim_warp *warp) {
    return warp->live & ~warp->parked & ~warp->asleep;
}

/* In a long-running block any lanes may open a turn, in case those behind spin waiting for them. */
static uint32_t starting_pc(sim_warp *warp) {
    uint32_t free_lanes = free_lanes_of(warp);
    uint32_t lane = (uint32_t)(sim_random(&warp->block->random) % SIM_LANES);
    bool starved = warp->block->loops > 4096 && (free_lanes & sim_lane_bit[lane]);
    return starved ? warp->pc[lane] : lowest_pc(warp, free_lanes, 0);
}

void sim_run_warp(sim_warp *warp, uint32_t loops) {
    uint32_t taken = 0;
    for (bool first = true; warp->live && !warp->blocked_at && taken < loops; first = false) {
        uint32_t free_lanes = free_lanes_of(warp);
        if (!free_lanes) {
            if (release_parked(warp))
                continue;
            warp->block->runnable_warps &= ~sim_lane_bit[warp->index];
            break;
        }
        uint32_t pc = first ? starting_pc(warp) : lowest_pc(warp, free_lanes, 0);
        taken += run_path(warp, path_at(warp, pc), loops - taken);
    }
    warp->block->loops += taken;
    if (!warp->live)
        sim_retire_warp(warp);
}
