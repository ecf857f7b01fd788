/* The CPU compiler's table, and what its rules share. */
#include "codegen/llvm/lower.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

#define SAME(a, b) ((int)(a) == (int)(b))
static_assert(SAME(CPU_F32, WEFT_F32) && SAME(CPU_F16, WEFT_F16) && SAME(CPU_BF16, WEFT_BF16) &&
                  SAME(CPU_I32, WEFT_I32) && SAME(CPU_F8E4M3, WEFT_F8E4M3) &&
                  SAME(CPU_F8E5M2, WEFT_F8E5M2),
              "kernels number dtypes as the API does");
static_assert(SAME(CPU_MAX_AXES, WEFT_MAX_RANK + 1) && SAME(CPU_MAX_OPERANDS, WEFT_MAX_INPUTS),
              "kernels have room for every map");
static_assert(sizeof(cpu_fault) == sizeof(weft_fault), "kernels write the runtime's fault");

/* A task should outlast its hand-off, and the cache misses on its inputs, many times over. */
static const double TASK_CYCLES = 8000;
/* Long jobs get several tasks a thread, so that one thread's delay is taken up by the others. */
static const double LONG_TASK_CYCLES = 2e5;
static const int64_t MAX_TASKS_PER_THREAD = 8;

int64_t weft_cpu_tasks(const weft_lowering *lowering, int64_t units, int64_t cycles) {
    int64_t threads = weft_cpu_threads(lowering);
    double total = (double)units * (double)cycles;
    if (threads == 1 || total < TASK_CYCLES)
        return weft_min(units, 1);
    if (total < TASK_CYCLES * (double)threads)
        return weft_min(units, (int64_t)(total / TASK_CYCLES));
    int64_t rounds = 1;
    while (rounds < MAX_TASKS_PER_THREAD && total > LONG_TASK_CYCLES * (double)(rounds * threads))
        rounds++;
    return weft_min(units, rounds * threads);
}

int64_t weft_cpu_even_parts(const weft_lowering *lowering, int64_t pieces) {
    int64_t threads = weft_cpu_threads(lowering), parts = 1;
    while (pieces * parts % threads != 0 && pieces * parts < 4 * threads)
        parts++;
    return parts;
}

int64_t weft_cpu_take_floats(weft_lowering *lowering, int64_t floats) {
    int64_t offset = lowering->scratch_bytes;
    lowering->scratch_bytes += cpu_vectors(floats) * WEFT_VECTOR_BYTES;
    return offset;
}

weft_dtype weft_keep_as_stored(weft_lowering *lowering, int port) {
    weft_dtype stored = lowering->call->storage[port];
    if (!weft_is_float(stored))
        return lowering->call->in[port].dtype;
    lowering->forms[port] = stored;
    return stored;
}

weft_recipe weft_cpu_recipe_of(const weft_cpu_launch *launch, weft_cpu_recipe *bytes) {
    *bytes = (weft_cpu_recipe){.kernel = launch->kernel};
    assert(launch->config_size <= sizeof bytes->config);
    if (launch->config)
        memcpy(bytes->config, launch->config, launch->config_size);
    if (launch->formula)
        bytes->formula = *launch->formula;
    size_t terms = (size_t)bytes->formula.count * sizeof(weft_term);
    return (weft_recipe){.name = weft_cpu_kernel_name(launch->kernel),
                         .data = bytes,
                         .size = offsetof(weft_cpu_recipe, formula.terms) + terms};
}

weft_status weft_cpu_emit(weft_lowering *lowering, const weft_cpu_launch *launch) {
    WEFT_EXPECT(launch->workspace_bytes <= INT_MAX, WEFT_E_UNSUPPORTED,
                "rows are too wide for the CPU's %s kernel", weft_cpu_kernel_name(launch->kernel));
    weft_cpu_recipe bytes;
    weft_launch generic = {
        .recipe = weft_cpu_recipe_of(launch, &bytes),
        .grid = {launch->tasks, 1, 1},
        .shared_bytes = (int)launch->workspace_bytes,
        .args = launch->args,
        .args_size = launch->args_size,
        .pointers = launch->pointers,
        .pointer_count = launch->pointer_count,
    };
    return weft_lowering_launch(lowering, &generic);
}

static const weft_lowering_rule rules[] = {
    {&weft_op_linear, weft_cpu_lower_linear},
    {&weft_op_fused_linear, weft_cpu_lower_linear},
    {&weft_op_linear_weight_gradient, weft_cpu_lower_linear},
    {&weft_op_grouped_matmul, weft_cpu_lower_grouped},
    {&weft_op_expert_matmul, weft_cpu_lower_grouped},
    {&weft_op_head_linear, weft_cpu_lower_grouped},
    {&weft_op_grouped_weight_gradient, weft_cpu_lower_grouped},
    {&weft_op_sum, weft_cpu_lower_sum},
    {&weft_op_reduce_sum, weft_cpu_lower_sum},
    {&weft_op_adamw, weft_cpu_lower_adamw},
    {&weft_op_embedding, weft_cpu_lower_embedding},
    {&weft_op_embedding_backward, weft_cpu_lower_embedding_backward},
    {&weft_op_rms_norm, weft_cpu_lower_norm},
    {&weft_op_layer_norm, weft_cpu_lower_norm},
    {&weft_op_norm_backward, weft_cpu_lower_norm_backward},
    {&weft_op_rope, weft_cpu_lower_rope},
    {&weft_op_glu_backward, weft_cpu_lower_glu_backward},
    {&weft_op_moe_route, weft_cpu_lower_route},
    {&weft_op_moe_route_backward, weft_cpu_lower_route},
    {&weft_op_moe_permute, weft_cpu_lower_sort},
    {&weft_op_moe_sort, weft_cpu_lower_sort},
    {&weft_op_moe_spread, weft_cpu_lower_spread},
    {&weft_op_moe_unpermute, weft_cpu_lower_combine},
    {&weft_op_moe_combine, weft_cpu_lower_combine},
    {&weft_op_grouped_bias_gradient, weft_cpu_lower_bias_gradient},
    {&weft_op_cross_entropy, weft_cpu_lower_loss},
    {&weft_op_cross_entropy_backward, weft_cpu_lower_loss_backward},
    {&weft_op_linear_cross_entropy, weft_lower_linear_loss},
    {&weft_op_class_statistics, weft_cpu_lower_class_statistics},
    {&weft_op_linear_class_statistics, weft_lower_linear_statistics},
    {&weft_op_linear_class_gradient, weft_lower_linear_class_gradient},
    {&weft_op_attention, weft_cpu_lower_attention},
    {&weft_op_attention_backward, weft_cpu_lower_attention_backward},
    {&weft_op_paged_attention, weft_cpu_lower_attention},
    {&weft_op_indexer, weft_cpu_lower_indexer},
    {&weft_op_merge_choices, weft_cpu_lower_merge_choices},
    {&weft_op_indexer_backward, weft_cpu_lower_indexer_backward},
    {&weft_op_cache_append, weft_cpu_lower_append},
    {&weft_op_sparse_attention, weft_cpu_lower_sparse},
    {&weft_op_sink_sparse_attention, weft_cpu_lower_sparse},
    {&weft_op_sparse_attention_backward, weft_cpu_lower_sparse_backward},
    {&weft_op_indexer_kl_loss, weft_cpu_lower_sparse_loss},
    {&weft_op_attention_merge, weft_cpu_lower_merge},
    {&weft_op_merge_parts, weft_cpu_lower_parts},
    {&weft_op_amax, weft_cpu_lower_amax},
    {&weft_op_delay_amax, weft_cpu_lower_delay},
    {&weft_op_fp8_scales, weft_cpu_lower_scales},
    {&weft_op_quantise, weft_cpu_lower_quantise},
    {&weft_op_quantise_blocks, weft_cpu_lower_quantise},
    {NULL, NULL},
};

const weft_compiler weft_compiler_llvm = {
    .name_target = weft_name_machine,
    .lower_map = weft_cpu_lower_map,
    .lower_moves = weft_cpu_lower_moves,
    .rules = rules,
    .fingerprint = weft_jit_fingerprint,
    .compile = weft_jit_compile,
};
