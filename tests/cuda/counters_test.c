/* What the simulator counts while the kernels run: no time, but the work that decides it. */
#include "tests/cuda/job.h"

enum { MMA_PRODUCTS = 16 * 8 * 16, SECTOR_BYTES = 32 };

static gpusim_counters count(job_shape shape) {
    const gpusim_api *simulator = simulator_or_skip();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    job_sketch(&shape, &job);
    assert_ok(sketch_compile(&job, (weft_context_options){.strict = true}, &plan));
    simulator->reset_counters();
    assert_ok(sketch_execute(&job, &plan, &outputs));
    gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
    sketch_plan_release(&plan);
    sketch_release(&job);
    return counted;
}

/* Every sector that a warp touches, it uses in full. */
static void assert_coalesced(gpusim_counters counted, int percent) {
    uint64_t bytes = counted.global_bytes_read + counted.global_bytes_written;
    assert_in_range(counted.global_sectors * SECTOR_BYTES, 1, bytes * percent / 100);
}

static void gemm_wastes_nothing(void **state) {
    (void)state;
    gpusim_counters counted = count((job_shape)PRODUCT(WEFT_BF16, 128, 256, 128));
    assert_int_equal(counted.tensor_instructions, 128 * 256 * 128 / MMA_PRODUCTS);
    assert_int_equal(counted.bank_conflicts, 0);
    assert_coalesced(counted, 100);
}

static void odd_sizes_stay_on_tensor_cores(void **state) {
    (void)state;
    gpusim_counters counted = count((job_shape)PRODUCT(WEFT_BF16, 37, 112, 211));
    assert_true(counted.tensor_instructions >= 37 * 112 * 211 / MMA_PRODUCTS);
}

static void f32_stays_off_tensor_cores(void **state) {
    (void)state;
    gpusim_counters counted = count((job_shape)PRODUCT(WEFT_F32, 64, 64, 64));
    assert_int_equal(counted.tensor_instructions, 0);
    assert_int_equal(counted.bank_conflicts, 0);
    assert_coalesced(counted, 100);
}

static void gemv_reads_the_weights_once(void **state) {
    (void)state;
    enum { DEPTH = 2048, FEATURES = 64, WEIGHT_BYTES = 2 * DEPTH * FEATURES };
    gpusim_counters counted = count((job_shape)PRODUCT(WEFT_BF16, 1, DEPTH, FEATURES));
    assert_true(counted.tensor_instructions > 0);
    /* The rest is x, once for every eight features. */
    assert_in_range(counted.global_sectors * SECTOR_BYTES, WEIGHT_BYTES, WEIGHT_BYTES * 114 / 100);
}

static void attention_skips_hidden_tiles(void **state) {
    (void)state;
    enum { TOKENS = 512, HEADS = 2, WIDTH = 64 };
    job_shape shape = {WEFT_BF16,     .queries = TOKENS,  .keys = TOKENS,      .heads = HEADS,
                       .kv_heads = 1, .key_width = WIDTH, .value_width = WIDTH};
    uint64_t all = 2ULL * TOKENS * TOKENS * HEADS * WIDTH / MMA_PRODUCTS;
    gpusim_counters full = count(shape);
    assert_int_equal(full.tensor_instructions, all);
    assert_coalesced(full, 100);

    /* Tiles are 64 queries by 64 keys: 36 of the 64 touch the triangle, and 15 the band. */
    shape.causal = true;
    assert_int_equal(count(shape).tensor_instructions, all * 36 / 64);
    shape.window = 64;
    assert_int_equal(count(shape).tensor_instructions, all * 15 / 64);
}

static void packed_attention_stays_within_sequences(void **state) {
    (void)state;
    enum { SEQUENCES = 4, LENGTH = 128, TOKENS = SEQUENCES * LENGTH, HEADS = 2, WIDTH = 64 };
    job_shape shape = {
        WEFT_BF16,     .queries = TOKENS,  .keys = TOKENS,       .heads = HEADS,
        .kv_heads = 1, .key_width = WIDTH, .value_width = WIDTH, .sequences = SEQUENCES};
    assert_int_equal(count(shape).tensor_instructions,
                     2ULL * SEQUENCES * LENGTH * LENGTH * HEADS * WIDTH / MMA_PRODUCTS);
}

static void attention_has_no_conflicts_in_its_loop(void **state) {
    (void)state;
    static const int widths[] = {16, 64, 80, 128};
    for (size_t i = 0; i < WEFT_COUNT(widths); i++) {
        job_shape shape = {WEFT_BF16,
                           .queries = 32,
                           .keys = 64,
                           .heads = 1,
                           .kv_heads = 1,
                           .key_width = widths[i],
                           .value_width = widths[i]};
        uint64_t with_one_tile = count(shape).bank_conflicts;
        shape.keys = 256;
        assert_int_equal(count(shape).bank_conflicts, with_one_tile);
    }
}

static void decode_reads_each_kv_head_once(void **state) {
    (void)state;
    enum { KEYS = 1024, KV_HEADS = 2, WIDTH = 64, CACHE_BYTES = 2 * KEYS * KV_HEADS * WIDTH * 2 };
    job_shape shape = {
        WEFT_BF16,          .queries = 1,         .keys = KEYS, .heads = 8, .kv_heads = KV_HEADS,
        .key_width = WIDTH, .value_width = WIDTH, .paged = true};
    gpusim_counters counted = count(shape);
    assert_true(counted.tensor_instructions > 0);
    assert_in_range(counted.global_bytes_read, CACHE_BYTES, CACHE_BYTES * 13 / 10);

    shape.window = 127;
    assert_in_range(count(shape).global_bytes_read, CACHE_BYTES / 8, CACHE_BYTES / 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_wastes_nothing),
        cmocka_unit_test(odd_sizes_stay_on_tensor_cores),
        cmocka_unit_test(f32_stays_off_tensor_cores),
        cmocka_unit_test(gemv_reads_the_weights_once),
        cmocka_unit_test(attention_skips_hidden_tiles),
        cmocka_unit_test(packed_attention_stays_within_sequences),
        cmocka_unit_test(attention_has_no_conflicts_in_its_loop),
        cmocka_unit_test(decode_reads_each_kv_head_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
