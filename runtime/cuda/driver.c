#include "runtime/cuda/driver.h"

weft_driver weft_cu;
static weft_status load_failure;

static void load_driver(void) {
    static const char *const names[] = {WEFT_DRIVER_FUNCTIONS(WEFT_SYMBOL_NAME) NULL};
    load_failure = weft_status_wrap(weft_library_open("libcuda.so.1", false, names, &weft_cu),
                                    "no NVIDIA driver for CUDA 13 was found");
}

weft_status weft_cuda_check(CUresult result, const char *function) {
    if (result == CUDA_SUCCESS)
        return WEFT_OK;
    const char *name = NULL;
    const char *meaning = NULL;
    (void)weft_cu.cuGetErrorName(result, &name);
    (void)weft_cu.cuGetErrorString(result, &meaning);
    weft_code code = result == CUDA_ERROR_OUT_OF_MEMORY ? WEFT_E_MEMORY : WEFT_E_DEVICE;
    if (!name || !meaning)
        return WEFT_FAIL(code, "%s failed with CUDA error %d", function, (int)result);
    return WEFT_FAIL(code, "%s failed with %s (%s)", function, name, meaning);
}

weft_status weft_cuda_start(int *device_count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (load_failure)
        return weft_status_copy(load_failure);

    *device_count = 0;
    CUresult started = weft_cu.cuInit(0);
    WEFT_EXPECT(started != CUDA_ERROR_STUB_LIBRARY, WEFT_E_UNAVAILABLE,
                "libcuda.so.1 is the CUDA toolkit's stub, not a driver: take its folder off "
                "LD_LIBRARY_PATH");
    if (started == CUDA_SUCCESS) {
        WEFT_RETURN_IF(WEFT_CU(cuDeviceGetCount, device_count));
    } else if (started != CUDA_ERROR_NO_DEVICE) {
        weft_status cause = weft_cuda_check(started, "cuInit");
        weft_status status = WEFT_FAIL(WEFT_E_UNAVAILABLE, "the NVIDIA driver does not start: %s",
                                       weft_status_message(cause));
        weft_status_free(cause);
        return status;
    }
    WEFT_EXPECT(*device_count > 0, WEFT_E_UNAVAILABLE, "the NVIDIA driver finds no CUDA device");

    int version = 0;
    WEFT_RETURN_IF(WEFT_CU(cuDriverGetVersion, &version));
    WEFT_EXPECT(version >= 13000, WEFT_E_UNAVAILABLE,
                "the NVIDIA driver supports CUDA %d.%d; weft needs CUDA 13 (driver 580 or later)",
                version / 1000, version % 1000 / 10);
    return WEFT_OK;
}
