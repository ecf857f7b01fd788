/* Communicators, from their creation to their end. */
#include "nccl/board.h"

#include <unistd.h>

enum { COMM_MAGIC = 0x434F4D4D, ID_MAGIC = 0x4E434944 };

/* What a ncclUniqueId holds here. */
typedef struct unique_id {
    uint32_t magic;
    int process, board;
    uint64_t number; /* Unique among processes too. */
} unique_id;

static sim_world *newest_world;
static uint64_t ids_made;
static _Thread_local const char *current_call;
static sim_text last_error;

ncclResult_t sim_nccl_enter(const char *function) {
    current_call = function;
    return (ncclResult_t)sim_planned_failure(function);
}

void sim_nccl_refuse(const char *format, ...) {
    last_error.length = 0;
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(&last_error, format, arguments);
    va_end(arguments);
    sim_report(CUDA_SUCCESS, "%s: %s", current_call, last_error.chars);
}

static ncclResult_t check_handle(ncclComm_t comm) {
    SIM_NCCL_REQUIRE(comm && comm->magic == COMM_MAGIC, ncclInvalidArgument,
                     "the communicator is null, destroyed or aborted");
    return ncclSuccess;
}

ncclResult_t sim_use_comm(ncclComm_t comm) {
    SIM_NCCL_TRY(check_handle(comm));
    SIM_NCCL_REQUIRE(!comm->in_progress, ncclInvalidArgument,
                     "rank %d has a call in progress: poll ncclCommGetAsyncError first",
                     comm->rank);
    SIM_NCCL_REQUIRE(!comm->finalized, ncclInvalidArgument, "the communicator is finalized");
    return ncclSuccess;
}

SIM_EXPORT ncclResult_t ncclGetVersion(int *version) {
    SIM_NCCL_ENTER();
    SIM_NCCL_REQUIRE(version, ncclInvalidArgument, "the result is null");
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

SIM_EXPORT const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "a CUDA call failed",
        [ncclSystemError] = "a system call failed",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "a remote rank has gone",
        [ncclInProgress] = "the operation is in progress",
    };
    return (size_t)result < SIM_COUNT(texts) ? texts[result] : "unknown result";
}

SIM_EXPORT const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_error.chars;
}

SIM_EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    SIM_NCCL_ENTER();
    SIM_NCCL_REQUIRE(uniqueId, ncclInvalidArgument, "the result is null");
    unique_id id = {ID_MAGIC, getpid(), sim_board_create(), (uint64_t)getpid() << 32 | ++ids_made};
    SIM_NCCL_REQUIRE(id.board >= 0, ncclSystemError, "cannot create a file in memory");
    memset(uniqueId, 0, sizeof *uniqueId);
    memcpy(uniqueId->internal, &id, sizeof id);
    return ncclSuccess;
}

static sim_world *find_world(uint64_t id) {
    sim_world *world = newest_world;
    while (world && world->id != id)
        world = world->older;
    return world;
}

static sim_world *world_of(uint64_t id, int size) {
    sim_world *world = find_world(id);
    if (!world) {
        world = sim_alloc(sizeof *world);
        *world = (sim_world){.older = newest_world, .id = id, .size = size};
        newest_world = world;
    }
    return world;
}

ncclResult_t sim_check_newcomer(const sim_world *world, int size, int rank, int device) {
    SIM_NCCL_REQUIRE(size == world->size, ncclInvalidUsage,
                     "rank %d expects %d ranks, but another expects %d", rank, size, world->size);
    SIM_NCCL_REQUIRE(!world->ranks[rank], ncclInvalidUsage, "rank %d joins twice", rank);
    for (int other = 0; other < size; other++)
        SIM_NCCL_REQUIRE(!world->ranks[other] || world->ranks[other]->device != device,
                         ncclInvalidUsage, "ranks %d and %d are both on device %d", other, rank,
                         device);
    return ncclSuccess;
}

static ncclResult_t join(ncclComm_t *out, uint64_t id, int size, int rank, int device,
                         bool blocking) {
    SIM_NCCL_REQUIRE(out && size <= SIM_MAX_RANKS && rank >= 0 && rank < size, ncclInvalidArgument,
                     "there cannot be a rank %d of %d", rank, size);
    SIM_NCCL_REQUIRE(device >= 0 && device < sim_device_count(), ncclUnhandledCudaError,
                     "rank %d has no current context or no device", rank);
    sim_world *world = world_of(id, size);
    ncclResult_t result = sim_check_newcomer(world, size, rank, device);
    sim_note_activity();
    if (result != ncclSuccess) {
        world->error = world->joined < world->size ? result : world->error;
        return result;
    }
    *out = world->ranks[rank] = sim_alloc(sizeof **out);
    **out = (struct ncclComm){
        .magic = COMM_MAGIC, .world = world, .rank = rank, .device = device, .blocking = blocking};
    world->joined++;
    sim_count_communicators(1);
    return sim_submit_setup(*out);
}

static ncclResult_t join_by_id(ncclComm_t *out, const ncclUniqueId *bytes, int size, int rank,
                               bool blocking) {
    unique_id id;
    memcpy(&id, bytes->internal, sizeof id);
    SIM_NCCL_REQUIRE(id.magic == ID_MAGIC, ncclInvalidArgument,
                     "the id is not from ncclGetUniqueId");
    if (!find_world(id.number) && size > 0 && size <= SIM_MAX_RANKS) {
        sim_board *board = sim_board_open(id.process, id.board);
        SIM_NCCL_REQUIRE(board, ncclSystemError, "the process that made the id is out of reach");
        world_of(id.number, size)->board = board;
    }
    return join(out, id.number, size, rank, sim_current_device(), blocking);
}

SIM_EXPORT ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId,
                                         int rank) {
    SIM_NCCL_ENTER();
    return join_by_id(comm, &commId, nranks, rank, true);
}

SIM_EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId,
                                               int rank, ncclConfig_t *config) {
    SIM_NCCL_ENTER();
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    SIM_NCCL_REQUIRE(!config || config->magic == initial.magic, ncclInvalidArgument,
                     "the configuration does not start from NCCL_CONFIG_INITIALIZER");
    return join_by_id(comm, &commId, nranks, rank, !config || config->blocking != 0);
}

SIM_EXPORT ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist) {
    SIM_NCCL_ENTER();
    SIM_NCCL_REQUIRE(comm && ndev > 0, ncclInvalidArgument, "there are no devices");
    uint64_t id = ++ids_made;
    ncclResult_t result = ncclSuccess;
    sim_group_begin();
    for (int rank = 0; rank < ndev && result == ncclSuccess; rank++)
        result = join(&comm[rank], id, ndev, rank, devlist ? devlist[rank] : rank, true);
    if (result != ncclSuccess)
        world_of(id, ndev)->error = result;
    ncclResult_t ended = sim_group_end();
    return result == ncclSuccess ? ended : result;
}

SIM_EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    SIM_NCCL_ENTER();
    SIM_NCCL_TRY(check_handle(comm));
    SIM_NCCL_REQUIRE(asyncError, ncclInvalidArgument, "the result is null");
    if (comm->in_progress && !comm->blocking)
        sim_try_to_connect(comm);
    *asyncError = comm->lost ? ncclSystemError : comm->world->error;
    if (*asyncError == ncclSuccess && comm->in_progress && !comm->blocking)
        *asyncError = ncclInProgress;
    return ncclSuccess;
}

static ncclResult_t flush(ncclComm_t comm) {
    while (comm->oldest) {
        sim_mark end = comm->oldest->start;
        end.items++;
        if (sim_run_until(end) != CUDA_SUCCESS)
            return ncclUnhandledCudaError;
    }
    return ncclSuccess;
}

/* The real calls that end a communicator wait until no graph holds it. These report it. */
static ncclResult_t check_no_graphs(ncclComm_t comm) {
    SIM_NCCL_REQUIRE(comm->captured_batches == 0, ncclInvalidUsage,
                     "rank %d would hang here: destroy the graphs that use the communicator first",
                     comm->rank);
    return ncclSuccess;
}

SIM_EXPORT ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    SIM_NCCL_ENTER();
    SIM_NCCL_TRY(sim_use_comm(comm));
    SIM_NCCL_TRY(check_no_graphs(comm));
    comm->finalized = true;
    return comm->blocking ? flush(comm) : sim_submit_setup(comm);
}

static void close_comm(ncclComm_t comm) {
    if (comm->held)
        sim_free_batch(comm->held);
    comm->held = NULL;
    comm->magic = 0;
    sim_count_communicators(-1);
    sim_note_activity();
}

SIM_EXPORT ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    SIM_NCCL_ENTER();
    if (!comm)
        return ncclSuccess;
    SIM_NCCL_TRY(check_handle(comm));
    SIM_NCCL_REQUIRE(!comm->in_progress, ncclInvalidArgument,
                     "rank %d has a call in progress: poll or abort instead", comm->rank);
    ncclResult_t result = flush(comm);
    close_comm(comm);
    return result == ncclSuccess ? check_no_graphs(comm) : result;
}

/* The rank's queued work ends without moving data. Its peers' work goes on waiting. */
SIM_EXPORT ncclResult_t ncclCommAbort(ncclComm_t comm) {
    SIM_NCCL_ENTER();
    if (!comm)
        return ncclSuccess;
    SIM_NCCL_TRY(check_handle(comm));
    comm->aborted = true;
    close_comm(comm);
    return check_no_graphs(comm);
}

static ncclResult_t answer(ncclComm_t comm, int *out, size_t field) {
    SIM_NCCL_TRY(sim_use_comm(comm));
    SIM_NCCL_REQUIRE(out, ncclInvalidArgument, "the result is null");
    const int fields[] = {comm->world->size, comm->device, comm->rank};
    *out = fields[field];
    return ncclSuccess;
}

enum { COUNT, DEVICE, RANK };

SIM_EXPORT ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    SIM_NCCL_ENTER();
    return answer(comm, count, COUNT);
}

SIM_EXPORT ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
    SIM_NCCL_ENTER();
    return answer(comm, device, DEVICE);
}

SIM_EXPORT ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    SIM_NCCL_ENTER();
    return answer(comm, rank, RANK);
}
