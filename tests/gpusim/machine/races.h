/* Finds races in shared memory whatever order the warps happen to run in. */
#ifndef GPUSIM_RACES_H
#define GPUSIM_RACES_H

#include "machine/access.h"
#include "machine/ordering.h"

static inline size_t sim_line_count(const sim_block *block) {
    return (block->shared_end + SIM_LINE_BYTES - 1) >> SIM_LINE_SHIFT;
}

void sim_races_create(sim_block *block);
/* Turns detection off for the rest of the launch. */
void sim_races_destroy(sim_block *block);
void sim_races_forget(sim_block *block);

/* Blames the actor in `tag` for what it did to the byte at `address`. */
_Noreturn void sim_report_race(const sim_warp *warp, const sim_insn *insn, uint32_t lane,
                               uint32_t address, uint32_t tag, const char *what);
bool sim_read_is_over(const sim_warp *warp, uint32_t lane, uint32_t read);

typedef enum sim_read_kind {
    SIM_LANE_READ,
    SIM_WARP_READ, /* By a collective, which is over before any lane of the warp goes on. */
} sim_read_kind;

typedef enum sim_write_kind {
    SIM_PLAIN_WRITE,
    SIM_ATOMIC_WRITE,
    SIM_ASYNC_ISSUE, /* The bytes are out of bounds to everybody until SIM_ASYNC_LANDING. */
    SIM_ASYNC_LANDING,
    SIM_LANDING_AT_MBARRIER, /* Visible through the mbarrier, and not yet to the thread itself. */
} sim_write_kind;

/* These look at the access's shared lanes only. */
void sim_races_read(sim_warp *warp, const sim_access *access, sim_read_kind kind);

/* Call before memory changes. `data` is what each lane is about to store, if that is known. */
void sim_races_write(sim_warp *warp, const sim_access *access, sim_write_kind kind,
                     const sim_lane_data *data);

#endif
