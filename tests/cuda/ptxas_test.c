/* What ptxas makes of the `mma.sync` kernels at production widths. It needs no driver.
 * Depths and token counts are run-time values, so small ones give the same kernels. */
#include "graph/graph.h"
#include "graph/ops/linear.h"
#include "tests/cuda/lowered.h"

#include <string.h>

typedef struct ptxas_case {
    const char *name;
    const char *kernel;
    job_shape shape;
    bool gated; /* With a GLU and a residual in the epilogue. */
    const char *only_target;
} ptxas_case;

#define PREFILL .queries = 32, .keys = 64, .heads = 4, .kv_heads = 1
#define DECODE .queries = 1, .keys = 64, .heads = 4, .kv_heads = 1, .paged = true
#define WIDTHS(key, value) .key_width = (key), .value_width = (value)
#define PACKED PREFILL, .sequences = 2
#define BACKWARD PREFILL, .backward = true
#define LATENT WIDTHS(576, 512), .latent = true
#define EVERY_HOOK \
    .masked = true, .biased = true, .dropout = true, .options = ", softcap=30, softmax=off_by_one"

#define FP8_OPERANDS "x: f8e4m3[1,64,1,128]; g: f8e5m2[1,64,1,128]; l: f32[1,64,1]; s: f32[5];"
#define FP8_PORTS "q=x, k=x, v=x, causal=true, fp8=current, quantised_from=bf16, scales=s"

static const ptxas_case cases[] = {
    {"large GEMM", "gemm", PRODUCT(WEFT_BF16, 4096, 8, 4096), .only_target = "sm_90"},
    {"large gated GEMM", "gemm", PRODUCT(WEFT_F16, 4096, 8, 4096), .gated = true},
    {"square GEMM", "gemm", PRODUCT(WEFT_BF16, 512, 8, 4096), .only_target = "sm_90"},
    {"small GEMM", "gemm", PRODUCT(WEFT_BF16, 100, 8, 211), .only_target = "sm_80"},
    {"large input gradient", "gemm", INPUT_GRADIENT(bf16, 4096, 4096, 8), .only_target = "sm_90"},
    {"large weight gradient", "gemm", WEIGHT_GRADIENT(bf16, 8, 4096, 4096), .only_target = "sm_90"},
    {"plain weight gradient", "plain_gemm", WEIGHT_GRADIENT(f32, 8, 4096, 4096),
     .only_target = "sm_80"},
    {"sum",
     "sum",
     {.text = "x: bf16[8,4096]; s: f32[8,1]; y = sum(x0=x, x1=x, x2=s, x3=s, reduced=1)"},
     .only_target = "sm_90"},
    {"GEMV", "gemv", PRODUCT(WEFT_BF16, 1, 8, 4096), .gated = true},
    {"causal", "flash_attention", {WEFT_BF16, PREFILL, WIDTHS(128, 128), .causal = true}},
    {"paged prefill",
     "flash_attention",
     {WEFT_BF16, PREFILL, WIDTHS(128, 128), .paged = true},
     .only_target = "sm_90"},
    {"decode", "flash_attention", {WEFT_BF16, DECODE, WIDTHS(128, 128)}},
    {"key mask",
     "flash_attention",
     {WEFT_F16, PREFILL, WIDTHS(128, 128), .masked = true},
     .only_target = "sm_90"},
    {"packed, with a sink",
     "flash_attention",
     {WEFT_BF16, PACKED, WIDTHS(128, 128), .options = ", softmax=off_by_one"},
     .only_target = "sm_90"},
    {"every hook",
     "flash_attention",
     {WEFT_BF16, PACKED, WIDTHS(128, 128), EVERY_HOOK},
     .only_target = "sm_90"},
    {"every hook, narrow",
     "flash_attention",
     {WEFT_F16, PACKED, WIDTHS(64, 64), EVERY_HOOK},
     .only_target = "sm_80"},
    {"every hook, widest",
     "flash_attention",
     {WEFT_BF16, PACKED, WIDTHS(256, 256), EVERY_HOOK},
     .only_target = "sm_89"},
    {"unequal widths",
     "flash_attention",
     {WEFT_BF16, PREFILL, WIDTHS(192, 128)},
     .only_target = "sm_80"},
    {"padded width",
     "flash_attention",
     {WEFT_BF16, PREFILL, WIDTHS(96, 96)},
     .only_target = "sm_89"},
    {"widest", "flash_attention", {WEFT_BF16, PREFILL, WIDTHS(256, 256)}, .only_target = "sm_89"},
    {"widest decode",
     "flash_attention",
     {WEFT_BF16, DECODE, WIDTHS(256, 256)},
     .only_target = "sm_89"},
    {"latent", "flash_attention", {WEFT_BF16, PREFILL, LATENT}, .only_target = "sm_89"},
    {"backward, narrow",
     "flash_backward",
     {WEFT_BF16, BACKWARD, WIDTHS(64, 64)},
     .only_target = "sm_90"},
    {"backward, narrow, in f16",
     "flash_backward",
     {WEFT_F16, BACKWARD, WIDTHS(64, 64)},
     .only_target = "sm_80"},
    {"backward", "flash_backward", {WEFT_BF16, BACKWARD, WIDTHS(128, 128)}, .only_target = "sm_90"},
    {"backward, in f16",
     "flash_backward",
     {WEFT_F16, BACKWARD, WIDTHS(128, 128)},
     .only_target = "sm_80"},
    {"backward, every hook",
     "flash_backward",
     {WEFT_BF16, BACKWARD, WIDTHS(128, 128), EVERY_HOOK},
     .only_target = "sm_90"},
    {"FP8",
     "flash_attention",
     {.text = FP8_OPERANDS "o = attention(" FP8_PORTS ")"},
     .only_target = "sm_89"},
    {"backward, FP8",
     "flash_backward",
     {.text = FP8_OPERANDS "dq,dk,dv = attention_backward(" FP8_PORTS ", dout=g, lse=l, delta=l)"},
     .only_target = "sm_89"},
    {"backward, latent", "flash_backward", {WEFT_BF16, BACKWARD, LATENT}, .only_target = "sm_89"},
};

static void add_gate(weft_node *node, weft_call *call, weft_expr *formula) {
    int gated = add_silu_gate(formula);
    weft_expr_binary(formula, WEFT_TERM_ADD, gated, weft_expr_input(formula, WEFT_EPILOGUE_EXTRA));
    node->op = &weft_op_fused_linear;
    node->attrs[WEFT_LINEAR_EPILOGUE].expr = formula;
    node->attrs[WEFT_LINEAR_PAIRING].integer = WEFT_HALVES;
    call->out[0].dims[1] /= 2;
    call->in[WEFT_LINEAR_EXTRA] = call->out[0];
}

static void lower(const job_shape *shape, bool gated, const char *target, lowered *out) {
    lowered_open(shape, out);
    if (gated)
        add_gate(&out->node, &out->call, &out->formula);
    lowered_lower(out, target);
}

static void fits_without_spills(void **state) {
    static const char *const targets[] = {"sm_80", "sm_89", "sm_90"};
    const ptxas_case *row = *state;
    for (size_t i = 0; i < WEFT_COUNT(targets); i++) {
        if (row->only_target && strcmp(row->only_target, targets[i]) != 0)
            continue;
        lowered node;
        lower(&row->shape, row->gated, targets[i], &node);
        const weft_launch *launches = node.lowering.launches.items;
        assert_string_equal(launches[0].recipe.name, row->kernel);
        for (size_t n = 0; n < node.lowering.launches.count; n++) {
            if (n == 0 || strcmp(launches[n].recipe.name, "flash_backward") == 0)
                assert_fits_without_spills(&launches[n], &node.target);
        }
        lowered_release(&node);
    }
}

/* One KV head has only 64 tiles of keys at the shorter length. */
static void backward_fills_the_card_in_bounded_memory(void **state) {
    (void)state;
    enum { WIDTH = 16, TILE_BYTES = 128 * 3 * WIDTH * 4 };
    for (int tokens = 8192; tokens <= 65536; tokens *= 8) {
        lowered node;
        lower(&(job_shape){WEFT_BF16, .queries = tokens, .keys = tokens, .heads = 2, .kv_heads = 1,
                           WIDTHS(WIDTH, WIDTH), .causal = true, .backward = true},
              false, "sm_90", &node);
        for (size_t n = 0; n < node.lowering.launches.count; n++) {
            const weft_launch *launch = &node.lowering.launches.items[n];
            if (strcmp(launch->recipe.name, "flash_backward") == 0)
                assert_true(launch->grid[0] * launch->grid[1] >=
                            2 * (int64_t)node.target.processors);
        }
        assert_in_range(node.lowering.scratch_bytes, 0, 4 * node.target.processors * TILE_BYTES);
        lowered_release(&node);
    }
}

int main(void) {
    const struct CMUnitTest grids[] = {cmocka_unit_test(backward_fills_the_card_in_bounded_memory)};
    return RUN_TABLE(cases, fits_without_spills) + cmocka_run_group_tests(grids, NULL, NULL);
}
