/* A whole Hopper kernel from NVRTC: its answer, its counters, its bugs, and injected faults. */
#include "suites/harness.h"
#include "support/formats.h"

#include "suites/kernels/pipeline.h"

#include <stdio.h>

/* The last tile hangs over the edge. */
enum { TILES = 4, STEPS = 5, BLOCKS = 2, M = TILES * TILE_M - 70, K = STEPS * TILE_K };

static const char *const seeds[] = {"1", "2", "3", "4", "5"};

static uint16_t a[M][K];
static uint16_t b[TILE_N][K];

static void fill(uint16_t *values, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++)
        values[i] = (uint16_t)sim_float_bf16((float)(sim_random(&seed) % 7) - 3);
}

static void encode(CUtensorMap *map, CUdeviceptr matrix, cuuint64_t columns) {
    assert_cuda(cuTensorMapEncodeTiled(
        map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, (void *)(uintptr_t)matrix,
        (cuuint64_t[]){columns, M}, (cuuint64_t[]){2 * columns}, (cuuint32_t[]){64, 64},
        (cuuint32_t[]){1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

static CUresult launch_timed(CUfunction kernel, unsigned blocks, unsigned threads, unsigned shared,
                             void **arguments, float *milliseconds) {
    CUevent start = new_event();
    CUevent end = new_event();
    assert_cuda(cuEventRecord(start, NULL));
    assert_cuda(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, NULL, arguments, NULL));
    assert_cuda(cuEventRecord(end, NULL));
    CUresult result = cuCtxSynchronize();
    return result == CUDA_SUCCESS ? cuEventElapsedTime(milliseconds, start, end) : result;
}

typedef struct outcome {
    CUresult result;
    CUdeviceptr c;
    CUdeviceptr gave_up;
    float milliseconds;
} outcome;

static outcome run(pipeline_bug bug) {
    static CUfunction kernel;
    sim->set("ARCH", "90");
    if (!kernel) {
        kernel = function_of(load_and_free(compile_file("pipeline.cu", "-arch=compute_90a")),
                             "pipeline");
        assert_cuda(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       PIPELINE_SHARED_BYTES));
        fill(&a[0][0], (size_t)M * K, 1);
        fill(&b[0][0], (size_t)TILE_N * K, 2);
    }
    outcome got = {.c = allocate(sizeof(uint16_t[M][TILE_N])),
                   .gave_up = upload(&(int){0}, sizeof(int))};
    pipeline_args args = {.b = upload(b, sizeof b),
                          .gave_up = got.gave_up,
                          .tiles = TILES,
                          .steps = STEPS,
                          .bug = bug};
    encode(&args.a, upload(a, sizeof a), K);
    encode(&args.c, got.c, TILE_N);
    got.result = launch_timed(kernel, BLOCKS, PIPELINE_THREADS, PIPELINE_SHARED_BYTES,
                              (void *[]){&args}, &got.milliseconds);
    return got;
}

static size_t wrong_elements(outcome got) {
    static uint16_t c[M][TILE_N];
    assert_cuda(got.result);
    assert_cuda(cuMemcpyDtoH(c, got.c, sizeof c));
    size_t wrong = 0;
    for (int row = 0; row < M; row++) {
        for (int column = 0; column < TILE_N; column++) {
            float sum = 0;
            for (int k = 0; k < K; k++)
                sum += sim_bf16_float(a[row][k]) * sim_bf16_float(b[column][k]);
            wrong += c[row][column] != sim_float_bf16(sum);
        }
    }
    return wrong;
}

static void the_product_is_exact_under_every_order(void **state) {
    (void)state;
    for (size_t i = 0; i < SIM_COUNT(seeds); i++) {
        sim->set("SEED", seeds[i]);
        outcome got = run(NO_BUG);
        assert_int_equal(wrong_elements(got), 0);
        assert_words_equal(got.gave_up, 1, 0);
    }
}

static void the_work_is_counted(void **state) {
    (void)state;
    assert_cuda(run(NO_BUG).result);
    gpusim_counters counted = sim->counters(0);
    assert_int_equal(counted.wgmma_instructions, TILES * 2 * K / 16);
    assert_int_equal(counted.tensor_instructions, TILES * TILE_M * TILE_N * K / (16 * 8 * 16));
    assert_int_equal(counted.wgmma_work, counted.tensor_instructions);
    assert_int_equal(counted.tma_loads, TILES * 2 * STEPS);
    assert_int_equal(counted.tma_stores, TILES * 2);
    assert_int_equal(counted.global_bytes_written, sizeof(uint16_t[M][TILE_N]));
    assert_int_equal(counted.fp8_instructions + counted.bank_conflicts, 0);
    assert_int_equal(sim->launches_of("pipeline"), 1);
}

static void sums_can_be_made_wrong(void **state) {
    (void)state;
    sim->set("WRONG_SUMS", "mma");
    assert_int_equal(wrong_elements(run(NO_BUG)), 0);
    sim->set("WRONG_SUMS", "wgmma");
    assert_true(wrong_elements(run(NO_BUG)) > M * TILE_N / 2);
}

static void a_lost_load_is_a_deadlock(void **state) {
    (void)state;
    sim->lose_tma_load(5);
    assert_int_equal(run(NO_BUG).result, CUDA_ERROR_LAUNCH_TIMEOUT);
    assert_reported(
        "phase 1 of the mbarrier at offset 65536, with 0 of 33 arrivals and 8192 bytes");
}

static void a_kernel_can_be_left_to_give_up(void **state) {
    (void)state;
    sim->set("STALLS", "expire");
    for (size_t i = 0; i < SIM_COUNT(seeds); i++) {
        sim->set("SEED", seeds[i]);
        assert_true(sim->set("LOSE_TMA_LOAD", seeds[i]));
        outcome got = run(NO_BUG);
        assert_true(wrong_elements(got) > 0);
        assert_words_equal(got.gave_up, 1, 1);
    }
    outcome healthy = run(NO_BUG);
    assert_int_equal(wrong_elements(healthy), 0);
    assert_words_equal(healthy.gave_up, 1, 0);
}

static void the_proxy_check_is_a_setting(void **state) {
    (void)state;
    sim->set("PROXY_FENCES", "0");
    assert_int_equal(wrong_elements(run(NO_FENCE_AFTER_GATHER)), 0);
}

static void event_times_repeat_and_wgmma_can_look_slow(void **state) {
    (void)state;
    float usual = run(NO_BUG).milliseconds;
    assert_true(usual > 0);
    assert_true(run(NO_BUG).milliseconds == usual);
    sim->set("WGMMA_COST", "1000");
    assert_true(run(NO_BUG).milliseconds > 100 * usual);
}

typedef struct bug_row {
    const char *name;
    pipeline_bug bug;
    CUresult code;
    const char *report;
} bug_row;

#define FAULT(bug, report) {#bug, bug, CUDA_ERROR_LAUNCH_FAILED, report}
#define HANG(bug, report) {#bug, bug, CUDA_ERROR_LAUNCH_TIMEOUT, report}

static const bug_row bugs[] = {
    FAULT(NO_BARRIER_AFTER_INIT, "is not initialised"),
    FAULT(NO_FENCE_AFTER_INIT, "no fence.mbarrier_init"),
    FAULT(SKIPS_FULL_WAIT, "race on shared memory"),
    FAULT(SKIPS_EMPTY_WAIT, "race on shared memory"),
    FAULT(TRIES_ONLY_ONCE, "race on shared memory"),
    FAULT(RELEASES_BEFORE_WGMMA_WAIT, "may still be reading it"),
    HANG(EXPECTS_TOO_MANY_BYTES,
         "phase 0 of the mbarrier at offset 65536, with 0 of 33 arrivals and 16 bytes"),
    HANG(NEVER_RELEASES, "with 2 of 2 arrivals and 0 bytes pending"),
    FAULT(NO_FENCE_AFTER_GATHER, "cp.async of warp 1 wrote it, with no fence.proxy.async"),
    FAULT(NO_WGMMA_FENCE, "no wgmma.fence before the first"),
    FAULT(SCALES_AFTER_WGMMA_FENCE, "no wgmma.fence since"),
    FAULT(READS_SUMS_IN_FLIGHT, "of a wgmma in flight"),
    FAULT(NO_FENCE_BEFORE_STORE, "no fence.proxy.async"),
    FAULT(NO_BARRIER_BEFORE_STORE, "race on shared memory"),
    FAULT(REUSES_STAGING_TOO_SOON, "a TMA store of warp"),
    FAULT(EXITS_BEFORE_STORE_WAIT, "ends before a wait for this store"),
    HANG(TAKES_TOO_MANY_REGISTERS, "waiting with 168 registers and 8 in the block's pool"),
    FAULT(STORES_OVERLAP, "race on global memory"),
};

static void is_caught(void **state) {
    const bug_row *row = *state;
    for (size_t i = 0; i < SIM_COUNT(seeds); i++) {
        sim->set("SEED", seeds[i]);
        assert_int_equal(run(row->bug).result, row->code);
        assert_reported(row->report);
        assert_reported("PTX line");
        sim->recover();
    }
}

static void times_rise_from_wgmma_to_mma_to_scalar(void **state) {
    (void)state;
    static const char *const steps[] = {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {d, d, "
                                        "d, d}, {d, d, d, d}, {d, d}, {d, d, d, d};",
                                        "fma.rn.f32 d, d, d, d;"};
    float faster = run(NO_BUG).milliseconds;
    uint64_t work = sim->counters(0).tensor_instructions;
    for (size_t i = 0; i < SIM_COUNT(steps); i++) {
        char ptx[512];
        CUmodule module;
        snprintf(ptx, sizeof ptx,
                 ".version 9.0\n.target sm_80\n.address_size 64\n.entry step() { .reg .b32 d; %s }",
                 steps[i]);
        assert_cuda(cuModuleLoadData(&module, ptx));
        float milliseconds = 0;
        assert_cuda(
            launch_timed(function_of(module, "step"), (unsigned)work, 32, 0, NULL, &milliseconds));
        assert_true(milliseconds > faster);
        faster = milliseconds;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(the_product_is_exact_under_every_order),
        DEVICE_TEST(the_work_is_counted),
        DEVICE_TEST(sums_can_be_made_wrong),
        DEVICE_TEST(a_lost_load_is_a_deadlock),
        DEVICE_TEST(a_kernel_can_be_left_to_give_up),
        DEVICE_TEST(the_proxy_check_is_a_setting),
        DEVICE_TEST(event_times_repeat_and_wgmma_can_look_slow),
        DEVICE_TEST(times_rise_from_wgmma_to_mma_to_scalar),
    };
    return RUN_ROWS(bugs, is_caught) + cmocka_run_group_tests(tests, NULL, NULL);
}
