/* Stream capture, graph launches, and the counters of what the host did. */
#include "suites/harness.h"

#include <pthread.h>

/* What a test captures with: `word` starts as 1, and `add_kernel` adds its argument to it. */
static struct {
    CUstream origin;
    CUstream side;
    CUevent event;
    CUmodule module;
    CUdeviceptr word;
    uint32_t *pinned;
} the;

static const char add_kernel[] =
    ".version 9.0\n.target sm_80\n.address_size 64\n"
    ".entry add_kernel(.param .u64 word, .param .u32 more) { .reg .b64 at; .reg .b32 value;\n"
    "ld.param.u64 at, [word]; ld.param.u32 value, [more]; red.global.add.u32 [at], value; }";

static void prepare(void) {
    const uint32_t one = 1;
    the.origin = new_stream();
    the.side = new_stream();
    the.event = new_event();
    the.word = upload(&one, sizeof one);
    assert_cuda(cuModuleLoadData(&the.module, add_kernel));
    assert_cuda(cuMemHostAlloc((void **)&the.pinned, 2 * sizeof(uint32_t), 0));
    sim->reset_counters();
}

static void begin(void) {
    prepare();
    assert_cuda(cuStreamBeginCapture(the.origin, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static CUresult add(uint32_t more, CUstream stream) {
    void *arguments[] = {&the.word, &more};
    return cuLaunchKernel(function_of(the.module, "add_kernel"), 1, 1, 1, 1, 1, 1, 0, stream,
                          arguments, NULL);
}

static void order(CUstream later, CUstream earlier) {
    assert_cuda(cuEventRecord(the.event, earlier));
    assert_cuda(cuStreamWaitEvent(later, the.event, 0));
}

static CUresult replay(CUgraphExec executable) {
    assert_cuda(cuGraphLaunch(executable, the.origin));
    return cuStreamSynchronize(the.origin);
}

static void a_replay_reads_pinned_memory_when_it_runs(void **state) {
    (void)state;
    begin();
    assert_cuda(cuMemcpyHtoDAsync(the.word, &the.pinned[0], sizeof(uint32_t), the.origin));
    assert_cuda(add(5, the.origin));
    assert_cuda(cuMemcpyDtoHAsync(&the.pinned[1], the.word, sizeof(uint32_t), the.origin));
    CUgraphExec executable = end_capture(the.origin);
    assert_cuda(cuGraphUpload(executable, the.origin));
    for (uint32_t input = 10; input <= 30; input += 10) {
        assert_cuda(cuGraphLaunch(executable, the.origin));
        the.pinned[0] = input;
        assert_cuda(cuStreamSynchronize(the.origin));
        assert_int_equal(the.pinned[1], input + 5);
    }
    gpusim_counters counted = sim->counters(0);
    assert_int_equal(counted.graph_launches, 3);
    assert_int_equal(counted.launches, 3);
    assert_int_equal(counted.host_syncs, 3);
    assert_int_equal(counted.pinned_bytes_uploaded, 12);
    assert_int_equal(counted.direct_launches + counted.direct_copies, 0);
    assert_int_equal(sim->launches_of("add_"), 3);
    assert_int_equal(sim->launches_of("other"), 0);
}

static void direct_calls_are_counted_apart(void **state) {
    (void)state;
    uint32_t pageable = 7;
    prepare();
    assert_cuda(cuMemcpyHtoDAsync(the.word, &pageable, sizeof pageable, the.origin));
    assert_cuda(add(1, the.origin));
    assert_cuda(cuStreamQuery(the.origin));
    assert_cuda(cuMemcpyDtoH(&pageable, the.word, sizeof pageable));
    assert_int_equal(pageable, 8);
    gpusim_counters counted = sim->counters(0);
    assert_int_equal(counted.direct_launches, 1);
    assert_int_equal(counted.direct_copies, 2);
    assert_int_equal(counted.host_polls, 1);
    assert_int_equal(counted.host_syncs, 1);
    assert_int_equal(counted.pageable_bytes_uploaded, 4);
    assert_int_equal(counted.pinned_bytes_uploaded + counted.graph_launches, 0);
}

static void launches_keep_their_order_and_outlive_the_graph(void **state) {
    (void)state;
    begin();
    assert_cuda(add(2, the.origin));
    CUgraphExec executable = end_capture(the.origin);
    assert_words_equal(the.word, 1, 1);
    assert_cuda(cuGraphLaunch(executable, the.origin));
    assert_cuda(cuGraphLaunch(executable, the.side));
    assert_cuda(cuGraphExecDestroy(executable));
    assert_cuda(cuStreamSynchronize(the.side));
    assert_words_equal(the.word, 1, 5);
    assert_int_equal(cuGraphLaunch(executable, the.origin), CUDA_ERROR_INVALID_VALUE);
}

/* The side stream sets the word to 40, and the origin adds 2 either after the join or before. */
static uint32_t result_of_fork(bool joins_first) {
    begin();
    order(the.side, the.origin);
    assert_cuda(cuMemsetD32Async(the.word, 40, 1, the.side));
    if (joins_first)
        order(the.origin, the.side);
    assert_cuda(add(2, the.origin));
    order(the.origin, the.side);
    assert_cuda(replay(end_capture(the.origin)));
    uint32_t word = 0;
    assert_cuda(cuMemcpyDtoH(&word, the.word, sizeof word));
    return word;
}

static void only_events_order_the_branches(void **state) {
    (void)state;
    assert_int_equal(result_of_fork(true), 42);
    assert_int_equal(result_of_fork(false), 40);
}

static void assert_ends_with(CUresult code) {
    CUgraph graph = (CUgraph)&the;
    assert_int_equal(cuStreamEndCapture(the.origin, &graph), code);
    assert_null(graph);
    assert_cuda(add(1, the.side));
    assert_cuda(cuCtxSynchronize());
    assert_words_equal(the.word, 1, 2);
}

static void a_fork_must_be_joined(void **state) {
    (void)state;
    begin();
    order(the.side, the.origin);
    assert_cuda(add(1, the.side));
    assert_ends_with(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

static void *allocate_and_end(void *results) {
    CUresult *result = results;
    CUcontext context;
    CUdeviceptr memory;
    CUgraph graph;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    result[0] = cuMemAlloc(&memory, 4);
    result[1] = cuStreamEndCapture(the.origin, &graph);
    return NULL;
}

static void another_thread_may_allocate_but_not_end(void **state) {
    (void)state;
    CUresult results[2];
    pthread_t thread;
    begin();
    assert_int_equal(pthread_create(&thread, NULL, allocate_and_end, results), 0);
    pthread_join(thread, NULL);
    assert_cuda(results[0]);
    assert_int_equal(results[1], CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

static void a_capture_needs_an_idle_created_stream(void **state) {
    (void)state;
    const CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    CUgraph graph;
    begin();
    assert_int_equal(cuStreamBeginCapture(NULL, mode), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_int_equal(cuStreamBeginCapture(the.origin, mode), CUDA_ERROR_ILLEGAL_STATE);
    assert_int_equal(cuStreamEndCapture(the.side, &graph), CUDA_ERROR_ILLEGAL_STATE);
}

static void a_replay_faults_on_what_was_freed(void **state) {
    (void)state;
    static const char *const reports[] = {"freed memory", "freed pinned", "unloaded module"};
    for (size_t victim = 0; victim < SIM_COUNT(reports); victim++) {
        begin();
        assert_cuda(add(1, the.origin));
        assert_cuda(cuMemcpyDtoHAsync(the.pinned, the.word, sizeof(uint32_t), the.origin));
        CUgraphExec executable = end_capture(the.origin);
        assert_cuda(replay(executable));
        assert_cuda(victim == 0   ? cuMemFree(the.word)
                    : victim == 1 ? cuMemFreeHost(the.pinned)
                                  : cuModuleUnload(the.module));
        assert_int_equal(replay(executable), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_reported(reports[victim]);
        sim->recover();
    }
}

static CUresult allocates(void) {
    CUdeviceptr memory;
    return cuMemAlloc(&memory, 4);
}

static CUresult frees(void) {
    return cuMemFree(the.word);
}

static CUresult loads_a_module(void) {
    CUmodule module;
    return cuModuleLoadData(&module, add_kernel);
}

static CUresult waits_for_the_stream(void) {
    return cuStreamSynchronize(the.origin);
}

static CUresult waits_for_another_stream(void) {
    return cuStreamSynchronize(the.side);
}

static CUresult polls_the_stream(void) {
    return cuStreamQuery(the.origin);
}

static CUresult copies_pageable_memory(void) {
    const uint32_t pageable = 0;
    return cuMemcpyHtoDAsync(the.word, &pageable, sizeof pageable, the.origin);
}

static CUresult polls_a_captured_event(void) {
    assert_cuda(cuEventRecord(the.event, the.origin));
    return cuEventQuery(the.event);
}

static CUresult waits_for_outside_work(void) {
    assert_cuda(cuEventRecord(the.event, the.side));
    return cuStreamWaitEvent(the.origin, the.event, 0);
}

static CUresult merges_two_captures(void) {
    CUgraph graph;
    assert_cuda(cuStreamBeginCapture(the.side, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    assert_cuda(cuEventRecord(the.event, the.origin));
    CUresult result = cuStreamWaitEvent(the.side, the.event, 0);
    assert_int_equal(cuStreamEndCapture(the.side, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return result;
}

static CUresult ends_on_a_branch(void) {
    CUgraph graph;
    order(the.side, the.origin);
    return cuStreamEndCapture(the.side, &graph);
}

static CUresult uses_the_default_stream(void) {
    CUstream blocking;
    assert_cuda(cuStreamCreate(&blocking, 0));
    order(blocking, the.origin);
    return add(1, NULL);
}

typedef struct breach {
    const char *name;
    CUresult (*call)(void);
    CUresult code;
} breach;

#define BREACH(call, code) {#call, call, CUDA_ERROR_##code}

static const breach breaches[] = {
    BREACH(allocates, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(frees, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(loads_a_module, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(waits_for_the_stream, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(waits_for_another_stream, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(cuCtxSynchronize, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(polls_the_stream, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(copies_pageable_memory, STREAM_CAPTURE_UNSUPPORTED),
    BREACH(polls_a_captured_event, CAPTURED_EVENT),
    BREACH(waits_for_outside_work, STREAM_CAPTURE_ISOLATION),
    BREACH(merges_two_captures, STREAM_CAPTURE_MERGE),
    BREACH(ends_on_a_branch, STREAM_CAPTURE_UNMATCHED),
    BREACH(uses_the_default_stream, STREAM_CAPTURE_IMPLICIT),
};

static void invalidates_the_capture(void **state) {
    const breach *row = *state;
    CUstreamCaptureStatus status;
    begin();
    assert_cuda(cuStreamIsCapturing(the.origin, &status));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    assert_int_equal(row->call(), row->code);
    assert_cuda(cuStreamIsCapturing(the.origin, &status));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    assert_int_equal(add(1, the.origin), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_ends_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_replay_reads_pinned_memory_when_it_runs),
        DEVICE_TEST(direct_calls_are_counted_apart),
        DEVICE_TEST(launches_keep_their_order_and_outlive_the_graph),
        DEVICE_TEST(only_events_order_the_branches),
        DEVICE_TEST(a_fork_must_be_joined),
        DEVICE_TEST(another_thread_may_allocate_but_not_end),
        DEVICE_TEST(a_capture_needs_an_idle_created_stream),
        DEVICE_TEST(a_replay_faults_on_what_was_freed),
    };
    return RUN_ROWS(breaches, invalidates_the_capture) + cmocka_run_group_tests(tests, NULL, NULL);
}
