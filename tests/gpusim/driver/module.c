/* Modules, their functions, and launches. */
#include "driver/driver.h"
#include "machine/grid.h"

#include <stdio.h>

enum { MAX_THREADS = 1024, DEFAULT_SHARED_BYTES = 48 << 10, REGISTERS_PER_BLOCK = 65536 };

struct CUfunc_st {
    CUmodule module;
    const sim_kernel *kernel;
    uint32_t dynamic_shared_limit;
};

struct CUmod_st {
    sim_handle handle;
    sim_module code;
    struct CUfunc_st *functions; /* Kept after unloading, like the handle. */
};

static CUresult load_module(CUmodule *out, const void *image, char *log, size_t log_bytes) {
    SIM_TRY(sim_forbid_while_capturing());
    SIM_REQUIRE(out && image, INVALID_VALUE, "the image or the result is null");
    if (strncmp(image, "\177ELF", 4) == 0)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    CUmodule module = sim_new_handle(0, sizeof *module, sim_context());
    sim_text why = {.length = 0};
    CUresult result =
        sim_module_load(&module->code, image, sim_context()->device, sim_architecture(), &why);
    if (log)
        snprintf(log, log_bytes, "%s", why.chars);
    if (result != CUDA_SUCCESS) {
        sim_refuse_call("%s", why.chars);
        return result;
    }
    module->handle.kind = SIM_MODULE;
    module->functions = sim_alloc(module->code.kernels.count * sizeof *module->functions);
    for (size_t i = 0; i < module->code.kernels.count; i++) {
        const sim_kernel *kernel = &module->code.kernels.items[i];
        module->functions[i] =
            (struct CUfunc_st){module, kernel, DEFAULT_SHARED_BYTES - kernel->static_shared_bytes};
    }
    sim_counters(sim_context()->device)->modules_loaded++;
    *out = module;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    SIM_ENTER(CONTEXT);
    return load_module(module, image, NULL, 0);
}

SIM_EXPORT CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int numOptions,
                                       CUjit_option *options, void **optionValues) {
    SIM_ENTER(CONTEXT);
    char *log = NULL;
    size_t log_bytes = 0;
    for (unsigned int i = 0; i < numOptions; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
            log = optionValues[i];
        else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            log_bytes = (unsigned int)(uintptr_t)optionValues[i];
    }
    return load_module(module, image, log, log_bytes);
}

static CUresult use_module(CUmodule module) {
    SIM_REQUIRE(sim_is_valid(module, SIM_MODULE), INVALID_HANDLE, "the module is not loaded");
    SIM_REQUIRE(module->handle.context == sim_context(), INVALID_HANDLE,
                "the module belongs to another context");
    return CUDA_SUCCESS;
}

static void unload(CUmodule module) {
    sim_module_release(&module->code);
    module->handle.kind = 0;
}

SIM_EXPORT CUresult cuModuleUnload(CUmodule hmod) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_while_capturing());
    SIM_TRY(sim_run_context(sim_context()));
    SIM_TRY(use_module(hmod));
    unload(hmod);
    return CUDA_SUCCESS;
}

void sim_unload_modules(CUcontext context) {
    for (sim_handle *handle = sim_newest_handle(); handle; handle = handle->older) {
        if (handle->kind == SIM_MODULE && handle->context == context)
            unload((CUmodule)handle);
    }
}

SIM_EXPORT CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(hfunc && name, INVALID_VALUE, "the name or the result is null");
    SIM_TRY(use_module(hmod));
    for (size_t i = 0; i < hmod->code.kernels.count; i++) {
        if (strcmp(hmod->code.kernels.items[i].name, name) == 0) {
            *hfunc = &hmod->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

SIM_EXPORT CUresult cuModuleGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod,
                                      const char *name) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE_POINTER(name);
    SIM_TRY(use_module(hmod));
    for (size_t i = 0; i < hmod->code.variables.count; i++) {
        const sim_variable *variable = &hmod->code.variables.items[i];
        if (strcmp(variable->name, name) != 0)
            continue;
        if (dptr)
            *dptr = variable->address;
        if (bytes)
            *bytes = sim_heap_find(variable->address)->bytes;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult use_function(CUfunction function) {
    SIM_REQUIRE(function, INVALID_HANDLE, "the function is null");
    return use_module(function->module);
}

static uint32_t thread_limit(const sim_kernel *kernel) {
    return kernel->max_threads && kernel->max_threads < MAX_THREADS ? kernel->max_threads
                                                                    : MAX_THREADS;
}

SIM_EXPORT CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE_POINTER(pi);
    SIM_TRY(use_function(hfunc));
    const sim_kernel *kernel = hfunc->kernel;
    const uint32_t values[] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = thread_limit(kernel),
        [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = kernel->static_shared_bytes,
        [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = kernel->local_bytes,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = kernel->max_registers,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = (uint32_t)kernel->module->target,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = (uint32_t)sim_architecture(),
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = hfunc->dynamic_shared_limit,
    };
    SIM_REQUIRE((size_t)attrib < SIM_COUNT(values), INVALID_VALUE, "attribute %d is not simulated",
                attrib);
    *pi = (int)values[attrib];
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(use_function(hfunc));
    if (attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
        SIM_REQUIRE(value >= -1 && value <= 100, INVALID_VALUE, "%d is not a percentage", value);
        return CUDA_SUCCESS;
    }
    SIM_REQUIRE(attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE,
                "attribute %d cannot be set", attrib);
    uint32_t fixed = hfunc->kernel->static_shared_bytes;
    SIM_REQUIRE(value >= 0 && (uint32_t)value <= sim_shared_limit() - fixed, INVALID_VALUE,
                "%u static and %d dynamic bytes of shared memory exceed the card's %u", fixed,
                value, sim_shared_limit());
    hfunc->dynamic_shared_limit = (uint32_t)value;
    return CUDA_SUCCESS;
}

static CUresult check_shape(const sim_launch *launch, uint32_t dynamic_shared_limit) {
    const uint32_t *grid = launch->grid;
    const uint32_t *block = launch->block;
    const sim_kernel *kernel = launch->kernel;
    SIM_REQUIRE(grid[0] - 1 < INT32_MAX && grid[1] - 1 < 65535 && grid[2] - 1 < 65535,
                INVALID_VALUE, "%s: a grid cannot be %u x %u x %u", kernel->name, grid[0], grid[1],
                grid[2]);
    uint32_t threads = block[0] * block[1] * block[2];
    SIM_REQUIRE(block[0] - 1 < MAX_THREADS && block[1] - 1 < MAX_THREADS && block[2] - 1 < 64 &&
                    threads <= MAX_THREADS,
                INVALID_VALUE, "%s: a block cannot be %u x %u x %u", kernel->name, block[0],
                block[1], block[2]);
    bool as_required = !kernel->required_block[0] ||
                       memcmp(kernel->required_block, block, sizeof launch->block) == 0;
    SIM_REQUIRE(threads <= thread_limit(kernel) && as_required, INVALID_VALUE,
                "%s: a block of %u threads breaks the kernel's launch bounds", kernel->name,
                threads);
    SIM_REQUIRE(sim_round_up(threads, 128) * sim_round_up(kernel->max_registers, 8) <=
                    REGISTERS_PER_BLOCK,
                LAUNCH_OUT_OF_RESOURCES, "%s: %u threads cannot have %u registers each",
                kernel->name, threads, kernel->max_registers);
    SIM_REQUIRE(launch->dynamic_shared_bytes <= dynamic_shared_limit, INVALID_VALUE,
                "%s: %u bytes of dynamic shared memory, but the function has opted in to %u",
                kernel->name, launch->dynamic_shared_bytes, dynamic_shared_limit);
    return CUDA_SUCCESS;
}

/* Finds the ready-packed parameters among a launch's `extra` options. */
static CUresult find_packed(void **extra, const sim_kernel *kernel, const void **packed) {
    const size_t *bytes = NULL;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            *packed = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            bytes = extra[1];
    }
    SIM_REQUIRE(*packed && bytes && *bytes >= kernel->param_bytes, INVALID_VALUE,
                "%s takes %u bytes of parameters", kernel->name, kernel->param_bytes);
    return CUDA_SUCCESS;
}

typedef struct launch_work {
    CUmodule module;
    sim_launch launch;
    _Alignas(64) uint8_t params[];
} launch_work;

static void run_launch(void *data) {
    launch_work *work = data;
    sim_launch *launch = &work->launch;
    if (!sim_is_valid(work->module, SIM_MODULE)) {
        sim_report(CUDA_ERROR_ILLEGAL_ADDRESS, "a graph launches a kernel of an unloaded module");
        return;
    }
    launch->params = work->params;
    launch->needs_proxy_fences = sim_config.proxy_fences;
    launch->stalls_expire = sim_config.stalls_expire;
    launch->wrong_sums = (uint32_t)sim_config.wrong_sums;
    launch->loads_before_loss = &sim_loads_before_loss;
    sim_count_launch(launch->kernel->name);
    gpusim_counters counters;
    sim_text why = {.length = 0};
    sim_begin_unlocked();
    CUresult fault = sim_run_grid(launch, &counters, &why);
    sim_end_unlocked();
    sim_add_counters(sim_counters(launch->device), &counters);
    sim_charge_kernel(launch->device, &counters);
    if (fault != CUDA_SUCCESS)
        sim_report(fault, "device %d, %s", launch->device, why.chars);
}

SIM_EXPORT CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                                   unsigned int gridDimZ, unsigned int blockDimX,
                                   unsigned int blockDimY, unsigned int blockDimZ,
                                   unsigned int sharedMemBytes, CUstream hStream,
                                   void **kernelParams, void **extra) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(use_function(f));
    SIM_TRY(sim_use_stream(&hStream));
    const sim_kernel *kernel = f->kernel;
    sim_launch launch = {.kernel = kernel,
                         .grid = {gridDimX, gridDimY, gridDimZ},
                         .block = {blockDimX, blockDimY, blockDimZ},
                         .dynamic_shared_bytes = sharedMemBytes,
                         .device = sim_context()->device,
                         .seed = sim_seed() << 32 ^ hStream->enqueued,
                         .loop_limit = (uint64_t)sim_config.loop_limit,
                         .detect_races = sim_config.races,
                         .detect_global_races = sim_config.global_races};
    SIM_TRY(check_shape(&launch, f->dynamic_shared_limit));
    const void *packed = NULL;
    SIM_REQUIRE(kernel->params.count == 0 || !kernelParams != !extra, INVALID_VALUE,
                "%s: the parameters must be given in exactly one way", kernel->name);
    if (extra)
        SIM_TRY(find_packed(extra, kernel, &packed));

    size_t bytes = sizeof(launch_work) + kernel->param_bytes;
    launch_work *queued = sim_alloc(bytes);
    queued->module = f->module;
    queued->launch = launch;
    if (packed)
        memcpy(queued->params, packed, kernel->param_bytes);
    for (size_t i = 0; kernelParams && i < kernel->params.count; i++) {
        sim_param param = kernel->params.items[i];
        memcpy(queued->params + param.offset, kernelParams[i], param.bytes);
    }
    sim_counters(launch.device)->direct_launches += !hStream->capture;
    sim_submit(hStream, run_launch, queued, bytes);
    return CUDA_SUCCESS;
}
