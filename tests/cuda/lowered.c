#include "tests/cuda/lowered.h"

#include "codegen/nvrtc/image.h"
#include "graph/graph.h"
#include "graph/ops/linear.h"

#include <string.h>

void lowered_open(const job_shape *shape, lowered *out) {
    *out =
        (lowered){.lowering = {.call = &out->call, .target = &out->target, .arena = &out->arena}};
    job_sketch(shape, &out->job);
    assert_ok(weft_graph_bind(out->job.graph, &(int64_t){shape->queries}));
    out->node = out->job.graph->nodes.items[out->job.graph->nodes.count - 1];
    weft_node_call(out->job.graph, &out->node, 0, 1, &out->call);
}

static void enlarge(weft_type *types, int count, const int64_t *sizes) {
    for (weft_type *type = types; type < types + count; type++)
        for (int axis = 0; axis < type->rank; axis++)
            type->dims[axis] = sizes[type->dims[axis]];
}

void lowered_enlarge(lowered *node, const int64_t *sizes) {
    enlarge(node->call.in, WEFT_MAX_INPUTS, sizes);
    enlarge(node->call.out, WEFT_MAX_OUTPUTS, sizes);
}

void lowered_lower(lowered *node, const char *target) {
    assert_ok(weft_compiler_nvrtc.name_target(target, &node->target));
    assert_ok(weft_lower(&weft_compiler_nvrtc, &node->lowering));
    require(node->lowering.launches.count > 0);
}

void lowered_release(lowered *node) {
    free(node->lowering.launches.items);
    weft_arena_release(&node->arena);
    sketch_release(&node->job);
}

int add_silu_gate(weft_expr *formula) {
    int gate = weft_expr_input(formula, WEFT_EPILOGUE_PRODUCT);
    int silu = weft_expr_binary(formula, WEFT_TERM_MUL, gate,
                                weft_expr_unary(formula, WEFT_TERM_SIGMOID, gate));
    return weft_expr_binary(formula, WEFT_TERM_MUL, silu,
                            weft_expr_input(formula, WEFT_EPILOGUE_UP));
}

/* The number before `unit` in the log, or 0. */
static long reported(const char *log, const char *unit) {
    const char *digits = strstr(log, unit);
    while (digits && digits > log && digits[-1] != ' ')
        digits--;
    return digits ? strtol(digits, NULL, 10) : 0;
}

void assert_fits_without_spills(const weft_launch *launch, const weft_target *target) {
    weft_bytes image = {0};
    char *log = NULL;
    assert_ok(weft_nvrtc_compile(target, &launch->recipe, &image, &log));
    assert_contains(log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
    assert_null(strstr(log, "Performance Loss"));
    assert_null(strstr(log, "warning"));
    assert_in_range(reported(log, " registers") * launch->block, 1, 65536);
    assert_null(strstr(log, "injected"));
    assert_in_range(reported(log, " bytes smem") + launch->shared_bytes, 0, target->shared_bytes);
    free(image.data);
    free(log);
}
