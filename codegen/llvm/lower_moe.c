/* Routing, sorting, and the moves of rows around an expert layer's products. */
#include "codegen/llvm/lower.h"
#include "graph/ops/grouped.h"
#include "graph/ops/moe.h"
#include "kernels_src/cpu/moe_args.h"

#include <assert.h>

static_assert((int)CPU_SIGMOID_TOPK == (int)WEFT_SIGMOID_TOPK &&
                  (int)CPU_TOPK_SOFTMAX == (int)WEFT_TOPK_SOFTMAX,
              "kernels number the scores as the operator does");

enum { IN = WEFT_SLOT_IN, OUT = WEFT_SLOT_OUT };

weft_status weft_cpu_lower_route(weft_lowering *lowering) {
    weft_routing job = weft_call_routing(lowering->call);
    cpu_moe_config config = {job.dtype};
    cpu_route_args args = {.tokens = job.tokens,
                           .experts = job.experts,
                           .top_k = job.top_k,
                           .groups = job.groups,
                           .top_groups = job.top_groups,
                           .group_top = job.group_top,
                           .score = job.score,
                           .normalize = job.normalize,
                           .scale = (float)job.scale};
    static const weft_pointer forward[] = {
        WEFT_POINTER(cpu_route_args, logits, IN + WEFT_ROUTE_LOGITS),
        WEFT_POINTER(cpu_route_args, bias, IN + WEFT_ROUTE_BIAS),
        WEFT_POINTER(cpu_route_args, indices, OUT + WEFT_ROUTE_INDICES),
        WEFT_POINTER(cpu_route_args, weights, OUT + WEFT_ROUTE_WEIGHTS),
    };
    static const weft_pointer backward[WEFT_COUNT(forward)] = {
        WEFT_POINTER(cpu_route_args, logits, IN + WEFT_ROUTE_LOGITS),
        WEFT_POINTER(cpu_route_args, indices, IN + WEFT_ROUTE_CHOSEN),
        WEFT_POINTER(cpu_route_args, weights, IN + WEFT_ROUTE_DY),
        WEFT_POINTER(cpu_route_args, dlogits, OUT),
    };
    int64_t vectors = cpu_route_vectors(job.experts);
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_moe_route,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, forward),
        .tasks = weft_cpu_tasks(lowering, job.tokens, (vectors + 8) * (20 + 3 * job.top_k)),
        .workspace_bytes = CPU_ROUTE_ARRAYS * vectors * WEFT_VECTOR_BYTES,
    };
    if (lowering->call->node->op == &weft_op_moe_route_backward) {
        launch.kernel = WEFT_CPU_moe_route_backward;
        launch.pointers = backward;
    }
    return weft_cpu_emit(lowering, &launch);
}

static cpu_row_move_args sizes_of(const weft_row_move *job) {
    return (cpu_row_move_args){.tokens = job->tokens,
                               .top_k = job->top_k,
                               .row_count = job->rows,
                               .width = job->width,
                               .bias_width = job->bias_width,
                               .by_row = job->by_row,
                               .first_expert = job->first_expert,
                               .filled_rows = job->filled_rows};
}

static weft_status spread(weft_lowering *lowering, const cpu_row_move_args *args,
                          const weft_pointer *pointers, size_t pointer_count) {
    weft_row_move job = weft_call_row_move(lowering->call);
    cpu_moe_config config = {job.dtype, job.pairing != WEFT_UNPAIRED,
                             job.pairing == WEFT_INTERLEAVED};
    weft_expr unused = {0};
    weft_expr_input(&unused, 0);
    const weft_expr *formula = job.formula ? job.formula : &unused;
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_moe_spread,
        WEFT_CPU_CONFIG(config),
        .formula = formula,
        .args = args,
        .args_size = sizeof *args,
        .pointers = pointers,
        .pointer_count = pointer_count,
        .tasks =
            weft_cpu_tasks(lowering, args->tokens * args->top_k,
                           (7 + formula->count) * cpu_vectors(args->width + args->bias_width + 1)),
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_sort(weft_lowering *lowering) {
    weft_sort job = weft_call_sort(lowering->call);
    weft_sort_tables tables = weft_call_sort_tables(lowering->call);
    int slots_slot = job.permutes ? WEFT_SLOT_SCRATCH : OUT + WEFT_SORT_SLOTS;
    int rows_slot = tables.rows_in_scratch ? WEFT_SLOT_SCRATCH : OUT + WEFT_SORT_ROWS;
    lowering->scratch_bytes = tables.scratch_bytes;
    cpu_sort_args args = {.rows = weft_slot_offset(tables.rows_offset),
                          .slot_count = job.slots,
                          .row_count = job.rows,
                          .experts = job.experts,
                          .first_expert = job.first_expert,
                          .all_experts = job.all_experts};
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_sort_args, indices, IN + job.indices_port),
        WEFT_POINTER(cpu_sort_args, slots, slots_slot),
        WEFT_POINTER(cpu_sort_args, counts, OUT + WEFT_SORT_COUNTS),
        WEFT_POINTER(cpu_sort_args, rows, rows_slot),
        WEFT_POINTER(cpu_sort_args, fault, WEFT_SLOT_FAULT),
    };
    weft_cpu_launch launch = {.kernel = WEFT_CPU_moe_sort,
                              WEFT_CPU_ARGS(args, pointers),
                              .tasks = 1,
                              .workspace_bytes = cpu_vectors(job.experts) * WEFT_VECTOR_BYTES};
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    if (!job.permutes)
        return WEFT_OK;

    weft_row_move move = weft_call_row_move(lowering->call);
    cpu_row_move_args copy = sizes_of(&move);
    copy.rows = args.rows;
    const weft_pointer copy_pointers[] = {
        WEFT_POINTER(cpu_row_move_args, x, IN + WEFT_PERMUTE_X),
        WEFT_POINTER(cpu_row_move_args, rows, rows_slot),
        WEFT_POINTER(cpu_row_move_args, slots, slots_slot),
        WEFT_POINTER(cpu_row_move_args, y, OUT + WEFT_PERMUTE_Y),
    };
    return spread(lowering, &copy, copy_pointers, WEFT_COUNT(copy_pointers));
}

/* A combination has the first three inputs and the first output; the others are then absent. */
static const weft_pointer row_pointers[] = {
    WEFT_POINTER(cpu_row_move_args, x, IN + WEFT_SPREAD_X),
    WEFT_POINTER(cpu_row_move_args, rows, IN + WEFT_SPREAD_ROWS),
    WEFT_POINTER(cpu_row_move_args, weights, IN + WEFT_SPREAD_WEIGHTS),
    WEFT_POINTER(cpu_row_move_args, slots, IN + WEFT_SPREAD_SLOTS),
    WEFT_POINTER(cpu_row_move_args, partner, IN + WEFT_SPREAD_PARTNER),
    WEFT_POINTER(cpu_row_move_args, dy, IN + WEFT_SPREAD_DY),
    WEFT_POINTER(cpu_row_move_args, bias, IN + WEFT_SPREAD_BIAS),
    WEFT_POINTER(cpu_row_move_args, indices, IN + WEFT_SPREAD_INDICES),
    WEFT_POINTER(cpu_row_move_args, y, OUT + WEFT_SPREAD_Y),
    WEFT_POINTER(cpu_row_move_args, dots, OUT + WEFT_SPREAD_DOTS),
    WEFT_POINTER(cpu_row_move_args, ids, OUT + WEFT_SPREAD_IDS),
    WEFT_POINTER(cpu_row_move_args, fault, WEFT_SLOT_FAULT),
};

weft_status weft_cpu_lower_spread(weft_lowering *lowering) {
    weft_row_move job = weft_call_row_move(lowering->call);
    cpu_row_move_args args = sizes_of(&job);
    return spread(lowering, &args, row_pointers, WEFT_COUNT(row_pointers));
}

/* Completes the launch of a kernel that adds about `terms` rows into each of `sums`. */
static weft_status add_rows(weft_lowering *lowering, weft_cpu_launch *launch, int64_t sums,
                            int64_t terms, int64_t width) {
    int64_t cycles = 6 * (terms + 1) * cpu_vectors(weft_min(width, CPU_MOE_COLUMNS));
    launch->tasks = weft_cpu_tasks(lowering, sums * weft_ceil_div(width, CPU_MOE_COLUMNS), cycles);
    launch->workspace_bytes = CPU_MOE_COLUMNS * sizeof(float);
    return weft_cpu_emit(lowering, launch);
}

weft_status weft_cpu_lower_combine(weft_lowering *lowering) {
    weft_row_move job = weft_call_row_move(lowering->call);
    cpu_moe_config config = {job.dtype, .out_dtype = lowering->call->out[0].dtype};
    cpu_row_move_args args = sizes_of(&job);
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_moe_combine, WEFT_CPU_CONFIG(config), WEFT_CPU_ARGS(args, row_pointers)};
    return add_rows(lowering, &launch, job.tokens, job.top_k, job.width);
}

weft_status weft_cpu_lower_bias_gradient(weft_lowering *lowering) {
    weft_grouped job = weft_call_grouped(lowering->call);
    cpu_moe_config config = {job.dtype};
    cpu_bias_gradient_args args = {.groups = job.groups,
                                   .first_group = job.first_group,
                                   .rows = job.rows,
                                   .width = job.features,
                                   .top_k = job.top_k,
                                   .gathers = job.gathers};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_bias_gradient_args, dy, IN + WEFT_GROUPED_X),
        WEFT_POINTER(cpu_bias_gradient_args, counts, IN + WEFT_GROUPED_COUNTS),
        WEFT_POINTER(cpu_bias_gradient_args, slots, IN + WEFT_GROUPED_SLOTS),
        WEFT_POINTER(cpu_bias_gradient_args, weights, IN + WEFT_GROUPED_WEIGHTS),
        WEFT_POINTER(cpu_bias_gradient_args, dbias, OUT),
        WEFT_POINTER(cpu_bias_gradient_args, fault, WEFT_SLOT_FAULT),
    };
    weft_cpu_launch launch = {.kernel = WEFT_CPU_moe_bias_gradient,
                              WEFT_CPU_CONFIG(config),
                              WEFT_CPU_ARGS(args, pointers)};
    return add_rows(lowering, &launch, job.groups, job.likely_rows / job.groups, job.features);
}
