/* Grouped products at the edges of their tiles, and the work that the simulator counts for them. */
#include "tests/cuda/job.h"
#include "tests/support/op_case.h"

#include <string.h>

enum { MMA_PRODUCTS = 16 * 8 * 16, SECTOR_BYTES = 32 };

#define GROUPED(rows, experts, counts, grad)                                \
    "x: bf16[" #rows ",72]" grad "; w: param bf16[" #experts ",40,72]" grad \
    "; b: param bf16[" #experts ",40]; c: i32[" #experts "] = " counts      \
    "; y = grouped_matmul(x=x, w=w, counts=c, bias=b)"

/* Its tensors are x, i and g for the tokens, and u and d for the experts. */
#define LAYER(experts, layout, glu)                                                      \
    "p,c,r = moe_permute(x=x, indices=i, experts=" #experts ");"                         \
    "a = grouped_matmul(x=p, w=u, counts=c, w_layout=" #layout "); h = glu(x=a" glu ");" \
    "o = grouped_matmul(x=h, w=d, counts=c, w_layout=" #layout ");"                      \
    "y = moe_unpermute(x=o, rows=r, weights=g)"

#define FEW_TOKENS(tokens, indices)                                                           \
    "x: bf16[" #tokens ",256]; i: i32[" #tokens ",2] = " indices "; g: f32[" #tokens ",2];"   \
    "u: param bf16[8,256,256] spread 0.05 as mxfp4; d: param bf16[8,256,128] spread 0.05 as " \
    "mxfp4;" LAYER(8, oi, ", interleaved=true, activation=clamped")

#define IDLE_EXPERTS GROUPED(200, 5, "0,65,1,64,0", " grad")

static const op_case cases[] = {
    {"experts that end around a tile's edge, and rows past them", IDLE_EXPERTS},
    {"no rows, but gradients", GROUPED(0, 2, "0", " grad")},
    {"GEMV of several experts for each lane",
     GROUPED(140, 70, "0,17,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0", "")},
    {"a negative count", GROUPED(9, 3, "4,-1,2", ""), .code = WEFT_E_RANGE, .message = "expert 1"},
    {"counts past the rows", GROUPED(200, 3, "100,90,11", ""), .code = WEFT_E_RANGE,
     .message = "expert 2"},
    {"counts whose sum overflows", GROUPED(9, 64, "0,2147483647", ""), .code = WEFT_E_RANGE,
     .message = "expert 1,"},
    {"a weight gradient whose tokens are a quantised parameter",
     "x: param bf16[9,72] as fp8b32; dy: bf16[9,40]; c: i32[2] = 4,5;"
     "dw = grouped_weight_gradient(left=dy, right=x, counts=c)"},
    {"some rows of each FP8 head, both ways",
     "x: f16[2,3,24] grad; w: param f16[120,72] as fp8b32;"
     "y = head_linear(x=x, w=w, first_row=8, rows=24, transposed=true)"},
    {"MXFP4 experts for a few tokens, one with none", FEW_TOKENS(3, "7,7,-1,-1,0,7")},
    {"a plain layer of odd widths, with gates and up channels in halves of a row",
     "x: f32[40,71]; i: i32[40,3] in -1..2; g: f32[40,3]; u: param f32[2,71,74] spread 0.1;"
     "d: param f32[2,37,71] spread 0.1;" LAYER(2, io, "")},
};

static void idle_experts_get_exact_zeros(void **state) {
    (void)state;
    enum { EXPERT = 40 * 72 };
    static const char zeros[EXPERT * sizeof(float)];
    sketch job;
    tensor_list outputs;
    sketch_parse(IDLE_EXPERTS, &job);
    assert_ok(sketch_run(&job, (weft_context_options){.strict = true}, &outputs));
    const weft_tensor *dw = outputs.items;
    while (strcmp(dw->name, "grad.w") != 0)
        require(++dw < outputs.items + outputs.count);
    size_t bytes = weft_tensor_bytes(&dw->tensor) / 5;
    assert_memory_equal(dw->tensor.data, zeros, bytes);
    assert_memory_equal((const char *)dw->tensor.data + 4 * bytes, zeros, bytes);
    sketch_release(&job);
}

static gpusim_counters count(const char *text) {
    return job_count((job_shape){.text = text}, (weft_context_options){0});
}

/* No expert is padded to a capacity, and the spare blocks of the grid multiply nothing. */
static void products_follow_the_counts(void **state) {
    (void)state;
    gpusim_counters counted =
        count("x: bf16[512,128]; w: param bf16[6,64,128]; c: i32[6] = 0,320,0,64,1,0;"
              "y = grouped_matmul(x=x, w=w, counts=c)");
    assert_int_equal(counted.tensor_instructions, (320 + 64 + 64) * 128 * 64 / MMA_PRODUCTS);
    assert_int_equal(counted.bank_conflicts, 0);
}

static void one_token_reads_only_its_experts_and_those_packed(void **state) {
    (void)state;
    enum { WEIGHTS = 256 * 256 + 256 * 128, EXPERT_BYTES = WEIGHTS / 2 + WEIGHTS / 32 };
    gpusim_counters one = count(FEW_TOKENS(1, "5,-1")), two = count(FEW_TOKENS(1, "5,2"));
    assert_true(one.tensor_instructions >= 16 * WEIGHTS / MMA_PRODUCTS);
    assert_int_equal(two.tensor_instructions, 2 * one.tensor_instructions);
    /* The rest is x, once for every sixteen features. Widened weights would be 3.8 times as much.
     */
    assert_in_range((two.global_sectors - one.global_sectors) * SECTOR_BYTES, EXPERT_BYTES,
                    EXPERT_BYTES * 16 / 10);
    assert_in_range(count(FEW_TOKENS(1, "-1,-1")).global_sectors * SECTOR_BYTES, 1, EXPERT_BYTES);
}

/* With one multiprocessor the tiles are the largest, and the rows are combined in panels. */
static void a_layer_runs_in_large_tiles_and_panels(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    assert_true(simulator->set("PROCESSORS", "1"));
    check_op_case(&(op_case){
        .graph =
            "x: bf16[200,1272]; i: i32[200,3] in -1..3; g: f32[200,3];"
            "u: param bf16[3,1272,48] spread 0.03 grad; d: param bf16[3,24,1272] spread 0.1;" LAYER(
                3, io, "")});
    assert_true(simulator->set("PROCESSORS", NULL));
}

int main(void) {
    simulate_sm_80();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idle_experts_get_exact_zeros),
        cmocka_unit_test(products_follow_the_counts),
        cmocka_unit_test(one_token_reads_only_its_experts_and_those_packed),
        cmocka_unit_test(a_layer_runs_in_large_tiles_and_panels)};
    return RUN_TABLE(cases, behaves_as_specified) + cmocka_run_group_tests(tests, NULL, NULL);
}
