/* Each check catches a kernel with that bug under every seed tried, and passes its twin. */
#include "suites/harness.h"

enum { THREADS = 128, ONES = 512 };

typedef struct bug {
    const char *kernel; /* In kernels/bugs.cu. */
    CUresult code;
    const char *report;
    unsigned more_blocks;
} bug;

#define RACE CUDA_ERROR_LAUNCH_FAILED

static const bug bugs[] = {
    {"global_overrun", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 2048 of an allocation of 2048"},
    {"global_underrun", CUDA_ERROR_ILLEGAL_ADDRESS, "offset -4 of an allocation"},
    {"global_misaligned", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: 16 bytes"},
    {"address_cut_to_32_bits", CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds"},
    {"shared_overrun", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 512 of 512 bytes of shared"},
    {"shared_misaligned_row", CUDA_ERROR_MISALIGNED_ADDRESS, "ldmatrix"},
    {"local_overrun", CUDA_ERROR_ILLEGAL_ADDRESS, "of local memory"},
    {"read_before_barrier", RACE, "race on shared memory"},
    {"overwrite_before_barrier", RACE, "race on shared memory"},
    {"overwrite_of_broadcast", RACE, "race on shared memory"},
    {"different_values_stored", RACE, "no barrier before this write"},
    {"shared_byte", RACE, "race on shared memory at offset 0"},
    {"wide_read_of_narrow_writes", RACE, "race on shared memory"},
    {"narrow_write_over_wide_reads", RACE, "race on shared memory"},
    {"missing_warp_sync", RACE, "no barrier before this read"},
    {"warp_sync_too_narrow", RACE, "no barrier before this read"},
    {"plain_beside_atomic", RACE, "race on shared memory"},
    {"read_beside_atomics", RACE, "race on shared memory"},
    {"named_barrier_of_other_warps", RACE, "race on shared memory"},
    {"write_after_arrival", RACE, "race on shared memory"},
    {"wait_covers_too_little", RACE, "in flight"},
    {"copy_never_committed", RACE, "in flight"},
    {"barrier_before_wait", RACE, "race on shared memory"},
    {"stage_refilled_too_soon", RACE, "race on shared memory"},
    {"copy_source_overrun", CUDA_ERROR_ILLEGAL_ADDRESS, "cp.async"},
    {"shuffle_names_exited_lanes", CUDA_ERROR_ILLEGAL_INSTRUCTION, "0xffff0000 must reach"},
    {"lane_outside_own_mask", CUDA_ERROR_ILLEGAL_INSTRUCTION, "not in its own member mask"},
    {"divergent_mma", CUDA_ERROR_LAUNCH_TIMEOUT, "lanes 0x0000ffff, at PTX line"},
    {"barrier_never_filled", CUDA_ERROR_LAUNCH_TIMEOUT, "barrier 1 with 2 of 3 warps"},
    {"barrier_counts_differ", CUDA_ERROR_ILLEGAL_INSTRUCTION, "disagree on the thread count"},
    {"flag_never_set", CUDA_ERROR_LAUNCH_TIMEOUT, "still looping"},
    {"failed_assertion", CUDA_ERROR_ASSERT, "assertion failed"},
    {"trap_taken", CUDA_ERROR_LAUNCH_FAILED, "trapped"},
    {"blocks_store_different_values", RACE, "another block has written", 1},
    {"block_reads_its_neighbour", RACE, "race on global memory", 1},
    {"block_copies_its_neighbour", RACE, "race on global memory", 1},
    {"store_beside_global_atomics", RACE, "another block has written", 1},
    {"read_only_load_then_store", RACE, "has read these bytes with ld.global.nc", 1},
    {"store_then_read_only_load", RACE, "ld.global.nc reads what this launch has written", 1},
};

static CUfunction kernel_of(const char *name, bool buggy) {
    static CUmodule modules[2];
    if (!modules[buggy])
        modules[buggy] = load_and_free(compile_file("bugs.cu", buggy ? "-DBUG=1" : "-DBUG=0"));
    return function_of(modules[buggy], name);
}

static CUdeviceptr make_ones(void) {
    CUdeviceptr ones = allocate(ONES * sizeof(int));
    assert_cuda(cuMemsetD32(ones, 1, ONES));
    return ones;
}

static void is_caught(void **state) {
    static const char *const seeds[] = {"1", "2", "3", "4", "5"};
    const bug *row = *state;
    unsigned blocks = 1 + row->more_blocks;
    size_t words = (size_t)blocks * THREADS;
    sim->set("LOOP_LIMIT", "200000");
    for (size_t i = 0; i < SIM_COUNT(seeds); i++) {
        sim->set("SEED", seeds[i]);
        CUdeviceptr out = allocate(words * sizeof(int));
        CUdeviceptr ones = make_ones();
        assert_cuda(run_kernel(kernel_of(row->kernel, false), blocks, THREADS, out, ones));
        assert_words_equal(out, words, 1);

        assert_int_equal(run_kernel(kernel_of(row->kernel, true), blocks, THREADS, out, ones),
                         row->code);
        assert_reported(row->report);
        assert_reported(row->kernel);
        assert_reported("PTX line");
        assert_reported("WEFT_GPUSIM_SEED=");
        sim->recover();
    }
}

static void a_copy_in_flight_reads_as_poison(void **state) {
    (void)state;
    sim->set("RACES", "0");
    CUdeviceptr out = allocate(THREADS * sizeof(int));
    assert_cuda(
        run_kernel(kernel_of("wait_covers_too_little", true), 1, THREADS, out, make_ones()));
    assert_words_equal(out, THREADS, UINT32_MAX);
}

static void assert_unreadable(CUdeviceptr memory, const char *report) {
    CUdeviceptr out = allocate(THREADS * sizeof(int));
    assert_int_equal(run_kernel(kernel_of("global_overrun", false), 1, THREADS, out, memory),
                     CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_reported(report);
}

static void freed_memory_is_caught(void **state) {
    (void)state;
    CUdeviceptr ones = make_ones();
    assert_cuda(cuMemFree(ones));
    assert_unreadable(ones, "freed memory");
}

static void memory_of_another_device_is_caught(void **state) {
    (void)state;
    use_device(1);
    CUdeviceptr ones = make_ones();
    use_device(0);
    assert_unreadable(ones, "belongs to device 1");
}

static void a_host_pointer_is_caught(void **state) {
    (void)state;
    static int on_host[ONES];
    assert_unreadable((uintptr_t)on_host, "not a device address");
}

static void a_fault_fails_all_later_work(void **state) {
    (void)state;
    CUdeviceptr memory;
    assert_unreadable(0, "not a device address");
    use_device(1);
    assert_int_equal(cuMemAlloc(&memory, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_copy_in_flight_reads_as_poison),   DEVICE_TEST(freed_memory_is_caught),
        DEVICE_TEST(memory_of_another_device_is_caught), DEVICE_TEST(a_host_pointer_is_caught),
        DEVICE_TEST(a_fault_fails_all_later_work),
    };
    return RUN_ROWS(bugs, is_caught) + cmocka_run_group_tests(tests, NULL, NULL);
}
