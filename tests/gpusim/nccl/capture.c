/* NCCL calls in a stream capture: each launch of the graph queues a copy of the batch. */
#include "nccl/world.h"

static void replay(void *data, CUstream stream) {
    const sim_batch *recorded = data;
    ncclComm_t comm = recorded->comm;
    if (!comm->magic && !comm->aborted) {
        sim_report(CUDA_ERROR_ILLEGAL_ADDRESS, "a graph uses the destroyed communicator of rank %d",
                   comm->rank);
        return;
    }
    sim_batch *batch = sim_alloc(sizeof *batch);
    batch->comm = comm;
    for (size_t i = 0; i < recorded->transfers.count && sim_admit_transfer(comm); i++) {
        sim_transfer *transfer = SIM_APPEND(batch->transfers);
        *transfer = recorded->transfers.items[i];
        transfer->stream = stream;
    }
    if (comm->lost)
        sim_free_batch(batch);
    else
        sim_enqueue_batch(batch);
}

static void release(void *data) {
    sim_batch *batch = data;
    batch->comm->captured_batches--;
    sim_free_batch(batch);
}

/* As in sim_enqueue_batch, other streams join that of the first transfer before and after. */
void sim_capture_batch(sim_batch *batch) {
    static const sim_captured_work work = {replay, release};
    const sim_transfer *transfers = batch->transfers.items;
    CUstream stream = transfers[0].stream;
    for (size_t i = 1; i < batch->transfers.count; i++)
        sim_capture_order(stream, transfers[i].stream);
    batch->comm->captured_batches++;
    sim_capture_work(stream, &work, batch);
    for (size_t i = 1; i < batch->transfers.count; i++)
        sim_capture_order(transfers[i].stream, stream);
}

static bool has_connection(const sim_transfer *transfer) {
    const struct ncclComm *comm = transfer->comm;
    if (transfer->kind < SIM_SEND)
        return comm->uses_collectives;
    return (transfer->kind == SIM_SEND ? comm->sends_to : comm->receives_from) >> transfer->peer &
           1;
}

ncclResult_t sim_check_capturable(const sim_transfer *transfer, const sim_batch *batch) {
    SIM_NCCL_REQUIRE(!batch || sim_capture_of(batch->transfers.items[0].stream) ==
                                   sim_capture_of(transfer->stream),
                     ncclInvalidUsage,
                     "the streams of a group must all be in one capture, or in none");
    SIM_NCCL_REQUIRE(!transfer->captured || has_connection(transfer), ncclInvalidUsage,
                     "rank %d would connect during a capture: make the call once beforehand",
                     transfer->comm->rank);
    return ncclSuccess;
}
