/* Kernels from NVRTC that use each part of the machine, and the counters that they move. */
#include "suites/harness.h"

enum { THREADS = 96, COUNTING = 512 };

static CUfunction kernel_of(const char *name) {
    static CUmodule module;
    if (!module)
        module = load_and_free(compile_file("features.cu", "-lineinfo"));
    return function_of(module, name);
}

static CUdeviceptr make_counting(void) {
    int counting[COUNTING];
    for (int i = 0; i < COUNTING; i++)
        counting[i] = i;
    return upload(counting, sizeof counting);
}

static const char *const features[] = {
    "shuffles",
    "votes",
    "block_votes",
    "lanes_loop_unequally",
    "lanes_meet_in_both_branches",
    "exited_threads_skip_the_barrier",
    "calls_with_generic_pointers",
    "module_variables",
    "vectors",
    "partial_copies_fill_with_zero",
    "atomics",
};

static void agrees_with_itself(void **state) {
    const char *const *name = *state;
    CUdeviceptr out = allocate(THREADS * sizeof(int));
    assert_cuda(run_kernel(kernel_of(*name), 1, THREADS, out, make_counting()));
    assert_words_equal(out, THREADS, 1);
}

static void structs_and_three_axes_arrive(void **state) {
    (void)state;
    enum { RESULTS = 2 * 3 * 2 * 24 };
    signed char first = -3;
    struct {
        char tag;
        int table[5];
        CUdeviceptr out;
    } fixed = {7, {10, 11, 12, 13, 14}, allocate(RESULTS * sizeof(int))};
    void *arguments[] = {&first, &fixed, &fixed};
    assert_cuda(cuLaunchKernel(kernel_of("parameters"), 2, 3, 2, 4, 3, 2, 24 * sizeof(int), NULL,
                               arguments, NULL));
    fixed.tag = 0; /* The launch has its own copy. */
    assert_words_equal(fixed.out, RESULTS, 1);
}

enum { WARPS = 8 * 4 };

static void record_order(const char *seed, int order[WARPS]) {
    CUstream stream;
    int zero = 0;
    CUdeviceptr out = allocate(WARPS * sizeof(int));
    CUdeviceptr next = upload(&zero, sizeof zero);
    void *arguments[] = {&out, &next};
    sim->set("SEED", seed);
    assert_cuda(cuStreamCreate(&stream, 0));
    assert_cuda(
        cuLaunchKernel(kernel_of("take_tickets"), 8, 1, 1, 128, 1, 1, 0, stream, arguments, NULL));
    assert_cuda(cuMemcpyDtoH(order, out, WARPS * sizeof(int)));
}

static void the_seed_orders_blocks_and_warps(void **state) {
    (void)state;
    int first[WARPS];
    int again[WARPS];
    int other[WARPS];
    record_order("1", first);
    record_order("1", again);
    record_order("2", other);
    assert_memory_equal(first, again, sizeof first);
    bool blocks_differ = false;
    bool warps_differ = false;
    for (int i = 0; i < WARPS; i++) {
        blocks_differ |= first[i] / 4 != other[i] / 4;
        warps_differ |= first[i] % 4 != other[i] % 4;
    }
    assert_true(blocks_differ && warps_differ);
}

static void counters_are_exact(void **state) {
    (void)state;
    assert_cuda(run_kernel(kernel_of("counted"), 1, 32, allocate(128), make_counting()));
    gpusim_counters counted = sim->counters(0);
    assert_int_equal(counted.launches, 1);
    assert_int_equal(counted.tensor_instructions, 2);
    assert_int_equal(counted.bytes_to_device, COUNTING * sizeof(int));
    /* A strided load, a broadcast load and a coalesced store. */
    assert_int_equal(counted.global_bytes_read, 128 + 128);
    assert_int_equal(counted.global_bytes_written, 128);
    assert_int_equal(counted.global_sectors, 32 + 1 + 4);
    /* A store to every second word, four tiles whose rows share their banks, and a broadcast. */
    assert_int_equal(counted.shared_bytes_written, 128);
    assert_int_equal(counted.shared_bytes_read, 512 + 128);
    assert_int_equal(counted.bank_conflicts, 1 + 4 * 7 + 0);
    assert_int_equal(sim->counters(1).launches, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {DEVICE_TEST(structs_and_three_axes_arrive),
                                       DEVICE_TEST(the_seed_orders_blocks_and_warps),
                                       DEVICE_TEST(counters_are_exact)};
    return RUN_ROWS(features, agrees_with_itself) + cmocka_run_group_tests(tests, NULL, NULL);
}
