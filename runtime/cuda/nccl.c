/* Collectives over NCCL. The communicators never block, so every wait is a poll that notices an
 * abort, a failed peer or a deadline, and any thread can abort them between two calls. */

#include "runtime/context.h"
#include "runtime/cuda/driver.h"
#include "runtime/world/trade.h"

#include <nccl.h>

#include <stdatomic.h>

#define NCCL_FUNCTIONS(X)     \
    X(ncclGetVersion)         \
    X(ncclGetErrorString)     \
    X(ncclGetUniqueId)        \
    X(ncclGroupStart)         \
    X(ncclGroupEnd)           \
    X(ncclCommInitRankConfig) \
    X(ncclCommGetAsyncError)  \
    X(ncclCommAbort)          \
    X(ncclCommFinalize)       \
    X(ncclCommDestroy)        \
    X(ncclSend)               \
    X(ncclRecv)               \
    X(ncclAllGather)

static struct {
    NCCL_FUNCTIONS(WEFT_SYMBOL_MEMBER)
} nccl;
static weft_status load_failure;

typedef struct member {
    weft_cuda_device *device;
    pthread_mutex_t lock; /* Held during each call on `comm`, which an abort frees. */
    ncclComm_t comm;
} member;

typedef struct nccl_group {
    const weft_context *context;
    weft_world *world; /* Null for threads, and outside a call. */
    atomic_bool aborted;
    int first, end;  /* The ranks of this process. */
    member *members; /* By rank. */
} nccl_group;

static void open_library(void) {
    static const char *const names[] = {NCCL_FUNCTIONS(WEFT_SYMBOL_NAME) NULL};
    load_failure = weft_status_wrap(weft_library_open("libnccl.so.2", true, names, &nccl),
                                    "several CUDA ranks need NCCL");
}

static weft_status load_nccl(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_library);
    return load_failure ? weft_status_copy(load_failure) : WEFT_OK;
}

void weft_nccl_describe(weft_text *out) {
    weft_status status = load_nccl();
    int version = 0;
    if (status)
        weft_text_printf(out, "%s\n", weft_status_message(status));
    else if (nccl.ncclGetVersion(&version) == ncclSuccess)
        weft_text_printf(out, "NCCL %d.%d.%d\n", version / 10000, version / 100 % 100,
                         version % 100);
    weft_status_free(status);
}

static weft_status check(ncclResult_t result, const char *activity) {
    WEFT_EXPECT(result == ncclSuccess || result == ncclInProgress, WEFT_E_DEVICE,
                "NCCL failed during %s: %s", activity, nccl.ncclGetErrorString(result));
    return WEFT_OK;
}

static void abort_group(weft_group *opaque) {
    nccl_group *group = (nccl_group *)opaque;
    atomic_store(&group->aborted, true);
    for (int rank = group->first; rank < group->end; rank++) {
        member *self = &group->members[rank];
        pthread_mutex_lock(&self->lock);
        ncclComm_t comm = self->comm;
        self->comm = NULL;
        pthread_mutex_unlock(&self->lock);
        if (!comm)
            continue;
        weft_status status = weft_cuda_enter(self->device);
        (void)nccl.ncclCommAbort(comm);
        weft_status_free(status ? status : weft_cuda_leave(WEFT_OK));
    }
}

/* On success, the rank's communicator is safe to use until `unlock`. */
static weft_status lock(nccl_group *group, int rank) {
    member *self = &group->members[rank];
    pthread_mutex_lock(&self->lock);
    weft_status status = atomic_load(&group->aborted)
                             ? WEFT_FAIL(WEFT_E_CANCELLED, "the ranks were stopped")
                             : weft_cuda_enter(self->device);
    if (status)
        pthread_mutex_unlock(&self->lock);
    return status;
}

static weft_status unlock(nccl_group *group, int rank, weft_status status) {
    pthread_mutex_unlock(&group->members[rank].lock);
    return weft_cuda_leave(status);
}

/* Asks whether the rank's last call has been issued and, given a queue, whether that is idle. */
static weft_status poll_once(nccl_group *group, int rank, const weft_cuda_queue *queue,
                             const char *activity, bool *ready) {
    weft_status status = WEFT_OK;
    ncclResult_t state = ncclSuccess;
    WEFT_RETURN_IF(lock(group, rank));
    CUresult progress = queue ? weft_cu.cuStreamQuery(queue->stream) : CUDA_SUCCESS;
    if (progress != CUDA_ERROR_NOT_READY)
        WEFT_TRY(weft_cuda_check(progress, "cuStreamQuery"));
    WEFT_TRY(check(nccl.ncclCommGetAsyncError(group->members[rank].comm, &state), activity));
    WEFT_TRY(check(state, activity));
    /* An abort that began meanwhile may be what ended the work. */
    *ready = state == ncclSuccess && progress == CUDA_SUCCESS && !atomic_load(&group->aborted);
done:
    return unlock(group, rank, status);
}

static weft_status await(nccl_group *group, int rank, const weft_cuda_queue *queue,
                         const char *activity) {
    enum { SPIN_NS = 20000000 };
    weft_patience patience = {group->context->options.timeout, SPIN_NS};
    for (;;) {
        bool ready = false;
        WEFT_RETURN_IF(poll_once(group, rank, queue, activity, &ready));
        if (ready)
            return WEFT_OK;
        if (group->world) {
            WEFT_RETURN_IF(weft_world_poll(group->world));
            WEFT_RETURN_IF(weft_world_check(group->world));
        }
        WEFT_EXPECT(!*group->context->cancelled, WEFT_E_CANCELLED, "cancelled during %s", activity);
        WEFT_EXPECT(weft_patience_pause(&patience), WEFT_E_TIMEOUT,
                    "%s did not end within %g s: a rank is late or lost", activity,
                    patience.seconds);
    }
}

/* `issued` is what a collective returned, with the rank locked. */
static weft_status enqueue(nccl_group *group, int rank, ncclResult_t issued, const char *activity) {
    WEFT_RETURN_IF(unlock(group, rank, check(issued, activity)));
    /* Until then the collective is not on the stream, and later kernels would overtake it. */
    return issued == ncclInProgress ? await(group, rank, NULL, activity) : WEFT_OK;
}

static CUstream stream_of(const weft_meeting *meeting) {
    return ((const weft_cuda_queue *)meeting->queue)->stream;
}

static weft_status all_gather(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes) {
    nccl_group *group = (nccl_group *)meeting->group;
    int rank = meeting->rank;
    WEFT_RETURN_IF(lock(group, rank));
    ncclResult_t issued =
        nccl.ncclAllGather((const void *)from, (void *)to, (size_t)bytes, ncclUint8,
                           group->members[rank].comm, stream_of(meeting));
    return enqueue(group, rank, issued, meeting->collective);
}

static bool is_sound(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
}

static ncclResult_t issue_messages(ncclComm_t comm, CUstream stream, const weft_transfer *transfer,
                                   const weft_address *slots) {
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < transfer->sends.count && is_sound(result); i++) {
        const weft_message *message = &transfer->sends.items[i];
        result = nccl.ncclSend((const void *)(slots[message->slot] + message->offset),
                               (size_t)message->bytes, ncclUint8, message->peer, comm, stream);
    }
    for (size_t i = 0; i < transfer->receives.count && is_sound(result); i++) {
        const weft_message *message = &transfer->receives.items[i];
        result = nccl.ncclRecv((void *)(slots[message->slot] + message->offset),
                               (size_t)message->bytes, ncclUint8, message->peer, comm, stream);
    }
    return result;
}

static weft_status exchange(const weft_meeting *meeting, const weft_transfer *transfer,
                            const weft_address *slots) {
    nccl_group *group = (nccl_group *)meeting->group;
    int rank = meeting->rank;
    if (!transfer->sends.count && !transfer->receives.count)
        return WEFT_OK;
    WEFT_RETURN_IF(lock(group, rank));
    ncclResult_t issued = nccl.ncclGroupStart();
    if (is_sound(issued)) {
        issued = issue_messages(group->members[rank].comm, stream_of(meeting), transfer, slots);
        ncclResult_t ended = nccl.ncclGroupEnd();
        issued = is_sound(issued) ? ended : issued;
    }
    return enqueue(group, rank, issued, meeting->collective);
}

static weft_status finish(const weft_meeting *meeting) {
    weft_status status = await((nccl_group *)meeting->group, meeting->rank,
                               (weft_cuda_queue *)meeting->queue, meeting->collective);
    if (status) {
        /* The abort ends the collectives, so that the queue drains before its memory is freed. */
        abort_group(meeting->group);
        weft_status_free(weft_cuda_finish(meeting->queue));
    }
    return status;
}

static weft_status shut_down(nccl_group *group) {
    const char *activity = "shutdown";
    for (int rank = group->first; rank < group->end; rank++) {
        WEFT_RETURN_IF(lock(group, rank));
        ncclResult_t issued = nccl.ncclCommFinalize(group->members[rank].comm);
        WEFT_RETURN_IF(unlock(group, rank, check(issued, activity)));
    }
    for (int rank = group->first; rank < group->end; rank++)
        WEFT_RETURN_IF(await(group, rank, NULL, activity));
    for (int rank = group->first; rank < group->end; rank++) {
        WEFT_RETURN_IF(lock(group, rank));
        ncclResult_t result = nccl.ncclCommDestroy(group->members[rank].comm);
        group->members[rank].comm = NULL;
        WEFT_RETURN_IF(unlock(group, rank, check(result, activity)));
    }
    return WEFT_OK;
}

static void close_group(weft_group *opaque) {
    nccl_group *group = (nccl_group *)opaque;
    if (!group)
        return;
    group->world = NULL;
    weft_status_free(shut_down(group));
    abort_group(opaque); /* Whatever a failure has left. */
    for (int rank = group->first; rank < group->end; rank++)
        pthread_mutex_destroy(&group->members[rank].lock);
    free(group->members);
    free(group);
}

static weft_status join(nccl_group *group, int rank, const ncclUniqueId *id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    WEFT_RETURN_IF(lock(group, rank));
    ncclResult_t issued = nccl.ncclCommInitRankConfig(&group->members[rank].comm,
                                                      group->context->ranks, *id, rank, &config);
    return unlock(group, rank, check(issued, "set-up"));
}

static weft_status connect_ranks(nccl_group *group) {
    weft_status status = WEFT_OK;
    ncclUniqueId id;
    if (group->first == 0)
        WEFT_RETURN_IF(check(nccl.ncclGetUniqueId(&id), "set-up"));
    if (group->world)
        WEFT_RETURN_IF(weft_status_wrap(weft_world_spread(group->world, 0, &id, sizeof id),
                                        "setting up NCCL"));
    WEFT_RETURN_IF(check(nccl.ncclGroupStart(), "set-up"));
    for (int rank = group->first; !status && rank < group->end; rank++)
        status = join(group, rank, &id);
    status = weft_status_first(status, check(nccl.ncclGroupEnd(), "set-up"));
    for (int rank = group->first; !status && rank < group->end; rank++)
        status = await(group, rank, NULL, "set-up");
    return status;
}

static weft_status open_group(weft_context *context, weft_group **out) {

    weft_status status = WEFT_OK;
    nccl_group *group = NULL;
    WEFT_TRY(load_nccl());
    WEFT_ALLOC(group, 1);
    WEFT_ALLOC(group->members, (size_t)context->ranks);
    group->context = context;
    group->world = context->world;
    group->first = context->first_local;
    for (group->end = group->first; weft_is_local(context, group->end); group->end++) {
        group->members[group->end].device = (weft_cuda_device *)context->rank[group->end].device;
        pthread_mutex_init(&group->members[group->end].lock, NULL);
    }
    WEFT_TRY(connect_ranks(group));
    *out = (weft_group *)group;
    group = NULL;
done:
    if (group)
        abort_group((weft_group *)group);
    close_group((weft_group *)group);
    return status;
}

const weft_collectives weft_collectives_nccl = {
    .open = open_group,
    .close = close_group,
    .all_gather = all_gather,

    .exchange = exchange,
    .finish = finish,
    .abort = abort_group,
};
