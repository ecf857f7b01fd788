/* State that the files of the NCCL stand-in share. All of it is under the driver's lock. */
#ifndef GPUSIM_WORLD_H
#define GPUSIM_WORLD_H

#include "driver/bridge.h"

#include <nccl.h>

enum { SIM_MAX_RANKS = 64 };

typedef enum sim_transfer_kind {
    SIM_ALL_REDUCE,
    SIM_REDUCE,
    SIM_REDUCE_SCATTER,
    SIM_BROADCAST,
    SIM_ALL_GATHER,
    SIM_GATHER,
    SIM_SCATTER,
    SIM_ALL_TO_ALL,
    SIM_SEND,
    SIM_RECEIVE,
} sim_transfer_kind;

/* One call of a collective, a send or a receive. */
typedef struct sim_transfer {
    sim_transfer_kind kind;
    const void *source;
    void *destination;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t operation;
    int peer; /* Or the root. */
    ncclComm_t comm;
    CUstream stream;
    bool captured;
    bool done;
    bool offered;           /* To other processes. */
    uint8_t *shadow_source; /* A copy of the source, if the rank is in another process. */
} sim_transfer;

/* One communicator's part of a group: its transfers progress together. */
typedef struct sim_batch {
    struct sim_batch *next;
    ncclComm_t comm;
    SIM_LIST(sim_transfer) transfers;
    sim_mark start;
} sim_batch;

typedef struct sim_board sim_board;

/* The ranks that share a unique id. Like communicators, worlds are never freed. */
typedef struct sim_world {
    struct sim_world *older;
    uint64_t id;
    int size;
    int joined;
    int shadows;      /* Those that have joined from other processes. */
    sim_board *board; /* Null once all have joined from this one. */
    ncclResult_t error;
    uint64_t reductions;
    ncclComm_t ranks[SIM_MAX_RANKS];
} sim_world;

struct ncclComm {
    uint32_t magic; /* Zero once destroyed or aborted. */
    sim_world *world;
    int rank;
    int device;
    bool blocking;
    bool in_progress; /* The caller has yet to see ncclSuccess. */
    bool finalized;
    bool aborted;
    bool lost;
    bool is_shadow;
    /* The connections that this rank has asked for. Those to peers are masks of ranks. */
    bool uses_collectives;
    uint64_t sends_to;
    uint64_t receives_from;
    int captured_batches; /* Those that live graphs hold. */
    sim_batch *held;      /* Not yet on a stream. */
    sim_batch *oldest;    /* On a stream; they run in the order of their calls. */
};

#define SIM_NCCL_TRY(call)           \
    do {                             \
        ncclResult_t tried = (call); \
        if (tried != ncclSuccess)    \
            return tried;            \
    } while (0)

#define SIM_NCCL_ENTER() \
    SIM_LOCKED;          \
    SIM_NCCL_TRY(sim_nccl_enter(__func__))

#define SIM_NCCL_REQUIRE(condition, code, ...) \
    do {                                       \
        if (!(condition)) {                    \
            sim_nccl_refuse(__VA_ARGS__);      \
            return code;                       \
        }                                      \
    } while (0)

/* comm.c */
ncclResult_t sim_nccl_enter(const char *function);
void sim_nccl_refuse(const char *format, ...) SIM_PRINTF(1);
ncclResult_t sim_use_comm(ncclComm_t comm);
ncclResult_t sim_check_newcomer(const sim_world *world, int size, int rank, int device);

/* calls.c: counts a transfer that is about to be queued. False if its rank is lost. */
bool sim_admit_transfer(ncclComm_t comm);

/* capture.c: `batch` has the group's earlier transfers on the communicator, if there are any. */
ncclResult_t sim_check_capturable(const sim_transfer *transfer, const sim_batch *batch);
void sim_capture_batch(sim_batch *batch);

/* group.c: outside a group, these two also end the call as a group of one. */
ncclResult_t sim_submit_transfer(const sim_transfer *transfer);
ncclResult_t sim_submit_setup(ncclComm_t comm);
void sim_group_begin(void);
ncclResult_t sim_group_end(void);
/* Completes the communicator's pending call if its peers have caught up. */
void sim_try_to_connect(ncclComm_t comm);

/* exchange.c */
void sim_enqueue_batch(sim_batch *batch);
void sim_free_batch(sim_batch *batch);
void sim_describe_world(const sim_world *world, sim_text *text);
/* Carries out a transfer whose parties are all there: by rank, or the send and then the receive. */
void sim_take_place(sim_transfer *const *parties, int count);

/* remote.c */
bool sim_is_remote(const sim_transfer *transfer);
bool sim_remote_is_ready(const sim_transfer *transfer);
void sim_remote_advance(sim_transfer *transfer);

/* payload.c */
size_t sim_element_bytes(ncclDataType_t type);
size_t sim_source_bytes(const sim_transfer *transfer);
size_t sim_destination_bytes(const sim_transfer *transfer);
/* In host memory. Null if there is none, or after a fault. */
const uint8_t *sim_find_source(const sim_transfer *transfer);
/* These move the data of transfers that are known to match. */
bool sim_run_collective(sim_world *world, sim_transfer *const *by_rank);
bool sim_run_send(const sim_transfer *send, const sim_transfer *receive);

/* reduce.c: combines `terms` in the order given. */
void sim_reduce(uint8_t *result, const uint8_t *const *terms, int term_count, size_t elements,
                ncclDataType_t type, ncclRedOp_t operation);

#endif
