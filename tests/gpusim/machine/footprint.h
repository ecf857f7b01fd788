/* What a launch has done to each byte of global memory. It finds races between blocks, which their
 * running one at a time would hide, and writes to data that ld.global.nc reads. */
#ifndef GPUSIM_FOOTPRINT_H
#define GPUSIM_FOOTPRINT_H

#include "machine/access.h"

typedef enum sim_global_use {
    SIM_USE_READ,
    SIM_USE_READ_ONLY, /* A read that promises that no thread of the launch writes there. */
    SIM_USE_WRITE,
    SIM_USE_ATOMIC, /* Also a volatile, relaxed, acquire or release access. */
    SIM_USES,
} sim_global_use;

/* Leaves block->footprint null if detection is off. The others then do nothing. */
void sim_footprint_create(sim_block *block);
void sim_footprint_destroy(sim_block *block);
void sim_footprint_next_block(sim_block *block);

/* Records the global lanes of an access, or faults. `data` is null, or what is about to be stored:
 * blocks may store the same value. */
void sim_footprint_add(sim_warp *warp, const sim_access *access, sim_global_use use,
                       const sim_lane_data *data);
void sim_footprint_add_range(const sim_issuer *issuer, const uint8_t *host, size_t bytes,
                             sim_global_use use);

#endif
