/* What the simulator counts while the kernels run: no time, but the work that decides it. */
#include "tests/cuda/job.h"

enum { MMA_PRODUCTS = 16 * 8 * 16, SECTOR_BYTES = 32 };

static gpusim_counters count(job_shape shape) {
    return job_count(shape, (weft_context_options){0});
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

static void backward_products_waste_nothing(void **state) {
    (void)state;
    static const job_shape narrow[] = {INPUT_GRADIENT(bf16, 128, 256, 128),
                                       WEIGHT_GRADIENT(bf16, 128, 256, 128),
                                       WEIGHT_GRADIENT(f16, 1024, 64, 64)};
    static const job_shape wide[] = {INPUT_GRADIENT(f32, 64, 64, 64),
                                     WEIGHT_GRADIENT(f32, 64, 64, 64)};
    for (size_t i = 0; i < WEFT_COUNT(narrow) + WEFT_COUNT(wide); i++) {
        bool is_narrow = i < WEFT_COUNT(narrow);
        gpusim_counters counted = count(is_narrow ? narrow[i] : wide[i - WEFT_COUNT(narrow)]);
        assert_int_equal(counted.tensor_instructions,
                         is_narrow ? 128 * 256 * 128 / MMA_PRODUCTS : 0);
        assert_int_equal(counted.bank_conflicts, 0);
        assert_coalesced(counted, 100);
    }
}

/* Comparing every id with every row would read more than three times as much. */
static void table_gradient_moves_each_row_once(void **state) {
    (void)state;
    enum { ROW_BYTES = 128 * 4 };
    gpusim_counters counted =
        count((job_shape){.text = "ids: i32[64] in 0..20000; dy: f32[64,128]; t = "
                                  "embedding_backward(ids=ids, dy=dy, rows=20000)"});
    assert_in_range(counted.global_bytes_written, 20000 * ROW_BYTES, (20000 + 64) * ROW_BYTES);
    assert_in_range(counted.global_bytes_read, 64 * ROW_BYTES, 20000 * 64 * 4 / 3);
}

static void gemv_reads_the_weights_once(void **state) {
    (void)state;
    enum { DEPTH = 2048, FEATURES = 64, WEIGHT_BYTES = 2 * DEPTH * FEATURES };
    gpusim_counters counted = count((job_shape)PRODUCT(WEFT_BF16, 1, DEPTH, FEATURES));
    assert_true(counted.tensor_instructions > 0);
    /* The rest is x, once for every eight features. */
    assert_in_range(counted.global_sectors * SECTOR_BYTES, WEIGHT_BYTES, WEIGHT_BYTES * 114 / 100);
}

/* Two heads of width 64 that share their keys. */
static job_shape self_attention(int tokens) {
    return (job_shape){WEFT_BF16,     .queries = tokens, .keys = tokens,   .heads = 2,
                       .kv_heads = 1, .key_width = 64,   .value_width = 64};
}

/* The matrix instructions of one product over all pairs, such as q . k. */
static uint64_t one_product(job_shape shape) {
    return (uint64_t)shape.queries * shape.keys * shape.heads * shape.key_width / MMA_PRODUCTS;
}

static void attention_skips_hidden_tiles(void **state) {
    (void)state;
    job_shape shape = self_attention(512);
    uint64_t all = 2 * one_product(shape);
    gpusim_counters full = count(shape);
    assert_int_equal(full.tensor_instructions, all);
    assert_coalesced(full, 100);

    /* Tiles are 64 queries by 64 keys: 36 of the 64 touch the triangle, and 15 the band. */
    shape.causal = true;
    assert_int_equal(count(shape).tensor_instructions, all * 36 / 64);
    shape.window = 64;
    assert_int_equal(count(shape).tensor_instructions, all * 15 / 64);
}

/* Three products make dq, and four make dk and dv. */
static void backward_skips_hidden_tiles(void **state) {
    (void)state;
    job_shape shape = self_attention(512);
    uint64_t all = 7 * one_product(shape);
    shape.backward = true;
    assert_int_equal(count(shape).tensor_instructions, all);

    /* A warp skips 16 queries by 32 keys: 272 of the 512 touch the triangle, and 90 the band. */
    shape.causal = true;
    assert_int_equal(count(shape).tensor_instructions, all * 272 / 512);
    shape.window = 64;
    assert_int_equal(count(shape).tensor_instructions, all * 90 / 512);
}

static void masked_keys_cost_no_products(void **state) {
    (void)state;
    job_shape shape = self_attention(256);
    shape.masked = true;
    shape.mask = "0";
    for (int key = 1; key < shape.keys; key++)
        shape.mask = text_of("%s,%d", shape.mask, key / 64 == 1);
    assert_int_equal(count(shape).tensor_instructions, 2 * one_product(shape) / 4);
    shape.backward = true;
    assert_int_equal(count(shape).tensor_instructions, 7 * one_product(shape) / 4);
}

static void packed_attention_stays_within_sequences(void **state) {
    (void)state;
    job_shape shape = self_attention(512);
    shape.sequences = 4;
    assert_int_equal(count(shape).tensor_instructions, 2 * one_product(shape) / 4);
    shape.backward = true;
    assert_int_equal(count(shape).tensor_instructions, 7 * one_product(shape) / 4);
}

/* The first rank's two runs of queries end inside a tile, with half of the keys between them. */
static void a_window_skips_the_keys_between_two_runs(void **state) {
    (void)state;
    job_shape shape = self_attention(4 * 520);
    shape.causal = true;
    shape.window = 64;
    uint64_t whole = count(shape).tensor_instructions;
    weft_context_options sharded = {.ranks = 2, .cp_mode = "all-gather"};
    assert_in_range(job_count(shape, sharded).tensor_instructions, whole, whole * 110 / 100);
}

static void attention_has_no_conflicts_in_its_loop(void **state) {
    (void)state;
    static const int widths[] = {16, 64, 80, 128};
    for (size_t i = 0; i < WEFT_COUNT(widths); i++) {
        job_shape shape = self_attention(16);
        shape.key_width = shape.value_width = widths[i];
        shape.keys = 64;
        uint64_t with_one_tile = count(shape).bank_conflicts;
        shape.keys = 256;
        assert_int_equal(count(shape).bank_conflicts, with_one_tile);
    }
}

static void backward_has_no_conflicts(void **state) {
    (void)state;
    job_shape plain = self_attention(160), wide = plain, hooked = plain;
    wide.key_width = wide.value_width = 128;
    hooked.key_width = hooked.value_width = 32;
    hooked.masked = hooked.biased = hooked.dropout = true;
    hooked.options = ", softcap=2";
    const job_shape shapes[] = {plain, wide, hooked};
    for (size_t i = 0; i < WEFT_COUNT(shapes); i++) {
        job_shape shape = shapes[i];
        shape.backward = shape.causal = true;
        gpusim_counters counted = count(shape);
        assert_true(counted.tensor_instructions > 0);
        assert_int_equal(counted.bank_conflicts, 0);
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
    simulate_sm_80();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_wastes_nothing),
        cmocka_unit_test(odd_sizes_stay_on_tensor_cores),
        cmocka_unit_test(f32_stays_off_tensor_cores),
        cmocka_unit_test(backward_products_waste_nothing),
        cmocka_unit_test(table_gradient_moves_each_row_once),
        cmocka_unit_test(gemv_reads_the_weights_once),
        cmocka_unit_test(attention_skips_hidden_tiles),
        cmocka_unit_test(backward_skips_hidden_tiles),
        cmocka_unit_test(masked_keys_cost_no_products),
        cmocka_unit_test(packed_attention_stays_within_sequences),
        cmocka_unit_test(a_window_skips_the_keys_between_two_runs),
        cmocka_unit_test(attention_has_no_conflicts_in_its_loop),
        cmocka_unit_test(backward_has_no_conflicts),
        cmocka_unit_test(decode_reads_each_kv_head_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
