#include "tests/faults/device_calls.h"

#include "tests/faults/injection.h"
#include "tests/support/testing.h"

#include <errno.h>
#include <string.h>

enum { CARDS = 2 };
/* CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN and ncclSystemError: this builds without CUDA. */
enum { LACK_OF_MEMORY = 2, UNKNOWN_ERROR = 999, NCCL_SYSTEM_ERROR = 2 };

static const gpusim_api *simulator;

static int judge_call(const char *function) {
    bool allocates = strstr(function, "Alloc");
    if (!must_fail(DEVICE_CALL, function, NULL, allocates ? ENOMEM : EIO))
        return 0;
    if (strncmp(function, "nccl", strlen("nccl")) == 0)
        return NCCL_SYSTEM_ERROR;
    return allocates ? LACK_OF_MEMORY : UNKNOWN_ERROR;
}

void hook_simulator(void) {
    simulator = gpusim_open();
    require(simulator);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*start)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
    int (*retain)(void **, int) = (int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain");
    require(start && retain && start(0) == 0);
    for (int card = 0; card < CARDS; card++)
        require(retain(&(void *){NULL}, card) == 0);
    simulator->judge_calls(judge_call);
}

gpusim_holdings device_holdings(void) {
    return simulator ? simulator->holdings() : (gpusim_holdings){0};
}

const char *device_complaint(void) {
    return simulator ? simulator->report() : "";
}
