/* Lanes that wait for an mbarrier or for registers sleep, and try their instruction again when
 * woken. Only a block in which everybody sleeps makes a try_wait run out of time. */
#include "machine/mbarrier.h"

enum {
    PATIENT_STALLS = 256,     /* Enough for a kernel that polls to get to its other work. */
    EXPIRED_STALLS = 1 << 16, /* Enough for one that seldom reads the clock to give up. */
    EXPIRY_NANOSECONDS = 1000000000,
};

void sim_sleep(sim_warp *warp, uint32_t lanes) {
    SIM_EACH_LANE (lane, lanes)
        warp->pc[lane]--;
    warp->asleep |= lanes;
}

void sim_wake(sim_block *block, uint32_t warps) {
    SIM_EACH_LANE (index, warps) {
        sim_warp *warp = &block->warps[index];
        if (warp->asleep)
            block->runnable_warps |= sim_lane_bit[index];
        warp->asleep = 0;
    }
}

bool sim_end_stall(sim_block *block) {
    bool patient = block->stalls++ < PATIENT_STALLS && !block->waits_expired;
    if (!patient && (!block->launch->stalls_expire || block->stalls > EXPIRED_STALLS))
        return false;
    if (!patient) {
        block->nanoseconds += EXPIRY_NANOSECONDS;
        block->waits_expired = true;
        sim_races_destroy(block);
    }
    SIM_EACH_LANE (index, block->live_warps)
        block->warps[index].out_of_time = block->warps[index].asleep;
    sim_wake(block, block->live_warps);
    return block->runnable_warps != 0;
}
