/* The largest tiles of each card load and give the right results there. */
#include "tests/cuda/job.h"

typedef struct card_case {
    const char *name;
    job_shape shape;
    int padded_outputs[3]; /* On each card, if the tiles are the intended ones. */
} card_case;

static const card_case cases[] = {
    {"wide GEMM", PRODUCT(WEFT_BF16, 130, 320, 1030), {256 * 1280, 256 * 1152, 256 * 1280}},
    {"square GEMM", PRODUCT(WEFT_F16, 130, 320, 119), {256 * 128, 256 * 128, 256 * 128}},
    {"plain GEMM", PRODUCT(WEFT_F32, 130, 40, 140)},
    {"attention",
     {WEFT_BF16, .queries = 70, .keys = 200, .heads = 2, .kv_heads = 1, .key_width = 128,
      .value_width = 128, .causal = true}},
    {"attention's backward pass",
     {WEFT_BF16, .queries = 70, .keys = 200, .heads = 2, .kv_heads = 1, .key_width = 128,
      .value_width = 128, .causal = true, .backward = true}},
};

/* Large tiles are chosen only if they fill the card: so the simulated cards get few
 * multiprocessors, and a real one gets more rows. */
static void runs_on_every_card(void **state) {
    static const char *const cards[] = {"80", "89", "90"};
    const card_case *row = *state;
    job_shape shape = row->shape;
    const gpusim_api *simulator = gpusim_open();
    if (!simulator) {
        shape.rows *= shape.features < 1024 ? 61 : 25;
        assert_ok(job_attempt(&shape, (weft_context_options){0}));
        return;
    }
    assert_true(simulator->set("PROCESSORS", "2"));
    for (size_t i = 0; i < WEFT_COUNT(cards); i++) {
        assert_true(simulator->set("ARCH", cards[i]));
        simulator->reset_counters();
        assert_ok(job_attempt(&shape, (weft_context_options){0}));
        if (shape.rows)
            assert_int_equal(simulator->counters(GPUSIM_ALL_DEVICES).tensor_instructions,
                             row->padded_outputs[i] / (16 * 8) * (shape.depth / 16));
    }
}

/* sm_80 has no 8-bit products, and the others must not do without them. */
static void fp8_attention_uses_what_the_card_has(void **state) {
    (void)state;
    static const char *const cards[] = {"80", "89", "90"};
    const gpusim_api *simulator = simulator_or_skip();
    for (size_t i = 0; i < WEFT_COUNT(cards); i++) {
        assert_true(simulator->set("ARCH", cards[i]));
        gpusim_counters counted = job_count(
            (job_shape){
                .text = "q: bf16[1,70,2,128] grad; k: bf16[1,200,1,128] grad; v: bf16[1,200,1,128] "
                        "grad; o = attention(q=q, k=k, v=v, causal=true, fp8=current)"},
            (weft_context_options){0});
        uint64_t instructions = counted.wgmma_instructions ? counted.wgmma_instructions
                                                           : counted.tensor_instructions / 2;
        assert_true(instructions > 0);
        assert_int_equal(counted.fp8_instructions, i == 0 ? 0 : instructions);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(fp8_attention_uses_what_the_card_has)};
    return RUN_TABLE(cases, runs_on_every_card) + cmocka_run_group_tests(tests, NULL, NULL);
}
