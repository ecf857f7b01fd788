/* Pairs up the transfers of different ranks. One takes place only while the batches of all its
 * parties are at the front of their streams, so nothing is ever buffered. */
#include "nccl/world.h"

static void describe_transfer(const sim_transfer *transfer, sim_text *text) {
    static const char *const names[] = {"AllReduce", "Reduce", "ReduceScatter", "Broadcast",
                                        "AllGather", "Gather", "Scatter",       "AlltoAll",
                                        "Send",      "Recv"};
    sim_text_add(text, " nccl%s(count %zu, type %d, op %d, %s %d)", names[transfer->kind],
                 transfer->count, transfer->type, transfer->operation,
                 transfer->kind >= SIM_SEND ? "peer" : "root", transfer->peer);
    sim_text_add(text, "%s", transfer->captured ? " from a graph" : "");
}

void sim_describe_world(const sim_world *world, sim_text *text) {
    for (int rank = 0; rank < world->size; rank++) {
        ncclComm_t comm = world->ranks[rank];
        const sim_batch *batch = !comm ? NULL : comm->oldest ? comm->oldest : comm->held;
        sim_text_add(text, "\n    rank %d:", rank);
        if (!comm || comm->lost || comm->aborted)
            sim_text_add(text, " %s", !comm ? "has not joined" : comm->lost ? "lost" : "aborted");
        else if (comm->is_shadow)
            sim_text_add(text, " in another process");
        else if (!batch)
            sim_text_add(text, " no pending call");
        for (size_t i = 0; batch && i < batch->transfers.count; i++) {
            if (!batch->transfers.items[i].done)
                describe_transfer(&batch->transfers.items[i], text);
        }
    }
}

static bool is_collective(const sim_transfer *transfer) {
    return transfer->kind < SIM_SEND;
}

/* The first unfinished transfer that `comm` offers now: a collective, or else of `kind` with
 * `peer`. */
static sim_transfer *offer(ncclComm_t comm, sim_transfer_kind kind, int peer) {
    sim_batch *batch = comm->oldest;
    if (!batch || comm->aborted || !sim_is_reached(batch->start))
        return NULL;
    for (size_t i = 0; i < batch->transfers.count; i++) {
        sim_transfer *transfer = &batch->transfers.items[i];
        bool fits = kind < SIM_SEND ? is_collective(transfer)
                                    : transfer->kind == kind && transfer->peer == peer;
        if (fits && !transfer->done)
            return transfer;
    }
    return NULL;
}

/* Lists the parties to a transfer: by rank, or else the send and then the receive. Returns how
 * many there are, or zero if one is missing; `search`, if given, then learns where to look. */
static int find_parties(const sim_transfer *transfer, sim_transfer **parties, sim_search *search) {
    const sim_world *world = transfer->comm->world;
    int count = is_collective(transfer) ? world->size : 2;
    bool complete = true;
    for (int i = 0; i < count; i++) {
        ncclComm_t comm;
        if (is_collective(transfer)) {
            comm = world->ranks[i];
            parties[i] = offer(comm, transfer->kind, 0);
        } else {
            sim_transfer_kind kind = i == 0 ? SIM_SEND : SIM_RECEIVE;
            bool own = kind == transfer->kind;
            comm = own ? transfer->comm : world->ranks[transfer->peer];
            parties[i] = offer(comm, kind, own ? transfer->peer : transfer->comm->rank);
        }
        complete &= parties[i] != NULL;
        if (!parties[i] && search && comm->oldest)
            sim_search_stream(search, comm->oldest->start.stream);
    }
    return complete ? count : 0;
}

static bool agree(const sim_transfer *a, const sim_transfer *b) {
    bool same_call = a->kind == b->kind && a->operation == b->operation && a->peer == b->peer;
    return a->count == b->count && a->type == b->type && a->captured == b->captured &&
           (same_call || !is_collective(a));
}

void sim_take_place(sim_transfer *const *parties, int count) {
    sim_world *world = parties[0]->comm->world;
    for (int i = 1; i < count; i++) {
        if (agree(parties[0], parties[i]))
            continue;
        sim_text ranks = {.length = 0};
        sim_describe_world(world, &ranks);
        sim_report(CUDA_ERROR_LAUNCH_FAILED, "the NCCL calls of ranks %d and %d do not match%s",
                   parties[0]->comm->rank, parties[i]->comm->rank, ranks.chars);
        world->error = ncclInvalidUsage;
        break;
    }
    if (world->error != ncclInvalidUsage &&
        !(is_collective(parties[0]) ? sim_run_collective(world, parties)
                                    : sim_run_send(parties[0], parties[1])))
        world->error = ncclUnhandledCudaError;
    for (int i = 0; i < count; i++)
        parties[i]->done = true;
    sim_note_activity();
}

static bool is_finished(const sim_batch *batch) {
    bool finished = true;
    for (size_t i = 0; i < batch->transfers.count; i++)
        finished &= batch->transfers.items[i].done;
    return finished || batch->comm->aborted;
}

static bool remote_can_advance(const sim_transfer *transfer) {
    return offer(transfer->comm, transfer->kind, transfer->peer) == transfer &&
           sim_remote_is_ready(transfer);
}

static bool is_ready(void *data, sim_search *search) {
    const sim_batch *batch = data;
    sim_transfer *parties[SIM_MAX_RANKS];
    for (size_t i = 0; !is_finished(batch) && i < batch->transfers.count; i++) {
        const sim_transfer *transfer = &batch->transfers.items[i];
        if (!transfer->done &&
            (sim_is_remote(transfer) ? remote_can_advance(transfer)
                                     : find_parties(transfer, parties, search) > 0))
            return true;
    }
    return is_finished(batch);
}

static bool advance(void *data) {
    const sim_batch *batch = data;
    sim_transfer *parties[SIM_MAX_RANKS];
    for (size_t i = 0; i < batch->transfers.count; i++) {
        sim_transfer *transfer = &batch->transfers.items[i];
        if (sim_is_remote(transfer)) {
            if (remote_can_advance(transfer))
                sim_remote_advance(transfer);
            continue;
        }
        int count = transfer->done ? 0 : find_parties(transfer, parties, NULL);
        if (count > 0)
            sim_take_place(parties, count);
    }
    return is_finished(batch);
}

static void describe(void *data, sim_text *text) {
    const sim_batch *batch = data;
    sim_text_add(text, "rank %d waits in NCCL", batch->comm->rank);
    sim_describe_world(batch->comm->world, text);
}

void sim_free_batch(sim_batch *batch) {
    free(batch->transfers.items);
    free(batch);
}

static void release(void *data) {
    sim_batch *batch = data;
    sim_batch **link = &batch->comm->oldest;
    while (*link != batch)
        link = &(*link)->next;
    *link = batch->next;
    sim_free_batch(batch);
}

/* A batch runs on the stream of its first transfer. Any other streams that it names join that one
 * before and after, and it follows the communicator's previous batch. */
void sim_enqueue_batch(sim_batch *batch) {
    static const sim_joint_work work = {is_ready, advance, describe, release};
    const sim_transfer *transfers = batch->transfers.items;
    CUstream stream = transfers[0].stream;
    sim_batch **link = &batch->comm->oldest;
    for (; *link; link = &(*link)->next) {
        if (!(*link)->next)
            sim_enqueue_wait(stream, (sim_mark){(*link)->start.stream, (*link)->start.items + 1});
    }
    *link = batch;
    for (size_t i = 1; i < batch->transfers.count; i++)
        sim_enqueue_wait(stream, sim_stream_end(transfers[i].stream));
    batch->start = sim_enqueue_joint(stream, &work, batch);
    for (size_t i = 1; i < batch->transfers.count; i++)
        sim_enqueue_wait(transfers[i].stream, sim_stream_end(stream));
}
