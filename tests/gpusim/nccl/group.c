/* Groups and connections. A connection is made when both of its ends have first asked for it, and
 * until then a call blocks the host, or is in progress. */
#include "nccl/board.h"

enum { MAX_GROUP_COMMS = 256 };

static _Thread_local struct {
    int depth;
    int count;
    ncclComm_t comms[MAX_GROUP_COMMS];
    sim_batch *batches[MAX_GROUP_COMMS];
} group;

static void ask_for_connection(ncclComm_t comm, const sim_transfer *transfer, bool *is_new) {
    uint64_t *peers = transfer->kind == SIM_SEND ? &comm->sends_to : &comm->receives_from;
    if (transfer->kind >= SIM_SEND) {
        *is_new |= !(*peers >> transfer->peer & 1);
        *peers |= UINT64_C(1) << transfer->peer;
    } else {
        *is_new |= !comm->uses_collectives;
        comm->uses_collectives = true;
    }
}

static bool is_connected(ncclComm_t comm) {
    const sim_world *world = comm->world;
    if (world->joined < world->size)
        return false;
    for (int rank = 0; rank < world->size; rank++) {
        ncclComm_t peer = world->ranks[rank];
        if ((comm->uses_collectives && !peer->uses_collectives) ||
            (comm->sends_to >> rank & ~(peer->receives_from >> comm->rank) & 1) ||
            (comm->receives_from >> rank & ~(peer->sends_to >> comm->rank) & 1))
            return false;
    }
    return true;
}

void sim_try_to_connect(ncclComm_t comm) {
    sim_board_update(comm->world);
    if (!is_connected(comm) || (comm->world->shadows && comm->world->error))
        return;
    if (comm->held && sim_capture_of(comm->held->transfers.items[0].stream))
        sim_capture_batch(comm->held);
    else if (comm->held)
        sim_enqueue_batch(comm->held);
    comm->held = NULL;
    comm->in_progress = false;
}

static ncclResult_t wait_for_connection(ncclComm_t comm) {
    uint64_t since = 0;
    for (;;) {
        if (comm->aborted)
            return ncclInternalError;
        sim_try_to_connect(comm);
        if (!comm->in_progress)
            return ncclSuccess;
        SIM_NCCL_TRY(comm->world->error);
        if (!sim_await_activity(&since)) {
            sim_text ranks = {.length = 0};
            sim_describe_world(comm->world, &ranks);
            sim_nccl_refuse("deadlock: rank %d waits for its peers to connect%s", comm->rank,
                            ranks.chars);
            comm->world->error = ncclSystemError;
        }
    }
}

static void start_call(ncclComm_t comm, sim_batch *batch) {
    bool is_new = !batch;
    for (size_t i = 0; batch && i < batch->transfers.count; i++)
        ask_for_connection(comm, &batch->transfers.items[i], &is_new);
    comm->held = batch;
    comm->in_progress = true;
    sim_board_update(comm->world);
    if (!is_new)
        sim_try_to_connect(comm);
}

void sim_group_begin(void) {
    group.depth++;
}

ncclResult_t sim_group_end(void) {
    if (--group.depth > 0)
        return ncclSuccess;
    int count = group.count;
    group.count = 0;
    for (int i = 0; i < count; i++)
        start_call(group.comms[i], group.batches[i]);
    sim_note_activity();
    ncclResult_t result = ncclSuccess;
    for (int i = 0; i < count; i++) {
        ncclComm_t comm = group.comms[i];
        ncclResult_t own = comm->in_progress ? ncclInProgress : ncclSuccess;
        if (comm->blocking && comm->in_progress)
            own = wait_for_connection(comm);
        if (own != ncclSuccess && (result == ncclSuccess || result == ncclInProgress))
            result = own;
    }
    return result;
}

static ncclResult_t submit(ncclComm_t comm, const sim_transfer *transfer) {
    int index = 0;
    while (index < group.count && group.comms[index] != comm)
        index++;
    SIM_NCCL_REQUIRE(index < MAX_GROUP_COMMS, ncclInvalidUsage, "the group is too large");
    if (transfer)
        SIM_NCCL_TRY(
            sim_check_capturable(transfer, index < group.count ? group.batches[index] : NULL));
    if (index == group.count) {
        group.comms[group.count] = comm;
        group.batches[group.count++] = NULL;
    }
    if (transfer) {
        if (!group.batches[index])
            group.batches[index] = sim_alloc(sizeof(sim_batch));
        group.batches[index]->comm = comm;
        *SIM_APPEND(group.batches[index]->transfers) = *transfer;
    }
    sim_group_begin();
    return sim_group_end();
}

ncclResult_t sim_submit_transfer(const sim_transfer *transfer) {
    return submit(transfer->comm, transfer);
}

ncclResult_t sim_submit_setup(ncclComm_t comm) {
    return submit(comm, NULL);
}

SIM_EXPORT ncclResult_t ncclGroupStart(void) {
    SIM_NCCL_ENTER();
    sim_group_begin();
    return ncclSuccess;
}

/* A planned failure still closes the group, and drops its calls. */
SIM_EXPORT ncclResult_t ncclGroupEnd(void) {
    SIM_LOCKED;
    ncclResult_t planned = sim_nccl_enter(__func__);
    SIM_NCCL_REQUIRE(group.depth > 0, ncclInvalidUsage, "no group is open");
    while (planned != ncclSuccess && group.count > 0) {
        if (group.batches[--group.count])
            sim_free_batch(group.batches[group.count]);
    }
    ncclResult_t result = sim_group_end();
    return planned != ncclSuccess ? planned : result;
}
