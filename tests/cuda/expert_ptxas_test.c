/* What ptxas makes of grouped and quantised products at production sizes. It needs no driver. */
#include "graph/ops/grouped.h"
#include "graph/ops/moe_node.h"
#include "tests/cuda/lowered.h"

enum { EXPERTS = 32, TOP_K = 4, WIDTH = 4096 };

typedef enum role { FIRST, SECOND, SECOND_DX, FIRST_DW } role;

typedef struct expert_case {
    const char *name;
    role role;
    int64_t tokens;
    weft_dtype storage;
    const char *target, *kernel;
} expert_case;

static const expert_case cases[] = {
    {"gathered and gated", FIRST, 8192, WEFT_BF16, "sm_90", "gemm"},
    {"transposed, FP8", SECOND_DX, 8192, WEFT_FP8_B128, "sm_90", "gemm"},
    {"weight gradient", FIRST_DW, 8192, WEFT_BF16, "sm_90", "gemm"},
    {"Hopper: gathered and gated", FIRST, 8192, WEFT_BF16, "sm_90a", "hopper_gemm"},
    {"Hopper: the same, MXFP4", FIRST, 8192, WEFT_MXFP4, "sm_90a", "hopper_gemm"},
    {"Hopper: second product", SECOND, 8192, WEFT_BF16, "sm_90a", "hopper_gemm"},
    {"Hopper: transposed, FP8", SECOND_DX, 8192, WEFT_FP8_B128, "sm_90a", "hopper_gemm"},
    {"Hopper: weight gradient", FIRST_DW, 8192, WEFT_BF16, "sm_90a", "hopper_gemm"},
    {"one token, MXFP4", FIRST, 1, WEFT_MXFP4, "sm_90a", "gemv"},
};

static void lower(role as, int64_t tokens, weft_dtype storage, const char *target, lowered *out) {
    static const char *const nodes[] = {
        [FIRST] = "expert_matmul(x=token, w=w, gathers=true",
        [SECOND] = "expert_matmul(x=row, w=w, weights=g, combines=true",
        [SECOND_DX] = "expert_matmul(x=token, w=w, gathers=true, w_layout=io",
        [FIRST_DW] = "grouped_weight_gradient(left=row, right=token, gathers_right=true"};
    lowered_open(&(job_shape){.text = text_of("token: bf16[1,8]; row: bf16[1,2,8]; w: bf16[3,8,8];"
                                              "c: i32[3]; s: i32[1,2]; g: f32[1,2];"
                                              "y = %s, counts=c, slots=s, rows=s)",
                                              nodes[as])},
                 out);
    if (as == FIRST) {
        add_silu_gate(&out->formula);
        out->node.attrs[WEFT_GROUPED_EPILOGUE].expr = &out->formula;
        out->node.attrs[WEFT_GROUPED_PAIRING].integer = WEFT_HALVES;
    }
    lowered_enlarge(out, (int64_t[]){[1] = tokens, [2] = TOP_K, [3] = EXPERTS, [8] = WIDTH});
    out->call.storage[WEFT_GROUPED_W] = storage;
    lowered_lower(out, target);
}

static void fits_without_spills(void **state) {
    const expert_case *row = *state;
    lowered node;
    lower(row->role, row->tokens, row->storage, row->target, &node);
    assert_string_equal(node.lowering.launches.items[0].recipe.name, row->kernel);
    assert_int_equal(node.lowering.forms[WEFT_GROUPED_W], row->storage);
    assert_fits_without_spills(&node.lowering.launches.items[0], &node.target);
    lowered_release(&node);
}

static void combining_holds_only_a_panel_of_the_rows(void **state) {
    (void)state;
    enum { TOKENS = 1 << 16 };
    lowered node;
    lower(SECOND, TOKENS, WEFT_BF16, "sm_90a", &node);
    assert_in_range(node.lowering.scratch_bytes, 1, (int64_t)TOKENS * TOP_K * WIDTH * 2 / 8);
    lowered_release(&node);
}

int main(void) {
    const struct CMUnitTest memory[] = {cmocka_unit_test(combining_holds_only_a_panel_of_the_rows)};
    return RUN_TABLE(cases, fits_without_spills) + cmocka_run_group_tests(memory, NULL, NULL);
}
