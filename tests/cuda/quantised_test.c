/* Products of quantised weights, at the edges of their tiles and blocks. */
#include "tests/cuda/job.h"
#include "tests/support/op_case.h"

#define LINEAR(type, rows, depth, features, storage)                               \
    "x: " #type "[" #rows "," #depth "]; w: param " #type "[" #features "," #depth \
    "] as " #storage "; y = linear(x=x, w=w);"

#define TRANSPOSED(type, rows, depth, features, storage)                           \
    "x: " #type "[" #rows "," #depth "]; w: param " #type "[" #depth "," #features \
    "] as " #storage "; y = linear(x=x, w=w, transposed=true);"

static const op_case cases[] = {
    {"FP8 GEMV that ends in half a run", LINEAR(bf16, 9, 1064, 17, fp8b128)},
    {"FP8 GEMM with a short block, gated", LINEAR(bf16, 17, 200, 70, fp8b128) "z = glu(x=y)",
     .fuses = true},
    {"MXFP4 GEMM", LINEAR(bf16, 65, 224, 65, mxfp4)},
    {"MXFP4 transposed", TRANSPOSED(f16, 3, 200, 96, mxfp4)},
    {"FP8 GEMV in f32", LINEAR(f32, 5, 140, 17, fp8b128)},
    {"MXFP4 transposed in f32", TRANSPOSED(f32, 3, 35, 96, mxfp4)},
};

static void gemm_moves_only_the_packed_bytes(void **state) {
    (void)state;
    enum { SIZE = 64, DEPTH = 1024, X_BYTES = 2 * SIZE * DEPTH, CODE_BYTES = SIZE * DEPTH / 2 };
    gpusim_counters counted = job_count((job_shape){.text = LINEAR(bf16, 64, 1024, 64, mxfp4)},
                                        (weft_context_options){0});
    assert_int_equal(counted.tensor_instructions, SIZE * SIZE * DEPTH / (16 * 8 * 16));
    assert_int_equal(counted.bank_conflicts, 0);
    /* Each four bytes of codes are read with their scale. */
    assert_int_equal(counted.global_bytes_read, X_BYTES + CODE_BYTES + CODE_BYTES / 4);
}

static void newer_cards_convert_fp8_alike(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    assert_true(simulator->set("ARCH", "89"));
    check_op_case(&cases[0]);
    assert_true(simulator->set("ARCH", NULL));
}

int main(void) {
    simulate_sm_80();
    const struct CMUnitTest tests[] = {cmocka_unit_test(gemm_moves_only_the_packed_bytes),
                                       cmocka_unit_test(newer_cards_convert_fp8_alike)};
    return RUN_TABLE(cases, behaves_as_specified) + cmocka_run_group_tests(tests, NULL, NULL);
}
