/* Runs one kernel launch to its end on the calling thread. */
#ifndef GPUSIM_GRID_H
#define GPUSIM_GRID_H

#include "gpusim.h"
#include "ptx/program.h"

enum { SIM_WRONG_WGMMA = 1, SIM_WRONG_MMA = 2 };

typedef struct sim_launch {
    const sim_kernel *kernel;
    uint8_t *params;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t dynamic_shared_bytes;
    int device;
    uint64_t seed;
    uint64_t loop_limit;
    bool detect_races;
    bool detect_global_races;
    bool needs_proxy_fences;
    bool stalls_expire;
    uint32_t wrong_sums;
    _Atomic int64_t *loads_before_loss; /* Negative if no TMA load is to be lost. */
} sim_launch;

/* Takes no lock. Overwrites `counters`, and explains a fault in `why`. */
CUresult sim_run_grid(const sim_launch *launch, gpusim_counters *counters, sim_text *why);

#endif
