/* The collectives, sends and receives: what one rank can check by itself. */
#include "nccl/world.h"

static ncclResult_t check_buffers(const sim_transfer *transfer) {
    ncclComm_t comm = transfer->comm;
    CUdeviceptr source = (uintptr_t)transfer->source;
    CUdeviceptr destination = (uintptr_t)transfer->destination;
    size_t read = sim_source_bytes(transfer);
    size_t written = sim_destination_bytes(transfer);
    sim_text why = {.length = 0};
    SIM_NCCL_REQUIRE((!read || sim_device_bytes(source, read, comm->device, &why)) &&
                         (!written || sim_device_bytes(destination, written, comm->device, &why)),
                     ncclInvalidArgument, "rank %d: %s", comm->rank, why.chars);

    /* In place, the smaller buffer is this rank's share of the larger. */
    bool overlap = read && written && source < destination + written && destination < source + read;
    size_t share = read == written ? 0 : (size_t)comm->rank * (read < written ? read : written);
    bool in_place = read < written ? source == destination + share : destination == source + share;
    bool allowed = transfer->kind != SIM_ALL_TO_ALL || comm->world->size == 1;
    SIM_NCCL_REQUIRE(!overlap || (in_place && allowed), ncclInvalidArgument,
                     "rank %d: the buffers overlap, but not as an in-place call", comm->rank);
    return ncclSuccess;
}

bool sim_admit_transfer(ncclComm_t comm) {
    sim_loss loss = sim_planned_loss(comm->rank);
    comm->lost |= loss != SIM_NOT_LOST;
    if (loss == SIM_LOST) {
        comm->world->error = ncclRemoteError;
        sim_note_activity();
    }
    sim_counters(comm->device)->nccl_calls += !comm->lost;
    return !comm->lost;
}

static ncclResult_t submit(sim_transfer transfer) {
    ncclComm_t comm = transfer.comm;
    SIM_NCCL_TRY(sim_use_comm(comm));
    SIM_NCCL_REQUIRE((unsigned)transfer.type < ncclNumTypes && transfer.count < (size_t)1 << 48,
                     ncclInvalidArgument, "the type or the count is invalid");
    SIM_NCCL_REQUIRE((unsigned)transfer.operation < ncclNumOps, ncclInvalidArgument,
                     "there is no operation %d", transfer.operation);
    SIM_NCCL_REQUIRE(transfer.peer >= 0 && transfer.peer < comm->world->size, ncclInvalidArgument,
                     "there is no rank %d", transfer.peer);
    SIM_NCCL_REQUIRE(transfer.kind > SIM_REDUCE_SCATTER || transfer.type < ncclFloat8e4m3 ||
                         sim_architecture() >= 90,
                     ncclInvalidArgument, "fp8 reductions need sm_90");
    transfer.stream = sim_find_stream(transfer.stream, comm->device);
    SIM_NCCL_REQUIRE(transfer.stream, ncclUnhandledCudaError,
                     "rank %d: the stream is not one of device %d", comm->rank, comm->device);
    SIM_NCCL_TRY(check_buffers(&transfer));
    SIM_NCCL_REQUIRE(sim_check_capture(transfer.stream) == CUDA_SUCCESS, ncclUnhandledCudaError,
                     "rank %d: a capture has made the stream unusable", comm->rank);
    transfer.captured = sim_capture_of(transfer.stream) != NULL;
    if (transfer.captured ? comm->lost : !sim_admit_transfer(comm))
        return ncclSystemError;
    return sim_submit_transfer(&transfer);
}

SIM_EXPORT ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                                      ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                      cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit(
        (sim_transfer){SIM_ALL_REDUCE, sendbuff, recvbuff, count, datatype, op, 0, comm, stream});
}

SIM_EXPORT ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, int root,
                                   ncclComm_t comm, cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit(
        (sim_transfer){SIM_REDUCE, sendbuff, recvbuff, count, datatype, op, root, comm, stream});
}

SIM_EXPORT ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                                          ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                          cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit((sim_transfer){SIM_REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, op, 0,
                                 comm, stream});
}

/* A transfer that only copies. */
static ncclResult_t submit_copy(sim_transfer_kind kind, const void *source, void *destination,
                                size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                                cudaStream_t stream) {
    return submit(
        (sim_transfer){kind, source, destination, count, type, ncclSum, peer, comm, stream});
}

SIM_EXPORT ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                                      ncclDataType_t datatype, int root, ncclComm_t comm,
                                      cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_BROADCAST, sendbuff, recvbuff, count, datatype, root, comm, stream);
}

SIM_EXPORT ncclResult_t ncclBcast(void *buff, size_t count, ncclDataType_t datatype, int root,
                                  ncclComm_t comm, cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_BROADCAST, buff, buff, count, datatype, root, comm, stream);
}

SIM_EXPORT ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                                      ncclDataType_t datatype, ncclComm_t comm,
                                      cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, 0, comm, stream);
}

SIM_EXPORT ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count,
                                   ncclDataType_t datatype, int root, ncclComm_t comm,
                                   cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_GATHER, sendbuff, recvbuff, count, datatype, root, comm, stream);
}

SIM_EXPORT ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count,
                                    ncclDataType_t datatype, int root, ncclComm_t comm,
                                    cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_SCATTER, sendbuff, recvbuff, count, datatype, root, comm, stream);
}

SIM_EXPORT ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                                     ncclDataType_t datatype, ncclComm_t comm,
                                     cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_ALL_TO_ALL, sendbuff, recvbuff, count, datatype, 0, comm, stream);
}

SIM_EXPORT ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype,
                                 int peer, ncclComm_t comm, cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_SEND, sendbuff, NULL, count, datatype, peer, comm, stream);
}

SIM_EXPORT ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                                 ncclComm_t comm, cudaStream_t stream) {
    SIM_NCCL_ENTER();
    return submit_copy(SIM_RECEIVE, NULL, recvbuff, count, datatype, peer, comm, stream);
}
