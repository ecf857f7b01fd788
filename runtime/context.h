/* The inside of a context: its ranks, their memory, and what plans share. */
#ifndef WEFT_RUNTIME_CONTEXT_H
#define WEFT_RUNTIME_CONTEXT_H

#include "passes/pass.h"
#include "runtime/backend.h"
#include "runtime/snapshot.h"
#include "runtime/team.h"
#include "runtime/trace.h"

#include <pthread.h>
#include <stdatomic.h>
#include <weft/runtime.h>

/* A pass, with what the options and WEFT_FAULT say about it. */
typedef struct weft_stage {
    weft_pass pass;
    bool disabled;
    weft_sabotage sabotage;
} weft_stage;

typedef struct weft_rank {
    weft_device *device;
    weft_queue *queue;
    struct weft_courier *courier; /* Made by the first run that overlaps transfers on the host. */
    _Atomic int64_t used_bytes, cache_bytes;
} weft_rank;

struct weft_context {
    weft_context_options options; /* With defaults filled in, and strings in `arena`. */
    weft_arena arena;
    const weft_backend *backend;
    const weft_collectives *collectives; /* The back end's, or MPI's between hosts' memories. */
    bool funneled; /* Transfers may be called only from the thread that started the run. */
    weft_target target;
    bool has_devices; /* False when there is only a target. */
    int ranks;
    int first_local, local_ranks; /* The ranks that this process runs. */
    weft_world *world;            /* Null unless there are other processes. */
    int cores;                    /* This process's share, for compiling and loading. */
    weft_cp_mode cp_mode;
    weft_rank *rank;
    weft_team *team;
    weft_group *group; /* Opened by the first run that needs it, and again after a failure. */
    unsigned groups_opened;
    WEFT_ARRAY(weft_stage) stages;
    unsigned compile_count;
    struct weft_kernels *kernels;
    struct weft_rulings *rulings; /* Null if every node takes the target's candidate, untried. */
    bool has_warned_of_cache;
    weft_trace *trace;
    weft_snapshot *snapshot; /* With a trace. */
    pthread_mutex_t own_turn;
    pthread_mutex_t *turn; /* Its own, or that of the context for which it stands in. */
    atomic_bool own_cancel;
    atomic_bool *cancelled; /* Its own, or that of the context whose passes it checks. */
    bool defers_cancel;     /* During a run that must not be cut short. */
};

static inline bool weft_is_local(const weft_context *context, int rank) {
    return rank >= context->first_local && rank < context->first_local + context->local_ranks;
}

/* Around all that uses the ranks or calls back. A thread that has the turn may take it again. */
static inline void weft_take_turn(const weft_context *context) {
    pthread_mutex_lock(context->turn);
}

static inline void weft_end_turn(const weft_context *context) {
    pthread_mutex_unlock(context->turn);
}

static inline bool weft_is_cancelled(const weft_context *context) {
    return *context->cancelled && !context->defers_cancel;
}

/* Reports a request to cancel. It stands until the call that meets it ends. */
static inline weft_status weft_check_cancelled(const weft_context *context) {
    return weft_is_cancelled(context) ? WEFT_FAIL(WEFT_E_CANCELLED, "cancelled") : WEFT_OK;
}

/* Takes and returns a call's outcome. If that is a cancellation, it has answered the request. */
weft_status weft_answer_cancel(const weft_context *context, weft_status status);

/* Around a call that the processes make together; see runtime/world/world.h. `end` takes and
 * returns the call's outcome. */
weft_status weft_context_begin_call(const weft_context *context);
weft_status weft_context_end_call(const weft_context *context, weft_status status);

/* A twin on the reference device with no passes, for plans that are built directly. */
weft_status weft_context_create_reference(const weft_context *original, int ranks,
                                          weft_context **out);

/* Device memory that counts against a rank's limit. A zeroed one is empty. */
typedef struct weft_memory {
    weft_address address;
    int64_t bytes;
    int rank;
} weft_memory;

/* No bytes give an empty one. Any thread may call these. */
weft_status weft_memory_alloc(weft_context *context, int rank, int64_t bytes, weft_memory *out);
void weft_memory_release(weft_context *context, weft_memory *memory);

static inline bool weft_on_host(const weft_context *context) {
    return context->backend->memory == kDLCPU;
}

/* Sends a status's message to the log as a warning, and frees it. */
void weft_context_warn(const weft_context *context, weft_status status);

/* The same for a failure to write to the cache, of which only the first is worth a warning. */
void weft_context_warn_of_cache(weft_context *context, weft_status status);

/* The steps that make a context, in order. `stages` come from the options and WEFT_FAULT. */
weft_status weft_context_settle_options(weft_context *context);
weft_status weft_context_set_stages(weft_context *context);
weft_status weft_context_choose_devices(weft_context *context);
weft_status weft_context_settle_candidates(weft_context *context);

void weft_context_close_devices(weft_context *context);

#endif
