/* A missing driver, a failing call and a lost rank each give one error, and nothing hangs. */
#include "runtime/cuda/driver.h"
#include "runtime/group.h"
#include "tests/cuda/job.h"

#include <nccl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

static const job_shape product = PRODUCT(WEFT_F32, 3, 8, 5);
static const job_shape attention = {WEFT_F32,         .queries = 12, .keys = 12,
                                    .heads = 1,       .kv_heads = 1, .key_width = 8,
                                    .value_width = 8, .causal = true};

static weft_status attempt_product(void) {
    return job_attempt(&product, (weft_context_options){0});
}

/* A process loads the driver once, so this runs in a new one that cannot find the simulator. */
static int without_driver(void) {
    if (dlopen("libcuda.so.1", RTLD_LAZY))
        return 77;
    assert_error(attempt_product(), WEFT_E_UNAVAILABLE, "no NVIDIA driver");
    sketch job;
    sketch_plan plan;
    job_sketch(&product, &job);
    assert_ok(sketch_compile(&job, (weft_context_options){.target = "sm_90a"}, &plan));
    sketch_plan_release(&plan);
    sketch_release(&job);
    return 0;
}

static void compiles_but_does_not_run_without_a_driver(void **state) {
    (void)state;
    (void)simulator_or_skip();
    const char *inherited = getenv("LD_LIBRARY_PATH");
    require(inherited);
    const char *folders = text_of("%s", inherited);
    const char *others = strchr(folders, ':'); /* The simulator comes first. */
    char *arguments[] = {"errors_test", "without-driver", NULL};
    pid_t child = 0;
    int status = 0;
    setenv("LD_LIBRARY_PATH", others ? others + 1 : "", 1);
    int failure = posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ);
    setenv("LD_LIBRARY_PATH", folders, 1);
    assert_int_equal(failure, 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77)
        skip(); /* A driver is installed here. */
    assert_int_equal(status, 0);
}

static void the_stub_is_named(void **state) {
    (void)state;
    simulator_or_skip()->fail_call("cuInit", 0, CUDA_ERROR_STUB_LIBRARY);
    assert_error(attempt_product(), WEFT_E_UNAVAILABLE, "stub");
}

static void no_device_is_named(void **state) {
    (void)state;
    simulator_or_skip()->fail_call("cuInit", 0, CUDA_ERROR_NO_DEVICE);
    assert_error(attempt_product(), WEFT_E_UNAVAILABLE, "no CUDA device");
}

static void a_missing_ordinal_is_named(void **state) {
    (void)state;
    assert_error(job_attempt(&product, (weft_context_options){.first_ordinal = 99}),
                 WEFT_E_UNAVAILABLE, "no GPU 99");
}

static void failing_calls_are_named_and_leak_nothing(void **state) {
    (void)state;
    static const char *const calls[] = {
        "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain", "cuStreamCreate",    "cuModuleLoadData",
        "cuModuleGetFunction",  "cuFuncSetAttribute",       "cuMemcpyHtoDAsync", "cuLaunchKernel",
        "cuMemcpyDtoHAsync",    "cuStreamSynchronize",
    };
    const gpusim_api *simulator = simulator_or_skip();
    simulator->reset_counters();
    for (size_t i = 0; i < WEFT_COUNT(calls); i++) {
        simulator->fail_call(calls[i], 0, CUDA_ERROR_UNKNOWN);
        weft_status status = attempt_product();
        require(status);
        assert_contains(weft_status_message(status), calls[i]);
        weft_status_free(status);
        simulator->recover();
    }
    simulator->fail_call("cuMemAlloc", 0, CUDA_ERROR_OUT_OF_MEMORY);
    assert_error(attempt_product(), WEFT_E_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY");
    assert_ok(attempt_product());
    gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
    assert_int_equal(counted.frees, counted.allocations);
}

static void a_broken_kernel_is_refused_by_nvrtc(void **state) {
    (void)state;
    weft_target target;
    weft_bytes image = {0};
    weft_recipe recipe = {.name = "empty", .data = "", .broken = true};
    assert_ok(weft_compiler_nvrtc.name_target("sm_80", &target));
    assert_error(weft_compiler_nvrtc.compile(&target, &recipe, &image), WEFT_E_COMPILE, "NVRTC");
    assert_error(weft_compiler_nvrtc.name_target("sm_70", &target), WEFT_E_INVALID, "sm_70");
}

static void a_lost_rank_is_an_error(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    assert_ok(job_attempt(&attention, (weft_context_options){.ranks = 3}));
    for (int transfers = 0; transfers < 2; transfers++) {
        simulator->lose_rank(1, transfers, false);
        assert_error(job_attempt(&attention, (weft_context_options){.ranks = 3}), WEFT_E_DEVICE,
                     "NCCL");
        simulator->recover();
    }
}

/* Here the peer never calls at all, so only the deadline can end the wait. */
static void an_absent_rank_runs_into_the_deadline(void **state) {
    (void)state;
    (void)simulator_or_skip();
    weft_context *context = NULL;
    weft_context_options options = {
        .size = sizeof options, .device = "cuda", .ranks = 2, .timeout = 0.3};
    assert_ok(weft_context_create(&options, &context));
    const weft_collectives *nccl = context->collectives;
    assert_ok(nccl->open(context, &context->group));

    weft_memory memory;
    assert_ok(weft_memory_alloc(context, 0, 8, &memory));

    weft_meeting meeting = weft_meeting_of(context, 0, "all_gather", "k");
    weft_status status = nccl->all_gather(&meeting, memory.address, memory.address, 4);
    if (status)
        nccl->abort(context->group);
    status = weft_status_first(status, nccl->finish(&meeting));
    assert_error(status, WEFT_E_TIMEOUT, "timed out after 0.3 s of waiting for rank 1");
    assert_error(nccl->all_gather(&meeting, memory.address, memory.address, 4), WEFT_E_CANCELLED,
                 "stopped");
    weft_memory_release(context, &memory);
    weft_context_destroy(context);
}

static void failing_nccl_calls_are_errors(void **state) {
    (void)state;
    static const char *const calls[] = {"ncclGetUniqueId", "ncclCommInitRankConfig",
                                        "ncclAllGather", "ncclCommGetAsyncError"};
    const gpusim_api *simulator = simulator_or_skip();
    for (size_t i = 0; i < WEFT_COUNT(calls); i++) {
        simulator->fail_call(calls[i], i > 0, ncclSystemError);
        assert_error(
            job_attempt(&attention, (weft_context_options){.ranks = 2, .cp_mode = "all-gather"}),
            WEFT_E_DEVICE, "NCCL");
        simulator->recover();
    }
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "without-driver") == 0)
        return without_driver();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compiles_but_does_not_run_without_a_driver),
        cmocka_unit_test(the_stub_is_named),
        cmocka_unit_test(no_device_is_named),
        cmocka_unit_test(a_missing_ordinal_is_named),
        cmocka_unit_test(failing_calls_are_named_and_leak_nothing),
        cmocka_unit_test(a_broken_kernel_is_refused_by_nvrtc),
        cmocka_unit_test(a_lost_rank_is_an_error),
        cmocka_unit_test(an_absent_rank_runs_into_the_deadline),
        cmocka_unit_test(failing_nccl_calls_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
