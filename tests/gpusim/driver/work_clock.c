/* The time that events measure. It is made up: a function of the work done, so that a caller who
 * times kernels gets repeatable answers, in which wgmma beats mma.sync beats scalar code. */
#include "driver/driver.h"

/* In nanoseconds. The weights are far apart so that the order also holds on small inputs, where
 * large tiles are mostly padding. */
enum { PER_ITEM = 1000, PER_MMA_KERNEL_STEP = 32, PER_SCALAR_KERNEL_STEP = 1024 };
enum { BYTES_PER_NANOSECOND = 16 };

void sim_charge_kernel(int device, const gpusim_counters *done) {
    uint64_t weight = done->wgmma_instructions    ? (uint64_t)sim_config.wgmma_cost
                      : done->tensor_instructions ? PER_MMA_KERNEL_STEP
                                                  : PER_SCALAR_KERNEL_STEP;
    sim_context_of(device)->work_clock += PER_ITEM + weight * done->warp_instructions;
}

void sim_charge_transfer(int device, size_t bytes) {
    sim_context_of(device)->work_clock += PER_ITEM + bytes / BYTES_PER_NANOSECOND;
}

uint64_t sim_event_time(CUcontext context) {
    return sim_config.host_event_times ? sim_nanoseconds() : context->work_clock;
}
