/* Products whose rows lie more than 2^31 elements into their tensors. Only the first blocks of each
 * grid run, on ones amid the simulator's poison, so a truncated offset gives NaN or a fault. */
#include "graph/ops/grouped.h"
#include "tests/cuda/bench.h"

#include <string.h>

enum { X = WEFT_GROUPED_X, W = WEFT_GROUPED_W, COUNTS = WEFT_GROUPED_COUNTS };
enum { SLOTS = WEFT_GROUPED_SLOTS, Y = WEFT_SLOT_OUT };

static const int64_t far = (int64_t)1 << 31;
static const weft_backend *const cuda = &weft_backend_cuda;

static void open_product(bench *b, const char *text, const int64_t *sizes, weft_dtype storage) {
    bench_open(text, b);
    lowered_enlarge(&b->node, sizes);
    b->node.call.storage[W] = storage;
    lowered_lower(&b->node, b->context->target.arch);
}

/* A tensor need only reach as far as the blocks that run. */
static void reserve(bench *b, int slot, weft_dtype dtype, int64_t elements) {
    bench_reserve(b, slot, elements * (int64_t)weft_dtype_size(dtype));
}

static void put(const bench *b, int slot, int64_t first, const void *values, int64_t size,
                int64_t count) {
    assert_ok(cuda->write(b->context->rank[0].device, b->slots[slot] + (weft_address)(first * size),
                          values, count * size));
}

static void put_ones(const bench *b, int slot, int64_t first, int count) {
    uint16_t ones[4096];
    require(count <= (int)WEFT_COUNT(ones));
    for (int i = 0; i < count; i++)
        weft_store(WEFT_BF16, ones, i, 1);
    put(b, slot, first, ones, sizeof ones[0], count);
}

static void put_table(bench *b, int slot, const int32_t *values, int count) {
    reserve(b, slot, WEFT_I32, count);
    put(b, slot, 0, values, sizeof values[0], count);
}

/* Runs a corner of the grid, and returns one element of the result. */
static double run(bench *b, int blocks, int groups, int64_t element) {
    weft_queue *queue = b->context->rank[0].queue;
    bench_launch(b, b->node.lowering.launches.items, blocks, groups);
    assert_true(element >= far || b->memory[W].bytes > far);
    weft_dtype dtype = b->node.call.out[0].dtype;
    int64_t size = (int64_t)weft_dtype_size(dtype);
    float result = 0;
    assert_ok(cuda->copy(queue, WEFT_TO_HOST, (weft_address)&result,
                         b->slots[Y] + (weft_address)(element * size),
                         &(weft_block){.rows = 1, .row_bytes = size}));
    assert_ok(cuda->finish(queue));
    return weft_load(dtype, &result, 0);
}

/* The first eight blocks go down the rows: seven tiles of expert 0, and one row of the last. */
static void token_expert_and_result_are_far(void **state) {
    (void)state;
    enum { DEPTH = 256, FEATURES = 3 << 20, EXPERTS = 4, ROW = 7 * 128 };
    const int64_t last_expert = (int64_t)(EXPERTS - 1) * FEATURES * DEPTH;
    bench b;
    open_product(&b,
                 "x: bf16[2,4]; w: bf16[3,5,4]; c: i32[3]; s: i32[2,1];"
                 "y = expert_matmul(x=x, w=w, counts=c, slots=s, rows=s, gathers=true)",
                 (int64_t[]){0, 1, far / DEPTH + 1, EXPERTS, DEPTH, FEATURES}, WEFT_BF16);
    reserve(&b, X, WEFT_BF16, far + DEPTH);
    reserve(&b, W, WEFT_BF16, last_expert + (int64_t)FEATURES * DEPTH);
    reserve(&b, Y, WEFT_BF16, (int64_t)(ROW + 1) * FEATURES);
    put_table(&b, COUNTS, (int32_t[EXPERTS]){ROW, [EXPERTS - 1] = 1}, EXPERTS);
    put_table(&b, SLOTS, (int32_t[ROW + 1]){[ROW] = (int32_t)(far / DEPTH)}, ROW + 1);
    put_ones(&b, X, far, DEPTH);
    put_ones(&b, W, last_expert, DEPTH);
    assert_true(run(&b, 8, 1, (int64_t)ROW * FEATURES) == DEPTH);
    bench_close(&b);
}

static void weight_gradient_and_its_token_are_far(void **state) {
    (void)state;
    enum { WIDTH = 1 << 14, EXPERTS = 9 };
    bench b;
    open_product(
        &b,
        "x: bf16[2,4]; dy: bf16[2,1,4]; c: i32[3]; s: i32[2,1]; y = grouped_weight_gradient("
        "left=dy, right=x, counts=c, slots=s, rows=s, gathers_right=true)",
        (int64_t[]){0, 1, far / WIDTH + 1, EXPERTS, WIDTH}, WEFT_BF16);
    reserve(&b, X, WEFT_BF16, WIDTH);
    reserve(&b, W, WEFT_BF16, far + WIDTH);
    reserve(&b, Y, WEFT_F32, (int64_t)EXPERTS * WIDTH * WIDTH);
    put_table(&b, COUNTS, (int32_t[EXPERTS]){[EXPERTS - 1] = 1}, EXPERTS);
    put_table(&b, SLOTS, (int32_t[]){(int32_t)(far / WIDTH)}, 1);
    put_ones(&b, X, 0, 1);
    put_ones(&b, W, far, 1);
    assert_true(run(&b, 1, EXPERTS, far) == 1);
    bench_close(&b);
}

static void last_token_of_a_head_is_far(void **state) {
    (void)state;
    enum { WIDTH = 1 << 12, HEADS = 1 << 15, TOKENS = 17 };
    bench b;
    open_product(&b, "x: bf16[1,2,3]; w: bf16[6,3]; y = head_linear(x=x, w=w)",
                 (int64_t[]){0, TOKENS, HEADS, WIDTH, [6] = (int64_t)HEADS * WIDTH}, WEFT_BF16);
    reserve(&b, X, WEFT_BF16, far + WIDTH);
    reserve(&b, W, WEFT_BF16, (int64_t)WIDTH * WIDTH);
    reserve(&b, Y, WEFT_BF16, far + WIDTH);
    put_ones(&b, X, far, WIDTH);
    put_ones(&b, W, 0, WIDTH);
    assert_true(run(&b, 1, 1, far) == WIDTH);
    bench_close(&b);
}

static void quantised_expert_is_far(void **state) {
    (void)state;
    enum { DEPTH = 32, FEATURES = 1 << 24, EXPERTS = 9, ONES = 0x22, UNIT_SCALE = 127 };
    const int64_t row = (int64_t)(EXPERTS - 1) * FEATURES;
    weft_quantised_layout layout = weft_quantised_layout_of(WEFT_MXFP4, row + FEATURES, DEPTH);
    bench b;
    open_product(&b,
                 "x: bf16[1,2]; w: bf16[3,4,2]; c: i32[3]; y = grouped_matmul(x=x, w=w, counts=c)",
                 (int64_t[]){0, 1, DEPTH, EXPERTS, FEATURES}, WEFT_MXFP4);
    reserve(&b, X, WEFT_BF16, DEPTH);
    reserve(&b, W, WEFT_BOOL, layout.bytes);
    reserve(&b, Y, WEFT_BF16, FEATURES);
    put_table(&b, COUNTS, (int32_t[EXPERTS]){[EXPERTS - 1] = 1}, EXPERTS);
    put_ones(&b, X, 0, DEPTH);
    uint8_t codes[DEPTH / 2];
    memset(codes, ONES, sizeof codes);
    put(&b, W, row * layout.row_bytes, codes, 1, sizeof codes);
    put(&b, W, layout.scales_offset + row, &(uint8_t){UNIT_SCALE}, 1, 1);
    assert_true(run(&b, 1, 1, 0) == DEPTH);
    bench_close(&b);
}

static int simulate(const char *card) {
    const gpusim_api *simulator = gpusim_open();
    return simulator && !simulator->set("ARCH", card);
}

static int on_sm_80(void **state) {
    (void)state;
    return simulate("80");
}

static int on_sm_90(void **state) {
    (void)state;
    return simulate("90");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(token_expert_and_result_are_far),
                                       cmocka_unit_test(weight_gradient_and_its_token_are_far),
                                       cmocka_unit_test(last_token_of_a_head_is_far),
                                       cmocka_unit_test(quantised_expert_is_far)};
    return cmocka_run_group_tests_name("sm_80", tests, on_sm_80, NULL) +
           cmocka_run_group_tests_name("sm_90", tests, on_sm_90, NULL);
}
