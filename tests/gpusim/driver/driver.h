/* State that the files of the driver stand-in share. All of it is under the lock. */
#ifndef GPUSIM_DRIVER_H
#define GPUSIM_DRIVER_H

#include "driver/bridge.h"
#include "machine/heap.h"

typedef struct sim_settings {
    int64_t arch;
    int64_t devices;
    int64_t processors; /* Zero for the card's own number. */
    int64_t memory_mb;
    int64_t seed;
    int64_t races;
    int64_t global_races;
    int64_t timeout_ms;
    int64_t loop_limit;
    int64_t proxy_fences;
    int64_t wgmma_cost;
    int host_event_times;
    int shuffle_streams;
    int stalls_expire;
    int wrong_sums;
    bool invalid; /* The environment has a value that makes no sense. */
} sim_settings;

extern sim_settings sim_config;
extern CUresult sim_sticky_fault;
extern _Atomic int64_t sim_loads_before_loss; /* Running kernels count it down, without the lock. */

/* settings.c */
extern int (*sim_judge)(const char *function);
void sim_read_environment(void);
bool sim_apply_setting(const char *name, const char *value);
void sim_plan_failure(const char *name, int skip, int code);
void sim_plan_loss(int rank, int skip, bool silent);
void sim_cancel_plans(void);

/* state.c */
uint64_t sim_nanoseconds(void);
/* Brackets work that runs without the lock. */
void sim_begin_unlocked(void);
void sim_end_unlocked(void);

/* counters.c */
void sim_add_counters(gpusim_counters *total, const gpusim_counters *more);
void sim_count_launch(const char *kernel);
/* These are for tests, and take the lock themselves. */
gpusim_counters sim_read_counters(int device);
uint64_t sim_launches_of(const char *fragment);
void sim_reset_counters(void);

struct CUctx_st {
    int device;
    int references;
    bool running;        /* Some thread is executing this device's work. */
    uint64_t generation; /* Grows when the context is destroyed, which voids its handles. */
    uint64_t work_clock;
    CUstream default_stream;
};

/* The first member of every stream, event, module and graph. Handles are never freed, so that a
 * stale one is always recognised. */
typedef struct sim_handle {
    uint32_t kind; /* Zero once destroyed. */
    CUcontext context;
    uint64_t generation;
    struct sim_handle *older;
    bool is_internal; /* The simulator made it for itself. */
} sim_handle;

enum {
    SIM_STREAM = 0x53545245,
    SIM_EVENT = 0x4556454E,
    SIM_MODULE = 0x4D4F4455,
    SIM_GRAPH = 0x47524150,
    SIM_EXECUTABLE = 0x45584543,
};

/* context.c */
typedef enum sim_needs { SIM_NEEDS_NOTHING, SIM_NEEDS_INIT, SIM_NEEDS_CONTEXT } sim_needs;

CUresult sim_enter(const char *function, sim_needs needs);
CUcontext sim_context(void);
CUcontext sim_context_of(int device);
void *sim_new_handle(uint32_t kind, size_t bytes, CUcontext context);
bool sim_is_valid(const void *handle, uint32_t kind);
sim_handle *sim_newest_handle(void);
/* Adds the contexts and their handles. */
void sim_count_handles(gpusim_holdings *held);

#define SIM_TRY(call)              \
    do {                           \
        CUresult tried = (call);   \
        if (tried != CUDA_SUCCESS) \
            return tried;          \
    } while (0)

/* Opens a Driver API function. */
#define SIM_ENTER(needs) \
    SIM_LOCKED;          \
    SIM_TRY(sim_enter(__func__, SIM_NEEDS_##needs))

/* Refuses the current call, with a reason, unless `condition` holds. */
#define SIM_REQUIRE(condition, code, ...) \
    do {                                  \
        if (!(condition)) {               \
            sim_refuse_call(__VA_ARGS__); \
            return CUDA_ERROR_##code;     \
        }                                 \
    } while (0)

#define SIM_REQUIRE_POINTER(pointer) SIM_REQUIRE(pointer, INVALID_VALUE, #pointer " is null")

void sim_refuse_call(const char *format, ...) SIM_PRINTF(1);

/* device.c */
CUresult sim_check_device(CUdevice device);
uint32_t sim_shared_limit(void);

/* memory.c */
bool sim_is_pinned(const void *address, size_t bytes);
void sim_count_memory(gpusim_holdings *held);

/* module.c */
void sim_unload_modules(CUcontext context);

/* queue.c */
typedef struct sim_work sim_work;

struct sim_work {
    sim_work *next;
    sim_mark after; /* It cannot start before this. */
    const sim_joint_work *joint;
    void (*run)(void *data); /* For ordinary work, which owns `data`. */
    void *data;
};

struct CUstream_st {
    sim_handle handle;
    bool is_default;
    bool non_blocking;
    uint64_t enqueued;
    uint64_t finished;
    uint64_t staged_bytes; /* Of pageable memory, since the stream was last run. */
    uint64_t searched_in;
    sim_work *first;
    sim_work *last;
    sim_capture *capture;
    uint32_t branch; /* Within the capture. */
};

CUstream sim_new_stream(CUcontext context);
void sim_enqueue(CUstream stream, void (*run)(void *data), void *data);
/* Runs what it can without waiting for other threads; CUDA_ERROR_NOT_READY if that falls short. */
CUresult sim_try_until(sim_mark mark);
CUresult sim_run_context(CUcontext context);
/* Forgets the queued work of one context, or of all if it is null. */
void sim_drop_work(CUcontext context);

/* stream.c: these find the stream behind a handle. To take work, it must be of the current context.
 */
CUresult sim_name_stream(CUstream *stream);
CUresult sim_use_stream(CUstream *stream);

/* capture.c */
typedef struct sim_captured_point {
    sim_capture *capture; /* Null for a point in no capture. */
    size_t node;
} sim_captured_point;

/* Queues work, or records it if the stream is being captured. `data` must be safe to copy. */
void sim_submit(CUstream stream, void (*run)(void *data), void *data, size_t bytes);
sim_captured_point sim_capture_point(CUstream stream);
/* For a wait in which the stream or the event is captured. */
CUresult sim_capture_wait(CUstream stream, sim_captured_point point);
/* Each refuses the current call, and invalidates the capture that stands in its way. */
CUresult sim_forbid_while_capturing(void);
CUresult sim_forbid_captured_stream(CUstream stream);
CUresult sim_forbid_captured_context(CUcontext context);
CUresult sim_forbid_captured_event(sim_captured_point point);
/* Those of one context, or of all if it is null. */
void sim_abandon_captures(CUcontext context);

/* work_clock.c */
void sim_charge_kernel(int device, const gpusim_counters *done);
void sim_charge_transfer(int device, size_t bytes);
uint64_t sim_event_time(CUcontext context);

#endif
