/* Collectives over NCCL. The communicators never block, so every wait is a poll that notices an
 * abort, a failed peer or a deadline, and any thread can abort them between two calls. */
#include "runtime/context.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/nccl_library.h"
#include "runtime/world/trade.h"

#include <math.h>
#include <stdatomic.h>

typedef struct member {
    weft_cuda_device *device;
    pthread_mutex_t lock; /* Held during each call on `comm`, which an abort frees. */
    ncclComm_t comm;
    weft_pending pending;
    atomic_llong calls;
} member;

typedef struct nccl_group {
    const weft_context *context;
    weft_world *world; /* Null for threads, and outside a call. */
    atomic_bool aborted;
    int first, end;  /* The ranks of this process. */
    member *members; /* By rank. */
} nccl_group;

static weft_status check(ncclResult_t result, const char *activity) {
    WEFT_EXPECT(result == ncclSuccess || result == ncclInProgress, WEFT_E_DEVICE,
                "NCCL failed during %s: %s", activity, weft_nccl.ncclGetErrorString(result));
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
        weft_status refusal = weft_cuda_enter(self->device);
        weft_cuda_revoke_captures(self->device);
        (void)weft_nccl.ncclCommAbort(comm);
        weft_cuda_end_cleanup(refusal);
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

/* A wait until the rank's last call has been issued, at most so many collectives are pending and,
 * if there is a queue, that is idle. */
typedef struct vigil {
    int rank;
    const char *activity;
    int most_pending;
    const weft_cuda_queue *queue;
    bool is_over, is_issuing;
    const weft_pending_collective *stuck;
    size_t passed; /* Collectives of the graph that the queue is replaying. */
} vigil;

static weft_status poll_once(nccl_group *group, vigil *v) {
    weft_status status = WEFT_OK;
    member *self = &group->members[v->rank];
    ncclResult_t state = ncclSuccess;
    WEFT_RETURN_IF(lock(group, v->rank));
    CUresult progress = v->queue ? weft_cu.cuStreamQuery(v->queue->stream) : CUDA_SUCCESS;
    if (progress != CUDA_ERROR_NOT_READY)
        WEFT_TRY(weft_cuda_check(progress, "cuStreamQuery"));
    WEFT_TRY(weft_pending_update(&self->pending, &v->stuck));
    if (progress == CUDA_ERROR_NOT_READY && v->queue->replaying)
        WEFT_TRY(weft_pending_follow(&v->queue->replaying->collectives, &v->passed, &v->stuck));
    WEFT_TRY(check(weft_nccl.ncclCommGetAsyncError(self->comm, &state), v->activity));
    WEFT_TRY(check(state, v->activity));
    v->is_issuing = state != ncclSuccess;
    /* An abort that began meanwhile may be what ended the work. */
    v->is_over = !v->is_issuing && progress == CUDA_SUCCESS &&
                 self->pending.count <= v->most_pending && !atomic_load(&group->aborted);
done:
    return unlock(group, v->rank, status);
}

/* NCCL does not say whom it waits for, but among threads one can see who has not called. */
static weft_status time_out(const nccl_group *group, const vigil *v, double seconds) {
    int64_t number = v->stuck ? v->stuck->number : group->members[v->rank].calls;
    for (int rank = group->first; rank < group->end; rank++)
        WEFT_EXPECT(group->members[rank].calls >= number, WEFT_E_TIMEOUT,
                    "timed out after %g s of waiting for rank %d", seconds, rank);
    return WEFT_FAIL(WEFT_E_TIMEOUT, "timed out after %g s in NCCL, during %s", seconds,
                     v->activity);
}

static weft_status keep_vigil(nccl_group *group, vigil *v) {
    enum { SPIN_NS = 20000000 };
    weft_patience patience = {group->context->options.timeout, SPIN_NS};
    for (int64_t timed = 0;;) {
        WEFT_RETURN_IF(poll_once(group, v));
        if (v->is_over)
            return WEFT_OK;
        if (group->world) {
            WEFT_RETURN_IF(weft_world_poll(group->world));
            WEFT_RETURN_IF(weft_world_check(group->world));
        }
        WEFT_RETURN_IF(weft_check_cancelled(group->context));
        /* The timeout is for each collective, and the device's own work has none. */
        int64_t awaited = v->stuck ? v->stuck->number : v->is_issuing ? -1 : 0;
        patience.since_ns = awaited == timed ? patience.since_ns : 0;
        patience.seconds = awaited ? group->context->options.timeout : INFINITY;
        timed = awaited;
        if (!weft_patience_pause(&patience))
            return time_out(group, v, patience.seconds);
    }
}

static weft_status await(nccl_group *group, vigil v) {
    weft_status status = keep_vigil(group, &v);
    return v.stuck ? weft_status_wrap(status, "waiting in node \"%s\" (%s)", v.stuck->node,
                                      v.stuck->collective)
                   : status;
}

static weft_status await_issue(nccl_group *group, int rank, const char *activity) {
    return await(group, (vigil){rank, activity, .most_pending = WEFT_MOST_PENDING});
}

/* On success the rank is locked, for the call that `end_collective` gets the result of. */
static weft_status begin_collective(const weft_meeting *meeting) {
    nccl_group *group = (nccl_group *)meeting->group;
    member *self = &group->members[meeting->rank];
    if (self->pending.count == WEFT_MOST_PENDING)
        WEFT_RETURN_IF(
            await(group, (vigil){meeting->rank, meeting->collective, WEFT_MOST_PENDING - 1}));
    WEFT_RETURN_IF(lock(group, meeting->rank));
    weft_status status = weft_pending_begin(&self->pending, meeting, ++self->calls);
    return status ? unlock(group, meeting->rank, status) : WEFT_OK;
}

static weft_status end_collective(const weft_meeting *meeting, ncclResult_t issued) {
    nccl_group *group = (nccl_group *)meeting->group;
    int rank = meeting->rank;
    WEFT_RETURN_IF(unlock(group, rank, check(issued, meeting->collective)));
    /* Until then the collective is not on the stream, and later kernels would overtake it. */
    if (issued == ncclInProgress)
        WEFT_RETURN_IF(await_issue(group, rank, meeting->collective));
    WEFT_RETURN_IF(lock(group, rank));
    return unlock(group, rank, weft_pending_end(&group->members[rank].pending, meeting));
}

static CUstream stream_of(const weft_meeting *meeting) {
    return ((const weft_cuda_queue *)meeting->queue)->stream;
}

static weft_status all_gather(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes) {
    nccl_group *group = (nccl_group *)meeting->group;
    int rank = meeting->rank;
    WEFT_RETURN_IF(begin_collective(meeting));
    ncclResult_t issued =
        weft_nccl.ncclAllGather((const void *)from, (void *)to, (size_t)bytes, ncclUint8,
                                group->members[rank].comm, stream_of(meeting));
    return end_collective(meeting, issued);
}

static bool is_sound(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
}

static ncclResult_t issue_messages(ncclComm_t comm, CUstream stream, const weft_transfer *transfer,
                                   const weft_address *slots) {
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < transfer->sends.count && is_sound(result); i++) {
        const weft_message *message = &transfer->sends.items[i];
        result = weft_nccl.ncclSend((const void *)(slots[message->slot] + message->offset),
                                    (size_t)message->bytes, ncclUint8, message->peer, comm, stream);
    }
    for (size_t i = 0; i < transfer->receives.count && is_sound(result); i++) {
        const weft_message *message = &transfer->receives.items[i];
        result = weft_nccl.ncclRecv((void *)(slots[message->slot] + message->offset),
                                    (size_t)message->bytes, ncclUint8, message->peer, comm, stream);
    }
    return result;
}

static weft_status exchange(const weft_meeting *meeting, const weft_transfer *transfer,
                            const weft_address *slots) {
    nccl_group *group = (nccl_group *)meeting->group;
    int rank = meeting->rank;
    if (!transfer->sends.count && !transfer->receives.count) {
        group->members[rank].calls++;
        return WEFT_OK;
    }
    WEFT_RETURN_IF(begin_collective(meeting));
    ncclResult_t issued = weft_nccl.ncclGroupStart();
    if (is_sound(issued)) {
        issued = issue_messages(group->members[rank].comm, stream_of(meeting), transfer, slots);
        ncclResult_t ended = weft_nccl.ncclGroupEnd();
        issued = is_sound(issued) ? ended : issued;
    }
    return end_collective(meeting, issued);
}

static weft_status finish(const weft_meeting *meeting) {
    weft_status status = await((nccl_group *)meeting->group,
                               (vigil){meeting->rank, meeting->collective, WEFT_MOST_PENDING,
                                       (weft_cuda_queue *)meeting->queue});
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
        weft_cuda_revoke_captures(group->members[rank].device);
        ncclResult_t issued = weft_nccl.ncclCommFinalize(group->members[rank].comm);
        WEFT_RETURN_IF(unlock(group, rank, check(issued, activity)));
    }
    for (int rank = group->first; rank < group->end; rank++)
        WEFT_RETURN_IF(await_issue(group, rank, activity));
    for (int rank = group->first; rank < group->end; rank++) {
        WEFT_RETURN_IF(lock(group, rank));
        ncclResult_t result = weft_nccl.ncclCommDestroy(group->members[rank].comm);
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
    for (int rank = group->first; rank < group->end; rank++) {
        member *self = &group->members[rank];
        weft_status refusal = weft_cuda_enter(self->device);
        weft_pending_release(self->pending.ring, WEFT_MOST_PENDING);
        weft_cuda_end_cleanup(refusal);
        pthread_mutex_destroy(&self->lock);
    }
    free(group->members);
    free(group);
}

static weft_status join(nccl_group *group, int rank, const ncclUniqueId *id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    WEFT_RETURN_IF(lock(group, rank));
    ncclResult_t issued = weft_nccl.ncclCommInitRankConfig(
        &group->members[rank].comm, group->context->ranks, *id, rank, &config);
    return unlock(group, rank, check(issued, "set-up"));
}

static weft_status connect_ranks(nccl_group *group) {
    weft_status status = WEFT_OK;
    ncclUniqueId id;
    if (group->first == 0)
        WEFT_RETURN_IF(check(weft_nccl.ncclGetUniqueId(&id), "set-up"));
    if (group->world)
        WEFT_RETURN_IF(weft_status_wrap(weft_world_spread(group->world, 0, &id, sizeof id),
                                        "setting up NCCL"));
    WEFT_RETURN_IF(check(weft_nccl.ncclGroupStart(), "set-up"));
    for (int rank = group->first; !status && rank < group->end; rank++)
        status = join(group, rank, &id);
    status = weft_status_first(status, check(weft_nccl.ncclGroupEnd(), "set-up"));
    for (int rank = group->first; !status && rank < group->end; rank++)
        status = await_issue(group, rank, "set-up");
    return status;
}

static weft_status open_group(weft_context *context, weft_group **out) {

    weft_status status = WEFT_OK;
    nccl_group *group = NULL;
    WEFT_TRY(weft_nccl_load());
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
