/* The time that events measure. It is made up: a function of the work done, so that a caller who
 * times kernels gets repeatable answers, in which wgmma beats mma.sync beats scalar code. */
#include "driver/driver.h"

/* In nanoseconds. The weights are far apart so that the order also holds on small inputs, where
 * large tiles are mostly padding. */
enum {
    PER_ITEM = 1000,
    PER_WGMMA_UNIT = 4,
    PER_MMA_KERNEL_STEP = 32,
    PER_SCALAR_KERNEL_STEP = 1024
};
enum { BYTES_PER_NANOSECOND = 16 };

/* A kernel with wgmma is charged for its products alone: how often it retries a wait is chance. */
void sim_charge_kernel(int device, const gpusim_counters *done) {
    uint64_t step = done->tensor_instructions ? PER_MMA_KERNEL_STEP : PER_SCALAR_KERNEL_STEP;
    uint64_t unit = PER_WGMMA_UNIT * (uint64_t)sim_config.wgmma_cost;
    uint64_t cost = done->wgmma_work ? unit * done->wgmma_work : step * done->warp_instructions;
    sim_context_of(device)->work_clock += PER_ITEM + cost;
}

void sim_charge_transfer(int device, size_t bytes) {
    sim_context_of(device)->work_clock += PER_ITEM + bytes / BYTES_PER_NANOSECOND;
}

uint64_t sim_event_time(CUcontext context) {
    return sim_config.host_event_times ? sim_nanoseconds() : context->work_clock;
}
