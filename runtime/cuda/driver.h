/* The Driver API, opened at run time, and the back end's devices and queues. */
#ifndef WEFT_RUNTIME_CUDA_DRIVER_H
#define WEFT_RUNTIME_CUDA_DRIVER_H

#include "codegen/nvrtc/library.h"
#include "runtime/backend.h"

#include <cuda.h>
#include <pthread.h>

#define WEFT_DRIVER_FUNCTIONS(X)   \
    X(cuInit)                      \
    X(cuDriverGetVersion)          \
    X(cuGetErrorName)              \
    X(cuGetErrorString)            \
    X(cuDeviceGetCount)            \
    X(cuDeviceGet)                 \
    X(cuDeviceGetName)             \
    X(cuDeviceTotalMem)            \
    X(cuDeviceGetAttribute)        \
    X(cuDevicePrimaryCtxRetain)    \
    X(cuDevicePrimaryCtxRelease)   \
    X(cuCtxPushCurrent)            \
    X(cuCtxPopCurrent)             \
    X(cuMemGetInfo)                \
    X(cuMemAlloc)                  \
    X(cuMemFree)                   \
    X(cuMemHostAlloc)              \
    X(cuMemFreeHost)               \
    X(cuMemcpyHtoDAsync)           \
    X(cuMemcpyDtoHAsync)           \
    X(cuMemcpyDtoDAsync)           \
    X(cuMemcpy2DAsync)             \
    X(cuMemsetD8Async)             \
    X(cuModuleLoadData)            \
    X(cuModuleUnload)              \
    X(cuModuleGetFunction)         \
    X(cuFuncGetAttribute)          \
    X(cuFuncSetAttribute)          \
    X(cuTensorMapEncodeTiled)      \
    X(cuLaunchKernel)              \
    X(cuCtxGetStreamPriorityRange) \
    X(cuStreamCreate)              \
    X(cuStreamCreateWithPriority)  \
    X(cuStreamWaitEvent)           \
    X(cuStreamDestroy)             \
    X(cuStreamSynchronize)         \
    X(cuStreamQuery)               \
    X(cuStreamBeginCapture)        \
    X(cuStreamEndCapture)          \
    X(cuStreamIsCapturing)         \
    X(cuGraphInstantiate)          \
    X(cuGraphLaunch)               \
    X(cuGraphExecDestroy)          \
    X(cuGraphDestroy)              \
    X(cuEventCreate)               \
    X(cuEventDestroy)              \
    X(cuEventRecord)               \
    X(cuEventRecordWithFlags)      \
    X(cuEventQuery)                \
    X(cuEventSynchronize)          \
    X(cuEventElapsedTime)

typedef struct weft_driver {
    WEFT_DRIVER_FUNCTIONS(WEFT_SYMBOL_MEMBER)
} weft_driver;

/* Valid once weft_cuda_start has succeeded. */
extern weft_driver weft_cu;

/* Loads and initialises the driver, and counts the devices, of which there is at least one. */
weft_status weft_cuda_start(int *device_count);

weft_status weft_cuda_check(CUresult result, const char *function);

/* Calls the driver, and gives a status that names the function. */
#define WEFT_CU(function, ...) weft_cuda_check(weft_cu.function(__VA_ARGS__), #function)

typedef struct weft_cuda_device {
    CUdevice handle;
    CUcontext context; /* The primary one, which NCCL and host frameworks share. */
    struct weft_uploader *uploader;
    int shared_bytes;
    struct weft_cuda_queue *capture_queue; /* Made on first use. */
    pthread_mutex_t lock;                  /* Guards the rest. */
    WEFT_ARRAY(CUmodule) modules;
    struct weft_cuda_capture *captures; /* Those that communicate. */
    pthread_cond_t capture_rests;
} weft_cuda_device;

/* Events are made on first use and kept for later runs. */
typedef WEFT_ARRAY(CUevent) weft_cuda_events;

typedef struct weft_cuda_queue {
    weft_cuda_device *device;
    CUstream stream;
    bool owns_stream;
    weft_cuda_events marks, signals;
    struct weft_cuda_queue *side;
    struct weft_cuda_capture *capturing;
    const struct weft_cuda_capture *replaying; /* Until the next finish. */
} weft_cuda_queue;

/* The calling thread may be an embedding program's, so its current context is put back. */
static inline weft_status weft_cuda_enter(const weft_cuda_device *device) {
    return WEFT_CU(cuCtxPushCurrent, device->context);
}

static inline weft_status weft_cuda_leave(weft_status status) {
    CUcontext popped = NULL;
    return weft_status_first(status, WEFT_CU(cuCtxPopCurrent, &popped));
}

/* Ends a clean-up, which goes ahead even if entering was refused: most of it needs no context, and
 * NCCL would wait for ever for a graph that was left. */
static inline void weft_cuda_end_cleanup(weft_status refusal) {
    weft_status_free(refusal ? refusal : weft_cuda_leave(WEFT_OK));
}

/* With a new stream. `flags` are cuStreamCreate's. */
weft_status weft_cuda_open_own_queue(weft_cuda_device *device, unsigned flags,
                                     weft_cuda_queue **out);

/* The queue entries of weft_backend_cuda. */
weft_status weft_cuda_open_queue(weft_device *opaque, void *stream, weft_queue **out);
void weft_cuda_close_queue(weft_queue *opaque);
weft_status weft_cuda_copy(weft_queue *opaque, weft_direction direction, weft_address to,
                           weft_address from, const weft_block *block);
weft_status weft_cuda_zero(weft_queue *opaque, weft_address memory, int64_t bytes);
weft_status weft_cuda_launch(weft_queue *opaque, weft_kernel *kernel, const weft_launch *launch,
                             void *args);
weft_status weft_cuda_finish(weft_queue *opaque);
weft_status weft_cuda_side_queue(weft_queue *opaque, weft_queue **out);
weft_status weft_cuda_signal(weft_queue *opaque, size_t index);
weft_status weft_cuda_await(weft_queue *opaque, weft_queue *other, size_t index);
weft_status weft_cuda_mark(weft_queue *opaque, size_t index);
weft_status weft_cuda_read_marks(weft_queue *opaque, size_t count, int64_t *times);

extern const weft_collectives weft_collectives_nccl;

/* Appends a line with NCCL's version, or with why it is missing. */
void weft_nccl_describe(weft_text *out);

#endif
