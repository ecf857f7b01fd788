/* What an mbarrier needs from cp.async. */
#ifndef GPUSIM_ASYNC_COPY_H
#define GPUSIM_ASYNC_COPY_H

#include "isa/memory.h"

/* Lands what the lanes still have in flight of the warp's first `count` copies. */
void sim_land_copies(sim_warp *warp, uint32_t lanes, uint64_t count);

#endif
