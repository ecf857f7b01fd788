/* Initialisation, primary contexts, and the handles that belong to them. */
#include "driver/driver.h"

enum { CONTEXT_STACK_DEPTH = 32 };

static bool initialized;
static struct CUctx_st contexts[SIM_MAX_DEVICES];
static sim_handle *newest_handle;

static _Thread_local CUcontext context_stack[CONTEXT_STACK_DEPTH];
static _Thread_local int context_depth;
static _Thread_local const char *current_call;

CUcontext sim_context(void) {
    return context_depth > 0 ? context_stack[context_depth - 1] : NULL;
}

CUcontext sim_context_of(int device) {
    return &contexts[device];
}

int sim_current_device(void) {
    return sim_context() && sim_context()->references > 0 ? sim_context()->device : -1;
}

void sim_refuse_call(const char *format, ...) {
    sim_text reason = {.length = 0};
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(&reason, format, arguments);
    va_end(arguments);
    const char *call = current_call ? current_call : "NCCL";
    sim_report(CUDA_SUCCESS, "%.*s: %s", (int)strcspn(call, "_"), call, reason.chars);
}

CUresult sim_enter(const char *function, sim_needs needs) {
    current_call = function;
    SIM_TRY((CUresult)sim_planned_failure(function));
    SIM_REQUIRE(initialized || needs == SIM_NEEDS_NOTHING, NOT_INITIALIZED,
                "cuInit has not succeeded");
    if (needs != SIM_NEEDS_CONTEXT)
        return CUDA_SUCCESS;
    SIM_REQUIRE(sim_context(), INVALID_CONTEXT, "no context is current on this thread");
    SIM_REQUIRE(sim_context()->references > 0, CONTEXT_IS_DESTROYED,
                "the current context has been released");
    return sim_sticky_fault;
}

void *sim_new_handle(uint32_t kind, size_t bytes, CUcontext context) {
    sim_handle *handle = sim_alloc(bytes);
    *handle = (sim_handle){kind, context, context->generation, newest_handle};
    newest_handle = handle;
    return handle;
}

bool sim_is_valid(const void *handle, uint32_t kind) {
    const sim_handle *header = handle;
    return header && header->kind == kind && header->generation == header->context->generation;
}

sim_handle *sim_newest_handle(void) {
    return newest_handle;
}

void sim_count_handles(gpusim_holdings *held) {
    for (const sim_handle *handle = newest_handle; handle; handle = handle->older)
        held->handles += handle->kind && !handle->is_internal && sim_is_valid(handle, handle->kind);
    for (int device = 0; device < SIM_MAX_DEVICES; device++)
        held->context_references += (uint64_t)contexts[device].references;
    held->pushed_contexts += (uint64_t)context_depth;
}

SIM_EXPORT CUresult cuInit(unsigned int Flags) {
    SIM_ENTER(NOTHING);
    SIM_REQUIRE(Flags == 0, INVALID_VALUE, "the flags must be zero");
    if (sim_config.invalid)
        return CUDA_ERROR_INVALID_VALUE;
    if (sim_config.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    initialized = true;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDriverGetVersion(int *driverVersion) {
    SIM_ENTER(NOTHING);
    SIM_REQUIRE_POINTER(driverVersion);
    *driverVersion = 13000;
    return CUDA_SUCCESS;
}

/* NVRTC asks for one, and crashes if the function is missing. */
SIM_EXPORT CUresult cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId) {
    (void)pExportTableId;
    if (ppExportTable)
        *ppExportTable = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

SIM_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(pctx);
    SIM_TRY(sim_check_device(dev));
    CUcontext context = *pctx = &contexts[dev];
    if (context->references++ == 0) {
        context->device = dev;
        context->default_stream = sim_new_stream(context);
        context->default_stream->is_default = true;
    }
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    SIM_ENTER(INIT);
    SIM_TRY(sim_check_device(dev));
    CUcontext context = &contexts[dev];
    SIM_REQUIRE(context->references > 0, INVALID_CONTEXT, "the context is not retained");
    if (context->references == 1)
        sim_run_context(context);
    if (--context->references == 0) {
        sim_drop_work(context);
        sim_abandon_captures(context);
        sim_unload_modules(context);
        sim_heap_free_device(dev);
        context->generation++;
    }
    return CUDA_SUCCESS;
}

static CUresult push_context(CUcontext context) {
    uintptr_t offset = (uintptr_t)context - (uintptr_t)contexts;
    SIM_REQUIRE(offset < sizeof contexts, INVALID_CONTEXT, "that is not a context");
    SIM_REQUIRE(context_depth < CONTEXT_STACK_DEPTH, INVALID_VALUE,
                "contexts are pushed and never popped");
    context_stack[context_depth++] = context;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxSetCurrent(CUcontext ctx) {
    SIM_ENTER(INIT);
    context_depth -= context_depth > 0;
    return ctx ? push_context(ctx) : CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxPushCurrent(CUcontext ctx) {
    SIM_ENTER(INIT);
    return push_context(ctx);
}

SIM_EXPORT CUresult cuCtxPopCurrent(CUcontext *pctx) {
    SIM_ENTER(INIT);
    SIM_REQUIRE(sim_context(), INVALID_CONTEXT, "no context is current on this thread");
    if (pctx)
        *pctx = sim_context();
    context_depth--;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxGetCurrent(CUcontext *pctx) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(pctx);
    *pctx = sim_context();
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxGetDevice(CUdevice *device) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE_POINTER(device);
    *device = sim_context()->device;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxSynchronize(void) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_captured_context(sim_context()));
    SIM_TRY(sim_forbid_while_capturing());
    sim_counters(sim_context()->device)->host_syncs++;
    return sim_run_context(sim_context());
}
