/* Allocation of device memory and of pinned host memory. */
#include "driver/driver.h"

typedef struct pinned_range {
    char *start;
    size_t bytes;
    bool registered; /* The caller's own memory. */
} pinned_range;

static SIM_LIST(pinned_range) pinned;

static pinned_range *find_pinned(const void *address) {
    for (size_t i = 0; i < pinned.count; i++) {
        if ((uintptr_t)address - (uintptr_t)pinned.items[i].start < pinned.items[i].bytes)
            return &pinned.items[i];
    }
    return NULL;
}

bool sim_is_pinned(const void *address, size_t bytes) {
    const pinned_range *range = find_pinned(address);
    return range && bytes <= (size_t)(range->start + range->bytes - (const char *)address);
}

void sim_count_memory(gpusim_holdings *held) {
    for (int device = 0; device < SIM_MAX_DEVICES; device++)
        held->device_bytes += sim_heap_bytes_used(device);
    held->pinned_blocks += pinned.count;
}

uint8_t *sim_device_bytes(CUdeviceptr address, size_t bytes, int device, sim_text *why) {
    return sim_heap_resolve(address, bytes, device, why);
}

static size_t bytes_free(void) {
    size_t total = (size_t)sim_config.memory_mb << 20;
    size_t used = sim_heap_bytes_used(sim_context()->device);
    return used < total ? total - used : 0;
}

SIM_EXPORT CUresult cuMemGetInfo(size_t *free, size_t *total) {
    SIM_ENTER(CONTEXT);
    if (free)
        *free = bytes_free();
    if (total)
        *total = (size_t)sim_config.memory_mb << 20;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_while_capturing());
    SIM_REQUIRE_POINTER(dptr);
    SIM_REQUIRE(bytesize > 0, INVALID_VALUE, "the size is zero");
    int device = sim_context()->device;
    const sim_allocation *memory =
        bytesize <= bytes_free() ? sim_heap_alloc(device, bytesize) : NULL;
    if (!memory)
        return CUDA_ERROR_OUT_OF_MEMORY;
    sim_counters(device)->allocations++;
    *dptr = memory->address;
    return CUDA_SUCCESS;
}

/* Like the real one, it first waits for the device. */
SIM_EXPORT CUresult cuMemFree(CUdeviceptr dptr) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_while_capturing());
    if (!dptr)
        return CUDA_SUCCESS;
    sim_allocation *memory = sim_heap_find(dptr);
    if (memory && memory->host)
        SIM_TRY(sim_run_context(sim_context_of(memory->device)));
    SIM_REQUIRE(memory && memory->host && memory->address == dptr && !memory->in_module,
                INVALID_VALUE, "0x%llx is not the start of a live allocation", dptr);
    sim_counters(memory->device)->frees++;
    sim_heap_free(memory);
    return CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **out, size_t bytes) {
    SIM_TRY(sim_forbid_while_capturing());
    SIM_REQUIRE(out && bytes > 0, INVALID_VALUE, "the size is zero or the result is null");
    if (posix_memalign(out, 4096, bytes) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *SIM_APPEND(pinned) = (pinned_range){memset(*out, SIM_POISON, bytes), bytes, false};
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemAllocHost(void **pp, size_t bytesize) {
    SIM_ENTER(CONTEXT);
    return allocate_pinned(pp, bytesize);
}

SIM_EXPORT CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(!(Flags & CU_MEMHOSTALLOC_DEVICEMAP), NOT_SUPPORTED,
                "mapped host memory is not simulated");
    return allocate_pinned(pp, bytesize);
}

SIM_EXPORT CUresult cuMemFreeHost(void *p) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_while_capturing());
    SIM_TRY(sim_run_context(sim_context()));
    pinned_range *range = find_pinned(p);
    SIM_REQUIRE(range && range->start == p && !range->registered, INVALID_VALUE,
                "%p is not the start of a pinned allocation", p);
    *range = pinned.items[--pinned.count];
    free(p);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned int Flags) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_while_capturing());
    SIM_REQUIRE(p && bytesize > 0, INVALID_VALUE, "the range is empty");
    SIM_REQUIRE(!(Flags & CU_MEMHOSTREGISTER_DEVICEMAP), NOT_SUPPORTED,
                "mapped host memory is not simulated");
    for (size_t i = 0; i < pinned.count; i++)
        SIM_REQUIRE(!find_pinned(p) && (uintptr_t)pinned.items[i].start - (uintptr_t)p >= bytesize,
                    HOST_MEMORY_ALREADY_REGISTERED, "part of the range is pinned already");
    *SIM_APPEND(pinned) = (pinned_range){p, bytesize, true};
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuMemHostUnregister(void *p) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(sim_forbid_while_capturing());
    SIM_TRY(sim_run_context(sim_context()));
    pinned_range *range = find_pinned(p);
    SIM_REQUIRE(range && range->start == p && range->registered, HOST_MEMORY_NOT_REGISTERED,
                "%p is not the start of a registered range", p);
    *range = pinned.items[--pinned.count];
    return CUDA_SUCCESS;
}
