/* What the NCCL stand-in needs from the driver stand-in. One lock guards both. */
#ifndef GPUSIM_BRIDGE_H
#define GPUSIM_BRIDGE_H

#include "gpusim.h"
#include "support/util.h"

#include <cuda.h>

SIM_EXPORT bool sim_lock(void);
SIM_EXPORT void sim_unlock(const bool *locked);

/* Holds the lock until the enclosing block ends. Everything below needs it. */
#define SIM_LOCKED __attribute__((cleanup(sim_unlock), unused)) const bool locked = sim_lock()

/* The code with which a test has asked this call of `function` to fail, or zero. */
SIM_EXPORT int sim_planned_failure(const char *function);

typedef enum sim_loss { SIM_NOT_LOST, SIM_LOST, SIM_LOST_SILENTLY } sim_loss;

/* Counts one transfer of `rank` towards a planned loss. */
SIM_EXPORT sim_loss sim_planned_loss(int rank);

/* Prints a message and keeps it for tests. A `fault` other than success fails all later work. */
SIM_EXPORT void sim_report(CUresult fault, const char *format, ...) SIM_PRINTF(2);

SIM_EXPORT gpusim_counters *sim_counters(int device);
SIM_EXPORT void sim_count_communicators(int change);
SIM_EXPORT int sim_device_count(void);
SIM_EXPORT int sim_architecture(void);
SIM_EXPORT uint64_t sim_seed(void);
SIM_EXPORT int sim_current_device(void); /* Negative if no context is current. */
SIM_EXPORT uint8_t *sim_device_bytes(CUdeviceptr address, size_t bytes, int device, sim_text *why);

/* Sleeps until another thread has done something. `since` starts as zero and belongs to one wait.
 * Returns false if nothing at all has happened for the length of the timeout. */
SIM_EXPORT bool sim_await_activity(uint64_t *since);
SIM_EXPORT void sim_note_activity(void);
/* They cannot wake a sleeper, so from now on sleeps are short. */
SIM_EXPORT void sim_expect_other_processes(void);

/* A position in a stream: it is reached once that many items have run. */
typedef struct sim_mark {
    CUstream stream;
    uint64_t items;
} sim_mark;

typedef struct sim_search sim_search;

/* Work that may need other streams to have come to a certain point. */
typedef struct sim_joint_work {
    /* Whether `advance` would get anywhere. If not, names the streams in the way. */
    bool (*is_ready)(void *data, sim_search *search);
    bool (*advance)(void *data); /* Returns true once finished. */
    void (*describe)(void *data, sim_text *text);
    void (*release)(void *data);
} sim_joint_work;

SIM_EXPORT void sim_search_stream(sim_search *search, CUstream stream);

/* The stream behind a handle, which may be null for the default; null if not one of `device`. */
SIM_EXPORT CUstream sim_find_stream(CUstream handle, int device);
/* Returns the mark at which the work starts. */
SIM_EXPORT sim_mark sim_enqueue_joint(CUstream stream, const sim_joint_work *work, void *data);
SIM_EXPORT sim_mark sim_stream_end(CUstream stream);
SIM_EXPORT void sim_enqueue_wait(CUstream stream, sim_mark mark);
SIM_EXPORT bool sim_is_reached(sim_mark mark);
/* Runs queued work up to the mark, letting go of the lock meanwhile. */
SIM_EXPORT CUresult sim_run_until(sim_mark mark);

typedef struct sim_capture sim_capture;

/* Work that a graph holds, and queues anew at each launch. */
typedef struct sim_captured_work {
    void (*replay)(void *data, CUstream stream);
    void (*release)(void *data);
} sim_captured_work;

/* Refuses a stream that a capture has made unusable. */
SIM_EXPORT CUresult sim_check_capture(CUstream stream);
SIM_EXPORT const sim_capture *sim_capture_of(CUstream stream); /* Null if it is in none. */
SIM_EXPORT void sim_capture_work(CUstream stream, const sim_captured_work *work, void *data);
/* Both streams must be in one capture. */
SIM_EXPORT void sim_capture_order(CUstream later, CUstream earlier);

#endif
