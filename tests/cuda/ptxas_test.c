/* What ptxas makes of the tensor-core kernels at production widths. It needs no driver.
 * Depths and token counts are run-time values, so small ones give the same kernels. */
#include "codegen/nvrtc/image.h"
#include "graph/graph.h"
#include "graph/ops/linear.h"
#include "tests/cuda/job.h"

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
#define EVERY_HOOK \
    .masked = true, .biased = true, .dropout = true, .options = ", softcap=30, softmax=off_by_one"

static const ptxas_case cases[] = {
    {"large GEMM", "gemm", PRODUCT(WEFT_BF16, 4096, 8, 4096), .only_target = "sm_90a"},
    {"large gated GEMM", "gemm", PRODUCT(WEFT_F16, 4096, 8, 4096), .gated = true},
    {"square GEMM", "gemm", PRODUCT(WEFT_BF16, 512, 8, 4096), .only_target = "sm_90a"},
    {"small GEMM", "gemm", PRODUCT(WEFT_BF16, 100, 8, 211), .only_target = "sm_80"},
    {"GEMV", "gemv", PRODUCT(WEFT_BF16, 1, 8, 4096), .gated = true},
    {"causal", "flash_attention", {WEFT_BF16, PREFILL, WIDTHS(128, 128), .causal = true}},
    {"paged prefill",
     "flash_attention",
     {WEFT_BF16, PREFILL, WIDTHS(128, 128), .paged = true},
     .only_target = "sm_90a"},
    {"decode", "flash_attention", {WEFT_BF16, DECODE, WIDTHS(128, 128)}},
    {"key mask",
     "flash_attention",
     {WEFT_F16, PREFILL, WIDTHS(128, 128), .masked = true},
     .only_target = "sm_90a"},
    {"packed, with a sink",
     "flash_attention",
     {WEFT_BF16, PACKED, WIDTHS(128, 128), .options = ", softmax=off_by_one"},
     .only_target = "sm_90a"},
    {"every hook",
     "flash_attention",
     {WEFT_BF16, PACKED, WIDTHS(128, 128), EVERY_HOOK},
     .only_target = "sm_90a"},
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
};

static void add_gate(weft_node *node, weft_call *call, weft_expr *formula) {
    int gate = weft_expr_input(formula, WEFT_EPILOGUE_PRODUCT);
    int silu = weft_expr_binary(formula, WEFT_TERM_MUL, gate,
                                weft_expr_unary(formula, WEFT_TERM_SIGMOID, gate));
    int gated =
        weft_expr_binary(formula, WEFT_TERM_MUL, silu, weft_expr_input(formula, WEFT_EPILOGUE_UP));
    weft_expr_binary(formula, WEFT_TERM_ADD, gated, weft_expr_input(formula, WEFT_EPILOGUE_EXTRA));
    node->op = &weft_op_fused_linear;
    node->attrs[WEFT_LINEAR_EPILOGUE].expr = formula;
    node->attrs[WEFT_LINEAR_PAIRING].integer = WEFT_HALVES;
    call->out[0].dims[1] /= 2;
    call->in[WEFT_LINEAR_EXTRA] = call->out[0];
}

/* The number before `unit` in the log, or 0. */
static long reported(const char *log, const char *unit) {
    const char *digits = strstr(log, unit);
    while (digits && digits > log && digits[-1] != ' ')
        digits--;
    return digits ? strtol(digits, NULL, 10) : 0;
}

static void check_launch(const weft_launch *launch, const weft_target *target) {
    weft_bytes image = {0};
    char *log = NULL;
    assert_ok(weft_nvrtc_compile(target, &launch->recipe, &image, &log));
    assert_contains(log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
    assert_null(strstr(log, "Performance Loss"));
    assert_null(strstr(log, "warning"));
    assert_in_range(reported(log, " registers") * launch->block, 1, 65536);
    assert_in_range(reported(log, " bytes smem") + launch->shared_bytes, 1, target->shared_bytes);
    free(image.data);
    free(log);
}

static void check_target(const ptxas_case *row, const weft_call *call, const char *name) {
    weft_target target;
    weft_arena arena = {0};
    assert_ok(weft_compiler_nvrtc.name_target(name, &target));
    weft_lowering lowering = {.call = call, .target = &target, .arena = &arena};
    assert_ok(weft_lower(&weft_compiler_nvrtc, &lowering));
    require(lowering.launches.count > 0);
    assert_string_equal(lowering.launches.items[0].recipe.name, row->kernel);
    check_launch(&lowering.launches.items[0], &target);
    free(lowering.launches.items);
    weft_arena_release(&arena);
}

static void fits_without_spills(void **state) {
    static const char *const targets[] = {"sm_80", "sm_89", "sm_90a"};
    const ptxas_case *row = *state;
    sketch job;
    job_sketch(&row->shape, &job);
    assert_ok(weft_graph_bind(job.graph, NULL));
    weft_node node = job.graph->nodes.items[0];
    weft_call call;
    weft_expr formula = {0};
    weft_node_call(job.graph, &node, 0, 1, &call);
    if (row->gated)
        add_gate(&node, &call, &formula);
    for (size_t i = 0; i < WEFT_COUNT(targets); i++) {
        if (!row->only_target || strcmp(row->only_target, targets[i]) == 0)
            check_target(row, &call, targets[i]);
    }
    sketch_release(&job);
}

int main(void) {
    return RUN_TABLE(cases, fits_without_spills);
}
