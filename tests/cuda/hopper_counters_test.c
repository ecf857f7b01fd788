/* What the simulator counts in the sm_90a kernels, and what becomes of a copy that never lands. */
#include "tests/cuda/hopper.h"

enum { MMA_PRODUCTS = 16 * 8 * 16 };

static gpusim_counters count(job_shape shape) {
    if (!simulate_hopper())
        skip();
    gpusim_counters counted = job_count(shape, (weft_context_options){0});
    assert_true(counted.wgmma_work > 0);
    assert_int_equal(counted.wgmma_work, counted.tensor_instructions);
    return counted;
}

static void gemm_wastes_nothing(void **state) {
    (void)state;
    static const job_shape shapes[] = {PRODUCT(WEFT_BF16, 256, 512, 512),
                                       INPUT_GRADIENT(bf16, 256, 512, 512),
                                       WEIGHT_GRADIENT(bf16, 256, 512, 512)};
    for (size_t i = 0; i < WEFT_COUNT(shapes); i++) {
        gpusim_counters counted = count(shapes[i]);
        assert_int_equal(counted.wgmma_work, 256 * 512 * 512 / MMA_PRODUCTS);
        assert_true(counted.tma_loads > 0);
        assert_int_equal(counted.bank_conflicts, 0);
    }
}

/* Ideally, two products for each visible pair, and seven more for the gradients. */
static void causal_attention_skips_hidden_tiles(void **state) {
    (void)state;
    enum { TOKENS = 2048, WIDTH = 128 };
    const uint64_t one_product = (uint64_t)TOKENS * (TOKENS + 1) / 2 * WIDTH / MMA_PRODUCTS;
    job_shape shape = {WEFT_BF16,     .queries = TOKENS,  .keys = TOKENS,       .heads = 1,
                       .kv_heads = 1, .key_width = WIDTH, .value_width = WIDTH, .causal = true};
    for (uint64_t products = 2; products <= 7; products += 5) {
        shape.backward = products == 7;
        gpusim_counters counted = count(shape);
        print_message("%.4f times the ideal\n",
                      (double)counted.wgmma_work / (double)(products * one_product));
        assert_in_range(counted.wgmma_work, products * one_product,
                        products * one_product * 115 / 100 - 1);
        assert_true(counted.tma_loads > 0);
    }
}

typedef struct loop_case {
    const char *name;
    const char *before, *after; /* A sketch, with the length of its loop between them. */
    int shorter, longer;
} loop_case;

#define GRADIENTS(type, width, options)                      \
    "q: " #type "[1,64,2," #width "] grad; k: " #type "[1,", \
        ",1," #width "] grad;"                               \
        "o = attention(q=q, k=k, v=k" options ")"

static const loop_case loops[] = {
    {"attention", GRADIENTS(bf16, 128, ""), 256, 512},
    {"FP8 attention", GRADIENTS(bf16, 128, ", fp8=current"), 256, 512},
    {"MXFP4 experts", "x: bf16[128,256] grad; c: i32[2] = 60,68; w: param bf16[2,",
     ",256] as mxfp4; y = grouped_matmul(x=x, w=w, counts=c)", 256, 512},
    {"sparse attention", "q: bf16[1,2,64,576] grad; k: bf16[1,300,1,576] grad; i: i32[1,2,",
     "] in 0..300; o = sparse_attention(q=q, k=k, indices=i, v_dim=512)", 64, 128},
    {"the indexer", "q: bf16[1,16,64,128]; w: bf16[1,16,64]; k: bf16[1,",
     ",1,128]; i = indexer(q=q, k=k, weights=w, top_k=512, causal=false)", 128, 192},
};

static void loop_has_no_bank_conflicts(void **state) {
    const loop_case *row = *state;
    job_shape shorter = {.text = text_of("%s%d%s", row->before, row->shorter, row->after)};
    job_shape longer = {.text = text_of("%s%d%s", row->before, row->longer, row->after)};
    uint64_t conflicts = count(shorter).bank_conflicts;
    assert_int_equal(count(longer).bank_conflicts, conflicts);
}

/* Every role must give up, whichever barrier it is at, and the context must stay usable. */
static void a_lost_copy_is_an_error_and_not_a_hang(void **state) {
    (void)state;
    const job_shape attention = {WEFT_BF16,     .queries = 300,   .keys = 900,       .heads = 1,
                                 .kv_heads = 1, .key_width = 128, .value_width = 128};
    const job_shape shapes[] = {PRODUCT(WEFT_BF16, 256, 512, 512), attention};
    const gpusim_api *simulator = simulate_hopper();
    if (!simulator)
        skip();
    require(simulator);
    assert_true(simulator->set("STALLS", "expire"));
    for (size_t i = 0; i < WEFT_COUNT(shapes); i++) {
        simulator->lose_tma_load(5);
        assert_error(job_attempt(&shapes[i], (weft_context_options){0}), WEFT_E_DEVICE,
                     "gave up waiting on a barrier");
        assert_ok(job_attempt(&shapes[i], (weft_context_options){0}));
    }
    assert_true(simulator->set("STALLS", NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gemm_wastes_nothing),
                                       cmocka_unit_test(causal_attention_skips_hidden_tiles),
                                       cmocka_unit_test(a_lost_copy_is_an_error_and_not_a_hang)};
    return cmocka_run_group_tests(tests, NULL, NULL) + RUN_TABLE(loops, loop_has_no_bank_conflicts);
}
