/* What tests can ask of the GPU simulator. Header-only: see docs/gpusim.md. */
#ifndef GPUSIM_H
#define GPUSIM_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GPUSIM_COUNTERS(X)                                                                 \
    X(launches)            /* Kernels that have run, not those still queued. */            \
    X(warp_instructions)   /* One per warp, however many lanes are active. */              \
    X(tensor_instructions) /* Matrix work, in units of one m16n8k16. */                    \
    X(wgmma_work)          /* The share of that which wgmma did. */                        \
    X(wgmma_instructions)  /* One per warpgroup. */                                        \
    X(fp8_instructions)    /* wgmma and mma.sync with 8-bit factors. */                    \
    X(tma_loads)                                                                           \
    X(tma_stores)                                                                          \
    X(global_bytes_read)    /* By kernels, cp.async and TMA included. */                   \
    X(global_bytes_written) /* By kernels. */                                              \
    X(global_sectors)       /* Distinct 32-byte sectors of each warp's request, summed. */ \
    X(shared_bytes_read)                                                                   \
    X(shared_bytes_written)                                                                \
    X(bank_conflicts) /* Extra passes over the 32 banks. */                                \
    X(bytes_to_device)                                                                     \
    X(pageable_bytes_uploaded) /* The two parts of bytes_to_device. */                     \
    X(pinned_bytes_uploaded)                                                               \
    X(graph_launches)  /* These five count calls, as they are made. */                     \
    X(direct_launches) /* Kernels queued outside any graph. */                             \
    X(direct_copies)   /* Copies and fills queued outside any graph. */                    \
    X(host_syncs)      /* Waits for a stream, event or context, and blocking copies. */    \
    X(host_polls)      /* cuStreamQuery and cuEventQuery. */                               \
    X(bytes_to_host)                                                                       \
    X(bytes_sent) /* NCCL payload that left this device for another rank. */               \
    X(nccl_calls)                                                                          \
    X(modules_loaded)                                                                      \
    X(allocations)                                                                         \
    X(frees)

typedef struct gpusim_counters {
#define GPUSIM_FIELD(name) uint64_t name;
    GPUSIM_COUNTERS(GPUSIM_FIELD)
#undef GPUSIM_FIELD
} gpusim_counters;

/* What has been made and not yet destroyed, on all devices together. */
#define GPUSIM_HOLDINGS(X)                                                   \
    X(device_bytes)                                                          \
    X(pinned_blocks)                                                         \
    X(handles) /* Streams, events, modules, graphs and their executables. */ \
    X(communicators)                                                         \
    X(context_references)                                                    \
    X(pushed_contexts) /* On the calling thread. */

typedef struct gpusim_holdings {
#define GPUSIM_FIELD(name) uint64_t name;
    GPUSIM_HOLDINGS(GPUSIM_FIELD)
#undef GPUSIM_FIELD
} gpusim_holdings;

enum { GPUSIM_ALL_DEVICES = -1 };

typedef struct gpusim_api {
    /* Work is deferred, so synchronise before reading. */
    gpusim_counters (*counters)(int device);
    void (*reset_counters)(void);

    /* How often kernels whose entry name contains `fragment` have run since the last reset. */
    uint64_t (*launches_of)(const char *fragment);

    /* Changes what WEFT_GPUSIM_<name> sets, as in set("ARCH", "86"). A null value restores the
     * default. Returns false for an unknown name or a bad value. */
    bool (*set)(const char *name, const char *value);

    /* Lets `skip` calls of a Driver API or NCCL function through, then fails the next one with
     * `code`. The name has no version suffix: "cuMemAlloc". */
    void (*fail_call)(const char *name, int skip, int code);

    /* Asks `judge` before each such call, on the caller's thread, for a code to fail with or zero.
     * The name may have a version suffix. The judge must not call the simulator. Null ends it. */
    void (*judge_calls)(int (*judge)(const char *function));

    gpusim_holdings (*holdings)(void);

    /* After `skip` more transfers, `rank` drops out of its communicator. Its own calls fail and
     * its peers' work never ends. They see ncclRemoteError unless the loss is `silent`. */
    void (*lose_rank)(int rank, int skip, bool silent);

    /* Lets `skip` TMA loads through; the next one never lands or reports to its mbarrier. */
    void (*lose_tma_load)(int skip);

    /* The first fault or else the latest refusal, as printed to stderr; empty if none. */
    const char *(*report)(void);

    /* Clears the fault, the report and planned failures, and drops queued work and open captures.
     */
    void (*recover)(void);
} gpusim_api;

/* Null if libcuda.so.1 is missing or is a real driver. */
static inline const gpusim_api *gpusim_open(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver ? (const gpusim_api *)dlsym(driver, "gpusim_control") : NULL;
}

#endif
