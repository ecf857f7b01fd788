/* The CUDA back end's devices: their memory and their kernels. */
#include "codegen/nvrtc/image.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/ranges.h"
#include "runtime/cuda/upload.h"

#include <stdio.h>
#include <string.h>

static weft_status read_target(CUdevice handle, weft_target *target, int *major) {
    int minor = 0;
    *target = (weft_target){0};
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } wanted[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &target->processors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &target->shared_bytes},
    };
    for (size_t i = 0; i < WEFT_COUNT(wanted); i++)
        WEFT_RETURN_IF(WEFT_CU(cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute, handle));
    (void)snprintf(target->arch, sizeof target->arch, "sm_%d%d%s", *major, minor,
                   *major == 9 && minor == 0 ? "a" : "");
    char name[64] = "";
    int driver = 0;
    WEFT_RETURN_IF(WEFT_CU(cuDeviceGetName, name, sizeof name, handle));
    WEFT_RETURN_IF(WEFT_CU(cuDriverGetVersion, &driver));
    (void)snprintf(target->card, sizeof target->card, "%s, driver %d", name, driver);
    return WEFT_OK;
}

static weft_status describe_device(int ordinal, weft_text *out) {
    CUdevice handle = 0;
    char name[128] = "";
    size_t memory = 0;
    weft_target target;
    int major = 0;
    WEFT_RETURN_IF(WEFT_CU(cuDeviceGet, &handle, ordinal));
    WEFT_RETURN_IF(WEFT_CU(cuDeviceGetName, name, sizeof name, handle));
    WEFT_RETURN_IF(WEFT_CU(cuDeviceTotalMem, &memory, handle));
    WEFT_RETURN_IF(read_target(handle, &target, &major));
    weft_text_printf(out, "GPU %d: %s, %s, %d multiprocessors, %zu MiB%s\n", ordinal, name,
                     target.arch, target.processors, memory >> 20,
                     major < 8 ? " (too old: weft needs sm_80 or later)" : "");
    return WEFT_OK;
}

static weft_status describe(weft_text *out) {
    int count = 0;
    int driver = 0;
    int major = 0;
    int minor = 0;
    const weft_nvrtc *nvrtc = NULL;
    WEFT_RETURN_IF(weft_cuda_start(&count));
    WEFT_RETURN_IF(WEFT_CU(cuDriverGetVersion, &driver));
    WEFT_RETURN_IF(weft_nvrtc_load(&nvrtc));
    (void)nvrtc->nvrtcVersion(&major, &minor);
    weft_text_printf(out, "driver for CUDA %d.%d, NVRTC %d.%d\n", driver / 1000, driver % 1000 / 10,
                     major, minor);
    for (int ordinal = 0; ordinal < count; ordinal++)
        WEFT_RETURN_IF(describe_device(ordinal, out));
    weft_nccl_describe(out);
    return WEFT_OK;
}

static void release_in_context(weft_cuda_device *device) {
    weft_status refusal = weft_cuda_enter(device);
    for (size_t i = 0; i < device->modules.count; i++)
        (void)weft_cu.cuModuleUnload(device->modules.items[i]);
    weft_uploader_destroy(device->uploader);
    weft_cuda_end_cleanup(refusal);
}

static void close_device(weft_device *opaque) {
    weft_cuda_device *device = (weft_cuda_device *)opaque;
    if (!device)
        return;
    weft_cuda_close_queue((weft_queue *)device->capture_queue);
    if (device->context) {
        release_in_context(device);
        (void)weft_cu.cuDevicePrimaryCtxRelease(device->handle);
    }
    pthread_mutex_destroy(&device->lock);
    pthread_cond_destroy(&device->capture_rests);
    free(device->modules.items);
    free(device);
}

static weft_status open_device(const weft_device_options *options, weft_device **out,
                               weft_target *target) {
    weft_status status = WEFT_OK;
    weft_cuda_device *device = NULL;
    const weft_nvrtc *nvrtc = NULL;
    int count = 0;
    int major = 0;
    WEFT_TRY(weft_cuda_start(&count));
    WEFT_REQUIRE(options->ordinal >= 0 && options->ordinal < count, WEFT_E_UNAVAILABLE,
                 "there is no GPU %d: this machine has %d, and each rank needs its own",
                 options->ordinal, count);
    WEFT_TRY(weft_nvrtc_load(&nvrtc));

    WEFT_ALLOC(device, 1);
    pthread_mutex_init(&device->lock, NULL);
    pthread_cond_init(&device->capture_rests, NULL);
    WEFT_TRY(WEFT_CU(cuDeviceGet, &device->handle, options->ordinal));
    WEFT_TRY(read_target(device->handle, target, &major));
    WEFT_REQUIRE(major >= 8, WEFT_E_UNAVAILABLE, "GPU %d is %s; weft needs sm_80 or later",
                 options->ordinal, target->arch);
    device->shared_bytes = target->shared_bytes;
    WEFT_TRY(WEFT_CU(cuDevicePrimaryCtxRetain, &device->context, device->handle));
    WEFT_TRY(weft_cuda_enter(device));
    WEFT_TRY(weft_cuda_leave(weft_uploader_create(&device->uploader)));
    *out = (weft_device *)device;
    device = NULL;
done:
    close_device((weft_device *)device);
    return status;
}

static weft_status allocate(weft_device *device, int64_t bytes, weft_address *out) {
    CUdeviceptr memory = 0;
    WEFT_RETURN_IF(weft_cuda_enter((weft_cuda_device *)device));
    weft_status status = weft_cuda_leave(WEFT_CU(cuMemAlloc, &memory, (size_t)bytes));
    if (status && memory) /* Leaving failed, so the context is still current. */
        (void)weft_cu.cuMemFree(memory);
    *out = status ? 0 : memory;
    return weft_status_wrap(status, "allocating %lld bytes on the GPU", (long long)bytes);
}

static void release(weft_device *device, weft_address memory, int64_t bytes) {
    (void)bytes;
    weft_status refusal = weft_cuda_enter((weft_cuda_device *)device);
    (void)weft_cu.cuMemFree(memory);
    weft_cuda_end_cleanup(refusal);
}

static weft_status find_free_bytes(weft_device *device, int64_t *out) {
    size_t unused = 0;
    size_t total = 0;
    WEFT_RETURN_IF(weft_cuda_enter((weft_cuda_device *)device));
    weft_status status = weft_cuda_leave(WEFT_CU(cuMemGetInfo, &unused, &total));
    *out = (int64_t)unused;
    return status;
}

static weft_status write_memory(weft_device *opaque, weft_address to, const void *from,
                                int64_t bytes) {
    weft_cuda_device *device = (weft_cuda_device *)opaque;
    WEFT_RETURN_IF(weft_cuda_enter(device));
    return weft_cuda_leave(weft_upload(device->uploader, to, from, bytes));
}

/* A CUBIN loads on any driver for its card. The PTX needs a driver as new as NVRTC. */
static weft_status load_module(weft_cuda_device *device, const char *cubin, const char *ptx,
                               CUmodule *module) {
    CUresult result = weft_cu.cuModuleLoadData(module, cubin);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        result = weft_cu.cuModuleLoadData(module, ptx);
    WEFT_RETURN_IF(weft_cuda_check(result, "cuModuleLoadData"));
    pthread_mutex_lock(&device->lock);
    weft_status status = WEFT_PUSH(&device->modules, *module);
    pthread_mutex_unlock(&device->lock);
    if (status)
        (void)weft_cu.cuModuleUnload(*module);
    return status;
}

static weft_status load(weft_device *opaque, const weft_bytes *image, weft_kernel **out) {
    weft_cuda_device *device = (weft_cuda_device *)opaque;
    weft_cuda_image header = {0};
    memcpy(&header, image->data, image->size < sizeof header ? 0 : sizeof header);
    WEFT_EXPECT(image->size == sizeof header + header.cubin_bytes + header.ptx_bytes,
                WEFT_E_COMPILE, "not an image of a CUDA kernel");
    const char *cubin = image->data + sizeof header;

    weft_status status = WEFT_OK;
    CUmodule module = NULL;
    CUfunction function = NULL;
    int static_bytes = 0;
    WEFT_RETURN_IF(weft_cuda_enter(device));
    WEFT_TRY(load_module(device, cubin, cubin + header.cubin_bytes, &module));
    WEFT_TRY(WEFT_CU(cuModuleGetFunction, &function, module, header.entry));
    WEFT_TRY(
        WEFT_CU(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    /* This only lifts the limit: occupancy follows from what a launch asks for. */
    WEFT_TRY(WEFT_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                     device->shared_bytes - static_bytes));
    *out = (weft_kernel *)function;
done:
    return weft_cuda_leave(status);
}

const weft_backend weft_backend_cuda = {
    .name = "cuda",
    .compiler = &weft_compiler_nvrtc,
    .collectives = &weft_collectives_nccl,
    .memory = kDLCUDA,
    .alignment = 16,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .alloc = allocate,
    .release = release,
    .free_bytes = find_free_bytes,
    .write = write_memory,
    .load = load,
    .open_queue = weft_cuda_open_queue,
    .close_queue = weft_cuda_close_queue,
    .copy = weft_cuda_copy,
    .zero = weft_cuda_zero,
    .launch = weft_cuda_launch,
    .finish = weft_cuda_finish,
    .side_queue = weft_cuda_side_queue,
    .signal = weft_cuda_signal,
    .await = weft_cuda_await,
    .mark = weft_cuda_mark,
    .read_marks = weft_cuda_read_marks,
    .capturer = &weft_cuda_capturer,
    .ranges = weft_cuda_ranges,
};
