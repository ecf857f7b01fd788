/* Copies and fills. Each returns as early as the real driver may: pageable sources are staged at
 * the call, pinned ones are read when the copy runs, and only a result for the host is awaited. */
#include "driver/driver.h"

enum { STAGING_BYTES = 32 << 20 };

typedef struct side {
    bool on_device;
    uint64_t address;
    size_t pitch;
    bool pinned;
} side;

typedef struct copy_work {
    side to;
    side from;
    size_t width;
    size_t height;
    int device;
    uint8_t staged[];
} copy_work;

static side device_side(CUdeviceptr address) {
    return (side){.on_device = true, .address = address};
}

static side host_side(const void *address) {
    return (side){.address = (uintptr_t)address};
}

static side unified_side(CUdeviceptr address) {
    return (side){.on_device = sim_heap_find(address) != NULL, .address = address};
}

static size_t extent(const copy_work *copy, side end) {
    return (copy->height - 1) * end.pitch + copy->width;
}

static uint8_t *bytes_of(const copy_work *copy, side end, sim_text *why) {
    if (end.on_device)
        return sim_heap_resolve(end.address, extent(copy, end), -1, why);
    if (end.pinned && !sim_is_pinned((const void *)(uintptr_t)end.address, extent(copy, end))) {
        sim_text_add(why, "0x%llx is in freed pinned memory", (unsigned long long)end.address);
        return NULL;
    }
    if (end.address && !sim_heap_find(end.address))
        return (uint8_t *)(uintptr_t)end.address;
    sim_text_add(why, "0x%llx is not a host address", (unsigned long long)end.address);
    return NULL;
}

static void copy_rows(const copy_work *copy, uint8_t *to, size_t to_pitch, const uint8_t *from) {
    for (size_t row = 0; row < copy->height; row++)
        memmove(to + row * to_pitch, from + row * copy->from.pitch, copy->width);
}

static void run_copy(void *data) {
    const copy_work *copy = data;
    sim_text why = {.length = 0};
    uint8_t *to = bytes_of(copy, copy->to, &why);
    const uint8_t *from = to ? bytes_of(copy, copy->from, &why) : NULL;
    if (!from) {
        sim_report(CUDA_ERROR_ILLEGAL_ADDRESS, "a queued copy: %s", why.chars);
        return;
    }
    copy_rows(copy, to, copy->to.pitch, from);
    gpusim_counters *counters = sim_counters(copy->device);
    size_t bytes = copy->width * copy->height;
    if (!copy->from.on_device) {
        counters->bytes_to_device += bytes;
        *(copy->from.pinned ? &counters->pinned_bytes_uploaded
                            : &counters->pageable_bytes_uploaded) += bytes;
    }
    counters->bytes_to_host += copy->to.on_device ? 0 : bytes;
    sim_charge_transfer(copy->device, bytes);
}

static bool is_pageable(const copy_work *copy, side end) {
    return !end.on_device &&
           !sim_is_pinned((const void *)(uintptr_t)end.address, extent(copy, end));
}

static CUresult enqueue_copy(copy_work copy, CUstream stream, bool asynchronous) {
    SIM_TRY(sim_use_stream(&stream));
    if (copy.width == 0 || copy.height == 0)
        return CUDA_SUCCESS;
    sim_text why = {.length = 0};
    const uint8_t *from = bytes_of(&copy, copy.from, &why);
    SIM_REQUIRE(from && bytes_of(&copy, copy.to, &why), INVALID_VALUE, "%s", why.chars);

    size_t staged = is_pageable(&copy, copy.from) ? copy.width * copy.height : 0;
    bool awaited = is_pageable(&copy, copy.to) ||
                   (!asynchronous && !staged && !(copy.to.on_device && copy.from.on_device));
    copy.from.pinned = !copy.from.on_device && !staged;
    copy.to.pinned = !copy.to.on_device && !is_pageable(&copy, copy.to);
    gpusim_counters *counters = sim_counters(sim_context()->device);
    if (staged || awaited)
        SIM_TRY(sim_forbid_captured_stream(stream));
    if (awaited || (staged && !asynchronous)) {
        SIM_TRY(sim_forbid_while_capturing());
        counters->host_syncs++;
    }
    counters->direct_copies += !stream->capture;
    if (staged && !asynchronous)
        SIM_TRY(sim_run_until(sim_stream_end(stream)));
    if (staged && (stream->staged_bytes += staged) > STAGING_BYTES) {
        stream->staged_bytes = staged;
        sim_try_until(sim_stream_end(stream));
    }

    copy_work *queued = sim_alloc(sizeof copy + staged);
    *queued = copy;
    queued->device = sim_context()->device;
    if (staged) {
        copy_rows(&copy, queued->staged, copy.width, from);
        queued->from = (side){.address = (uintptr_t)queued->staged, .pitch = copy.width};
    }
    sim_submit(stream, run_copy, queued, sizeof copy + staged);
    return awaited ? sim_run_until(sim_stream_end(stream)) : CUDA_SUCCESS;
}

static CUresult copy_now(side to, side from, size_t bytes) {
    return enqueue_copy((copy_work){to, from, bytes, 1}, NULL, false);
}

static CUresult copy_later(side to, side from, size_t bytes, CUstream stream) {
    return enqueue_copy((copy_work){to, from, bytes, 1}, stream, true);
}

SIM_EXPORT CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
    SIM_ENTER(CONTEXT);
    return copy_now(device_side(dstDevice), host_side(srcHost), ByteCount);
}

SIM_EXPORT CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
    SIM_ENTER(CONTEXT);
    return copy_now(host_side(dstHost), device_side(srcDevice), ByteCount);
}

SIM_EXPORT CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount) {
    SIM_ENTER(CONTEXT);
    return copy_now(device_side(dstDevice), device_side(srcDevice), ByteCount);
}

SIM_EXPORT CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount) {
    SIM_ENTER(CONTEXT);
    return copy_now(unified_side(dst), unified_side(src), ByteCount);
}

SIM_EXPORT CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                                      CUstream hStream) {
    SIM_ENTER(CONTEXT);
    return copy_later(device_side(dstDevice), host_side(srcHost), ByteCount, hStream);
}

SIM_EXPORT CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                                      CUstream hStream) {
    SIM_ENTER(CONTEXT);
    return copy_later(host_side(dstHost), device_side(srcDevice), ByteCount, hStream);
}

SIM_EXPORT CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                                      size_t ByteCount, CUstream hStream) {
    SIM_ENTER(CONTEXT);
    return copy_later(device_side(dstDevice), device_side(srcDevice), ByteCount, hStream);
}

SIM_EXPORT CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount,
                                  CUstream hStream) {
    SIM_ENTER(CONTEXT);
    return copy_later(unified_side(dst), unified_side(src), ByteCount, hStream);
}

static CUresult check_side(side *end, CUmemorytype type, const void *host, size_t x, size_t y,
                           size_t width) {
    SIM_REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
                    type == CU_MEMORYTYPE_UNIFIED,
                INVALID_VALUE, "memory type %d is not simulated", type);
    SIM_REQUIRE(end->pitch >= x + width && end->pitch <= INT32_MAX, INVALID_VALUE,
                "a pitch of %zu bytes does not suit rows of %zu", end->pitch, x + width);
    if (type == CU_MEMORYTYPE_HOST)
        end->address = (uintptr_t)host;
    end->on_device = type == CU_MEMORYTYPE_DEVICE ||
                     (type == CU_MEMORYTYPE_UNIFIED && unified_side(end->address).on_device);
    end->address += y * end->pitch + x;
    return CUDA_SUCCESS;
}

static CUresult copy_2d(const CUDA_MEMCPY2D *asked, CUstream stream, bool asynchronous) {
    SIM_REQUIRE_POINTER(asked);
    copy_work copy = {.to = {.address = asked->dstDevice, .pitch = asked->dstPitch},
                      .from = {.address = asked->srcDevice, .pitch = asked->srcPitch},
                      .width = asked->WidthInBytes,
                      .height = asked->Height};
    SIM_TRY(check_side(&copy.to, asked->dstMemoryType, asked->dstHost, asked->dstXInBytes,
                       asked->dstY, copy.width));
    SIM_TRY(check_side(&copy.from, asked->srcMemoryType, asked->srcHost, asked->srcXInBytes,
                       asked->srcY, copy.width));
    return enqueue_copy(copy, stream, asynchronous);
}

SIM_EXPORT CUresult cuMemcpy2D(const CUDA_MEMCPY2D *pCopy) {
    SIM_ENTER(CONTEXT);
    return copy_2d(pCopy, NULL, false);
}

SIM_EXPORT CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *pCopy, CUstream hStream) {
    SIM_ENTER(CONTEXT);
    return copy_2d(pCopy, hStream, true);
}

typedef struct fill_work {
    CUdeviceptr address;
    size_t bytes;
    uint32_t pattern; /* The value, repeated to four bytes. */
    int device;
} fill_work;

static void run_fill(void *data) {
    const fill_work *fill = data;
    sim_text why = {.length = 0};
    uint8_t *to = sim_heap_resolve(fill->address, fill->bytes, -1, &why);
    if (!to) {
        sim_report(CUDA_ERROR_ILLEGAL_ADDRESS, "a queued fill: %s", why.chars);
        return;
    }
    uint32_t pattern = fill->pattern;
    size_t whole = fill->bytes / sizeof pattern * sizeof pattern;
    for (size_t at = 0; at < whole; at += sizeof pattern)
        memcpy(to + at, &pattern, sizeof pattern);
    memcpy(to + whole, &pattern, fill->bytes - whole);
    sim_charge_transfer(fill->device, fill->bytes);
}

static CUresult enqueue_fill(CUdeviceptr address, uint32_t value, size_t width, size_t count,
                             CUstream stream) {
    SIM_TRY(sim_use_stream(&stream));
    if (count == 0)
        return CUDA_SUCCESS;
    SIM_REQUIRE(address % width == 0 && count <= SIZE_MAX / width, INVALID_VALUE,
                "the address is misaligned or the count too large");
    sim_text why = {.length = 0};
    SIM_REQUIRE(sim_heap_resolve(address, count * width, sim_context()->device, &why),
                INVALID_VALUE, "%s", why.chars);
    fill_work *fill = sim_alloc(sizeof *fill);
    uint32_t repeat = width == 1 ? 0x01010101 : width == 2 ? 0x00010001 : 1;
    *fill = (fill_work){address, count * width, value * repeat, sim_context()->device};
    sim_counters(fill->device)->direct_copies += !stream->capture;
    sim_submit(stream, run_fill, fill, sizeof *fill);
    return CUDA_SUCCESS;
}

#define DEFINE_FILLS(name, async_name, type, value)                             \
    SIM_EXPORT CUresult name(CUdeviceptr dstDevice, type value, size_t N) {     \
        SIM_ENTER(CONTEXT);                                                     \
        return enqueue_fill(dstDevice, value, sizeof(type), N, NULL);           \
    }                                                                           \
    SIM_EXPORT CUresult async_name(CUdeviceptr dstDevice, type value, size_t N, \
                                   CUstream hStream) {                          \
        SIM_ENTER(CONTEXT);                                                     \
        return enqueue_fill(dstDevice, value, sizeof(type), N, hStream);        \
    }

DEFINE_FILLS(cuMemsetD8, cuMemsetD8Async, unsigned char, uc)
DEFINE_FILLS(cuMemsetD16, cuMemsetD16Async, unsigned short, us)
DEFINE_FILLS(cuMemsetD32, cuMemsetD32Async, unsigned int, ui)
