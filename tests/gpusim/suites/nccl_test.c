/* The NCCL stand-in: what each collective delivers, and ranks that misbehave. */
#include "suites/harness.h"

#include <math.h>
#include <nccl.h>
#include <pthread.h>

#define assert_nccl(call) assert_int_equal((call), ncclSuccess)

enum { RANKS = 3, ROOT = 1 };

/* Rank r's input starts as 10r + 1, 10r + 2, 10r + 3, and its output as poison. */
typedef struct member {
    int rank;
    ncclComm_t comm;
    CUstream stream;
    float *in;
    float *out;
} member;

static member team[RANKS];

static void prepare_members(void) {
    for (int rank = 0; rank < RANKS; rank++) {
        float base = 10.0f * (float)rank;
        const float values[RANKS] = {base + 1, base + 2, base + 3};
        use_device(rank);
        team[rank] = (member){.rank = rank,
                              .in = (float *)(uintptr_t)upload(values, sizeof values),
                              .out = (float *)(uintptr_t)allocate(sizeof values)};
        assert_cuda(cuStreamCreate(&team[rank].stream, CU_STREAM_NON_BLOCKING));
    }
}

typedef ncclResult_t member_call(const member *);

static ncclResult_t all_call(member_call *call) {
    assert_nccl(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++)
        assert_nccl(call(&team[rank]));
    return ncclGroupEnd();
}

static void form_team(void) {
    ncclComm_t comms[RANKS];
    prepare_members();
    assert_nccl(ncclCommInitAll(comms, RANKS, NULL));
    for (int rank = 0; rank < RANKS; rank++)
        team[rank].comm = comms[rank];
}

static void read_output(int rank, float values[RANKS]) {
    use_device(rank);
    assert_cuda(cuMemcpyDtoHAsync(values, (uintptr_t)team[rank].out, RANKS * sizeof(float),
                                  team[rank].stream));
}

static ncclResult_t all_reduce(const member *m) {
    return ncclAllReduce(m->in, m->out, RANKS, ncclFloat, ncclSum, m->comm, m->stream);
}

static ncclResult_t reduce(const member *m) {
    return ncclReduce(m->in, m->out, 2, ncclFloat, ncclMax, ROOT, m->comm, m->stream);
}

static ncclResult_t reduce_scatter(const member *m) {
    return ncclReduceScatter(m->in, m->out, 1, ncclFloat, ncclAvg, m->comm, m->stream);
}

static ncclResult_t broadcast(const member *m) {
    return ncclBroadcast(m->in, m->out, 2, ncclFloat, ROOT, m->comm, m->stream);
}

static ncclResult_t all_gather(const member *m) {
    return ncclAllGather(m->in, m->out, sizeof(float), ncclUint8, m->comm, m->stream);
}

static ncclResult_t gather(const member *m) {
    return ncclGather(m->in, m->out, 1, ncclFloat, ROOT, m->comm, m->stream);
}

static ncclResult_t scatter(const member *m) {
    return ncclScatter(m->in, m->out, 1, ncclFloat, ROOT, m->comm, m->stream);
}

static ncclResult_t all_to_all(const member *m) {
    return ncclAlltoAll(m->in, m->out, 1, ncclFloat, m->comm, m->stream);
}

static ncclResult_t send_right(const member *m) {
    return ncclSend(m->in, 1, ncclFloat, (m->rank + 1) % RANKS, m->comm, m->stream);
}

static ncclResult_t receive_left(const member *m) {
    return ncclRecv(m->out, 1, ncclFloat, (m->rank + RANKS - 1) % RANKS, m->comm, m->stream);
}

static ncclResult_t ring(const member *m) {
    ncclResult_t sent = send_right(m);
    return sent == ncclSuccess ? receive_left(m) : sent;
}

typedef struct delivery {
    const char *name;
    member_call *call;
    uint64_t bytes_sent;
    float outputs[RANKS][RANKS]; /* Zero where the poison stays. */
} delivery;

static const delivery deliveries[] = {
    {"all_reduce", all_reduce, 48, {{33, 36, 39}, {33, 36, 39}, {33, 36, 39}}},
    {"reduce", reduce, 16, {{0}, {21, 22}, {0}}},
    {"reduce_scatter", reduce_scatter, 24, {{11}, {12}, {13}}},
    {"broadcast", broadcast, 16, {{11, 12}, {11, 12}, {11, 12}}},
    {"all_gather", all_gather, 24, {{1, 11, 21}, {1, 11, 21}, {1, 11, 21}}},
    {"gather", gather, 8, {{0}, {1, 11, 21}, {0}}},
    {"scatter", scatter, 8, {{11}, {12}, {13}}},
    {"all_to_all", all_to_all, 24, {{1, 11, 21}, {2, 12, 22}, {3, 13, 23}}},
    {"ring", ring, 12, {{21}, {1}, {11}}},
};

static void assert_delivered(const delivery *row) {
    for (int rank = 0; rank < RANKS; rank++) {
        float values[RANKS];
        read_output(rank, values);
        for (int i = 0; i < RANKS; i++)
            assert_true(row->outputs[rank][i] != 0 ? values[i] == row->outputs[rank][i]
                                                   : isnan(values[i]));
    }
}

static void delivers(void **state) {
    const delivery *row = *state;
    form_team();
    assert_nccl(all_call(row->call));
    assert_delivered(row);
    assert_int_equal(sim->counters(GPUSIM_ALL_DEVICES).bytes_sent, row->bytes_sent);
}

static ncclResult_t other_count(const member *m) {
    return ncclAllReduce(m->in, m->out, 2, ncclFloat, ncclSum, m->comm, m->stream);
}

static ncclResult_t other_type(const member *m) {
    return ncclAllReduce(m->in, m->out, RANKS, ncclInt32, ncclSum, m->comm, m->stream);
}

static ncclResult_t other_operation(const member *m) {
    return ncclAllReduce(m->in, m->out, RANKS, ncclFloat, ncclMin, m->comm, m->stream);
}

static ncclResult_t other_root(const member *m) {
    return ncclBroadcast(m->in, m->out, 2, ncclFloat, 0, m->comm, m->stream);
}

static ncclResult_t longer_receive(const member *m) {
    assert_nccl(send_right(m));
    return ncclRecv(m->out, 2, ncclFloat, m->rank - 1, m->comm, m->stream);
}

typedef struct mismatch {
    const char *name;
    member_call *most;
    member_call *last;
} mismatch;

static const mismatch mismatches[] = {
    {"other_count", all_reduce, other_count},
    {"other_type", all_reduce, other_type},
    {"other_operation", all_reduce, other_operation},
    {"other_root", broadcast, other_root},
    {"other_collective", gather, scatter},
    {"longer_receive", ring, longer_receive},
};

static void is_reported(void **state) {
    const mismatch *row = *state;
    ncclResult_t error;
    form_team();
    assert_nccl(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++)
        assert_nccl((rank == RANKS - 1 ? row->last : row->most)(&team[rank]));
    assert_nccl(ncclGroupEnd());
    assert_int_equal(cuStreamSynchronize(team[RANKS - 1].stream), CUDA_ERROR_LAUNCH_FAILED);
    assert_reported("do not match");
    assert_nccl(ncclCommGetAsyncError(team[0].comm, &error));
    assert_int_equal(error, ncclInvalidUsage);
}

static void ungrouped_sends_deadlock(void **state) {
    (void)state;
    form_team();
    assert_nccl(all_call(ring));
    for (int rank = 0; rank < RANKS; rank++)
        assert_nccl(ring(&team[rank]));
    sim->set("TIMEOUT_MS", "20");
    assert_int_equal(cuStreamQuery(team[0].stream), CUDA_ERROR_NOT_READY);
    assert_int_equal(cuStreamSynchronize(team[0].stream), CUDA_ERROR_LAUNCH_TIMEOUT);
    assert_reported("rank 2: ncclSend(count 1, type 7, op 0, peer 0)");
}

static void a_first_call_blocks_the_host(void **state) {
    (void)state;
    form_team();
    sim->set("TIMEOUT_MS", "20");
    assert_int_equal(all_reduce(&team[0]), ncclSystemError);
    assert_reported("rank 1: no pending call");
}

static void one_rank_can_be_wrong_by_itself(void **state) {
    (void)state;
    form_team();
    member wrong = team[0];
    wrong.stream = team[1].stream;
    assert_int_equal(all_reduce(&wrong), ncclUnhandledCudaError);
    wrong = team[0];
    wrong.in = team[1].in;
    assert_int_equal(all_reduce(&wrong), ncclInvalidArgument);
    wrong.in = wrong.out + 1;
    assert_int_equal(all_gather(&wrong), ncclInvalidArgument);
    assert_reported("overlap");
    assert_int_equal(
        ncclAllReduce(wrong.out, wrong.out, 1, ncclFloat8e4m3, ncclSum, wrong.comm, wrong.stream),
        ncclInvalidArgument);

    ncclComm_t comms[2];
    assert_int_equal(ncclCommInitAll(comms, 2, (int[]){4, 4}), ncclInvalidUsage);
    assert_reported("both on device 4");
}

static void the_order_of_a_sum_varies(void **state) {
    (void)state;
    const float terms[RANKS] = {1e30f, 1, -1e30f};
    unsigned seen = 0;
    form_team();
    for (int rank = 0; rank < RANKS; rank++) {
        use_device(rank);
        assert_cuda(cuMemcpyHtoDAsync((uintptr_t)team[rank].in, &terms[rank], sizeof(float),
                                      team[rank].stream));
    }
    for (int round = 0; round < 32; round++) {
        float first[RANKS];
        float last[RANKS];
        assert_nccl(all_call(all_reduce));
        read_output(0, first);
        read_output(RANKS - 1, last);
        assert_true(first[0] == last[0]);
        seen |= 1u << (int)first[0];
    }
    assert_int_equal(seen, 3);
}

static void a_lost_rank_stalls_its_peers_until_they_abort(void **state) {
    (void)state;
    for (int silent = 0; silent < 2; silent++) {
        ncclResult_t error;
        form_team();
        sim->lose_rank(2, 1, silent);
        assert_nccl(all_call(all_gather));
        assert_nccl(all_reduce(&team[0]));
        assert_nccl(all_reduce(&team[1]));
        assert_int_equal(all_reduce(&team[2]), ncclSystemError);
        assert_int_equal(cuStreamQuery(team[0].stream), CUDA_ERROR_NOT_READY);
        assert_nccl(ncclCommGetAsyncError(team[0].comm, &error));
        assert_int_equal(error, silent ? ncclSuccess : ncclRemoteError);
        assert_nccl(ncclCommAbort(team[0].comm));
        assert_cuda(cuStreamSynchronize(team[0].stream));
        assert_int_equal(cuStreamQuery(team[1].stream), CUDA_ERROR_NOT_READY);
    }
}

static ncclResult_t poll_once(int rank) {
    ncclResult_t error;
    assert_nccl(ncclCommGetAsyncError(team[rank].comm, &error));
    return error;
}

static void work_in_progress_is_not_yet_on_the_stream(void **state) {
    (void)state;
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    prepare_members();
    assert_nccl(ncclGetUniqueId(&id));
    for (int rank = 0; rank < RANKS; rank++) {
        use_device(rank);
        assert_int_equal(ncclCommInitRankConfig(&team[rank].comm, RANKS, id, rank, &config),
                         ncclInProgress);
        assert_int_equal(all_reduce(&team[rank]), ncclInvalidArgument);
        assert_int_equal(poll_once(0), rank < RANKS - 1 ? ncclInProgress : ncclSuccess);
    }
    for (int rank = 0; rank < RANKS; rank++) {
        assert_nccl(poll_once(rank));
        assert_int_equal(all_reduce(&team[rank]), ncclInProgress);
    }
    float early[RANKS];
    read_output(0, early);
    assert_true(isnan(early[0]));
    for (int rank = 0; rank < RANKS; rank++)
        assert_nccl(poll_once(rank));
    assert_delivered(&deliveries[0]);
}

static ncclUniqueId shared_id;

/* Returns null on failure: cmocka's assertions belong to the main thread. */
static void *run_rank(void *argument) {
    member *m = argument;
    CUcontext context;
    bool failed = cuDevicePrimaryCtxRetain(&context, m->rank) || cuCtxSetCurrent(context) ||
                  ncclCommInitRank(&m->comm, RANKS, shared_id, m->rank);
    for (int round = 0; round < 200 && !failed; round++) {
        failed = ncclGroupStart() || ring(m) || ncclGroupEnd() || all_reduce(m) ||
                 (round % (m->rank + 2) == 0 && cuStreamSynchronize(m->stream));
    }
    return failed || ncclCommFinalize(m->comm) || ncclCommDestroy(m->comm) ? NULL : m;
}

static void ranks_run_on_their_own_threads(void **state) {
    (void)state;
    pthread_t threads[RANKS];
    prepare_members();
    assert_nccl(ncclGetUniqueId(&shared_id));
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(pthread_create(&threads[rank], NULL, run_rank, &team[rank]), 0);
    for (int rank = 0; rank < RANKS; rank++) {
        void *result = NULL;
        pthread_join(threads[rank], &result);
        assert_non_null(result);
    }
    assert_delivered(&deliveries[0]);
    assert_int_equal(all_reduce(&team[0]), ncclInvalidArgument);
}

static void begin_captures(int ranks) {
    for (int rank = 0; rank < ranks; rank++)
        assert_cuda(cuStreamBeginCapture(team[rank].stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static void connect_and_poison_outputs(const delivery *row) {
    form_team();
    assert_nccl(all_call(row->call));
    assert_delivered(row);
    for (int rank = 0; rank < RANKS; rank++) {
        use_device(rank);
        assert_cuda(
            cuMemsetD32Async((uintptr_t)team[rank].out, UINT32_MAX, RANKS, team[rank].stream));
    }
}

static void delivers_from_graphs(void **state) {
    const delivery *row = *state;
    CUgraphExec executables[RANKS];
    connect_and_poison_outputs(row);
    begin_captures(RANKS);
    assert_nccl(all_call(row->call));
    for (int rank = 0; rank < RANKS; rank++)
        executables[rank] = end_capture(team[rank].stream);
    for (int launch = 0; launch < 2 * RANKS; launch++) {
        use_device(launch % RANKS);
        assert_cuda(cuGraphLaunch(executables[launch % RANKS], team[launch % RANKS].stream));
    }
    assert_delivered(row);
    assert_int_equal(sim->counters(GPUSIM_ALL_DEVICES).bytes_sent, 3 * row->bytes_sent);
}

static void every_rank_must_capture_or_none(void **state) {
    (void)state;
    connect_and_poison_outputs(&deliveries[0]);
    begin_captures(1);
    assert_nccl(all_call(all_reduce));
    use_device(0);
    assert_cuda(cuGraphLaunch(end_capture(team[0].stream), team[0].stream));
    assert_int_equal(cuStreamSynchronize(team[0].stream), CUDA_ERROR_LAUNCH_FAILED);
    assert_reported("from a graph");
}

static void graphs_must_go_before_their_communicator(void **state) {
    (void)state;
    CUgraphExec executables[RANKS];
    connect_and_poison_outputs(&deliveries[0]);
    begin_captures(RANKS);
    assert_nccl(all_call(all_reduce));
    for (int rank = 0; rank < RANKS; rank++)
        executables[rank] = end_capture(team[rank].stream);
    assert_cuda(cuGraphExecDestroy(executables[0]));
    assert_nccl(ncclCommDestroy(team[0].comm));
    assert_int_equal(ncclCommAbort(team[1].comm), ncclInvalidUsage);
    assert_int_equal(ncclCommDestroy(team[2].comm), ncclInvalidUsage);
    assert_reported("would hang");
    assert_cuda(cuGraphLaunch(executables[2], team[2].stream));
    assert_int_equal(cuStreamSynchronize(team[2].stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_reported("destroyed communicator");
}

static void a_capture_cannot_connect(void **state) {
    (void)state;
    form_team();
    begin_captures(1);
    assert_int_equal(all_reduce(&team[0]), ncclInvalidUsage);
    assert_reported("once beforehand");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(ungrouped_sends_deadlock),
        DEVICE_TEST(a_first_call_blocks_the_host),
        DEVICE_TEST(one_rank_can_be_wrong_by_itself),
        DEVICE_TEST(the_order_of_a_sum_varies),
        DEVICE_TEST(a_lost_rank_stalls_its_peers_until_they_abort),
        DEVICE_TEST(work_in_progress_is_not_yet_on_the_stream),
        DEVICE_TEST(ranks_run_on_their_own_threads),
        DEVICE_TEST(every_rank_must_capture_or_none),
        DEVICE_TEST(graphs_must_go_before_their_communicator),
        DEVICE_TEST(a_capture_cannot_connect),
    };
    return RUN_ROWS(deliveries, delivers) + RUN_ROWS(deliveries, delivers_from_graphs) +
           RUN_ROWS(mismatches, is_reported) + cmocka_run_group_tests(tests, NULL, NULL);
}
