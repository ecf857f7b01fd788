/* Finds races in shared memory whatever order the warps happen to run in. */
#ifndef GPUSIM_RACES_H
#define GPUSIM_RACES_H

#include "machine/access.h"

void sim_races_create(sim_block *block);
void sim_races_begin_block(sim_block *block);

void sim_races_sync_lanes(sim_warp *warp, uint32_t lanes);
void sim_races_barrier_reached(sim_warp *warp, sim_barrier *barrier);
void sim_races_barrier_opens(sim_block *block, const sim_barrier *barrier);

typedef enum sim_read_kind {
    SIM_LANE_READ,
    SIM_WARP_READ, /* By a collective, which is over before any lane of the warp goes on. */
} sim_read_kind;

typedef enum sim_write_kind {
    SIM_PLAIN_WRITE,
    SIM_ATOMIC_WRITE,
    SIM_ASYNC_ISSUE, /* The bytes are out of bounds to everybody until SIM_ASYNC_LANDING. */
    SIM_ASYNC_LANDING,
} sim_write_kind;

/* These look at the access's shared lanes only. */
void sim_races_read(sim_warp *warp, const sim_access *access, sim_read_kind kind);

/* Call before memory changes. `data` is what each lane is about to store, if that is known. */
void sim_races_write(sim_warp *warp, const sim_access *access, sim_write_kind kind,
                     const sim_lane_data *data);

#endif
