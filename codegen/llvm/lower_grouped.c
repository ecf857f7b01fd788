/* Grouped products. The counts are not known yet, so the kernels choose between GEMM and GEMV. */
#include "codegen/llvm/lower_linear.h"
#include "graph/ops/grouped.h"
#include "kernels_src/cpu/grouped_args.h"

/* Without its tokens, a product of up to this many rows counts as one token's choices. */
static const int64_t MAX_TYPICAL_TOP_K = 8;
/* Each block of sums costs a pass over all the rows, so panels join up to this many floats. */
static const int64_t MOST_SUMS = 1 << 21;

static bool has_one_token(const weft_grouped *job) {
    if (job->gathers || job->combines)
        return job->tokens == 1;
    return job->rows <= (job->by_head ? job->groups : weft_min(job->groups, MAX_TYPICAL_TOP_K));
}

static int64_t tasks_for(const weft_lowering *lowering, const weft_grouped *job) {
    int64_t matrices = job->sums_rows ? job->groups : weft_min(job->groups, job->likely_rows);
    return weft_cpu_tasks(lowering,
                          (job->likely_rows + WEFT_STREAMING_CYCLES * matrices + 1) *
                              cpu_vectors(job->columns),
                          (job->features / job->columns) * (job->depth + CPU_LANES));
}

static void choose_weight_gradient(const weft_lowering *lowering, const weft_grouped *job,
                                   cpu_linear_args *first, weft_cpu_launch *launch) {
    first->rows = job->features;
    launch->workspace_bytes = (int64_t)sizeof(cpu_gemm_workspace) +
                              weft_cpu_panels_bytes(lowering, weft_min(first->rows, CPU_GEMM_ROWS));
}

static void choose_product(const weft_lowering *lowering, const weft_grouped *job,
                           cpu_linear_config *config, cpu_linear_args *first,
                           weft_cpu_launch *launch) {
    config->rows_at_once = weft_cpu_rows_at_once(lowering, has_one_token(job));
    first->w = weft_slot_offset(job->w_first_row * first->w_row_bytes);
    first->scales = weft_slot_offset((int64_t)(uintptr_t)first->scales +
                                     job->w_first_row * first->scales_row_bytes);
    launch->workspace_bytes = weft_cpu_gemv_workspace(config);
    if (config->rows_at_once > 1)
        launch->workspace_bytes =
            weft_max(launch->workspace_bytes,
                     (int64_t)(sizeof(cpu_gemm_workspace) +
                               (job->gathers ? CPU_STAGED_FLOATS * sizeof(float) : 0)));
}

/* Each task reads all the rows, so a thread's first task is wide. Where there are panels to spare,
 * the last quarter of them are narrow tasks, which even out threads of unequal speed. */
static void choose_combine(const weft_lowering *lowering, const weft_grouped *job,
                           cpu_grouped_args *args, weft_cpu_launch *launch) {
    int64_t threads = weft_cpu_threads(lowering);
    launch->kernel = WEFT_CPU_grouped_combine;
    int64_t spare = weft_ceil_div(job->columns, CPU_STRIP) / (4 * threads);
    bool evens_out = launch->tasks > threads;
    args->wide_tasks = weft_min(launch->tasks, threads);
    args->narrow_columns = evens_out ? spare * threads * CPU_STRIP : 0;
    launch->tasks = args->wide_tasks + (evens_out ? weft_min(spare, 2) * threads : 0);
    args->tokens = job->tokens;
    args->sums_offset = launch->workspace_bytes;
    int64_t panel_sums = weft_min(job->tokens, CPU_COMBINED_TOKENS) * CPU_STRIP;
    args->sums_capacity = weft_min(panel_sums * weft_ceil_div(job->columns, CPU_STRIP), MOST_SUMS);
    launch->workspace_bytes += args->sums_capacity * (int64_t)sizeof(float);
}

weft_status weft_cpu_lower_grouped(weft_lowering *lowering) {
    weft_grouped job = weft_call_grouped(lowering->call);
    cpu_linear_config config = {
        .depth = job.sums_rows ? 0 : job.depth,
        .dtype = job.dtype,
        .out_dtype = job.out_dtype,
        .has_bias = job.has_bias,
        .halves = job.pairing == WEFT_UNPAIRED ? 1 : 2,
        .interleaved = job.pairing == WEFT_INTERLEAVED,
        .w_transposed = job.w_transposed || job.sums_rows,
        .x_transposed = job.sums_rows,
        .by_head = job.by_head,
        .gathers = job.gathers,
        .gathers_right = job.gathers_right,
        .combines = job.combines,
        .weighted = job.weighted,
        .keeps_products = job.keeps_products,
    };
    cpu_grouped_args args = {
        .first = {.columns = job.sums_rows ? job.depth : job.columns,
                  .block_rows = CPU_GEMM_ROWS,
                  .groups = job.groups,
                  .top_k = job.top_k},
        .rows = job.rows,
        .counted_groups = job.counted_groups,
        .first_group = job.first_group,
        .clears_spare_rows = !job.sums_rows && !job.skips_spare_rows,
        .w_group_rows = job.w_group_rows,
    };
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_grouped_args, first.x, WEFT_SLOT_IN + WEFT_GROUPED_X),
        WEFT_POINTER(cpu_grouped_args, first.w, WEFT_SLOT_IN + WEFT_GROUPED_W),
        WEFT_POINTER(cpu_grouped_args, first.scales, WEFT_SLOT_IN + WEFT_GROUPED_W),
        WEFT_POINTER(cpu_grouped_args, first.bias, WEFT_SLOT_IN + WEFT_GROUPED_BIAS),
        WEFT_POINTER(cpu_grouped_args, first.slots, WEFT_SLOT_IN + WEFT_GROUPED_SLOTS),
        WEFT_POINTER(cpu_grouped_args, first.slot_weights, WEFT_SLOT_IN + WEFT_GROUPED_WEIGHTS),
        WEFT_POINTER(cpu_grouped_args, first.y, WEFT_SLOT_OUT + WEFT_GROUPED_Y),
        WEFT_POINTER(cpu_grouped_args, first.products, WEFT_SLOT_OUT + WEFT_GROUPED_PRODUCTS),
        WEFT_POINTER(cpu_grouped_args, counts, WEFT_SLOT_IN + WEFT_GROUPED_COUNTS),
        WEFT_POINTER(cpu_grouped_args, fault, WEFT_SLOT_FAULT), /* Last, since heads have none. */
    };
    weft_cpu_launch launch = {WEFT_CPU_grouped, WEFT_CPU_CONFIG(config),
                              WEFT_CPU_ARGS(args, pointers), .formula = &job.epilogue,
                              .tasks = tasks_for(lowering, &job)};
    launch.pointer_count -= job.by_head;
    weft_cpu_keep_weights(lowering, WEFT_GROUPED_W, &config, &args.first);
    if (job.sums_rows)
        choose_weight_gradient(lowering, &job, &args.first, &launch);
    else
        choose_product(lowering, &job, &config, &args.first, &launch);
    if (job.combines)
        choose_combine(lowering, &job, &args, &launch);
    return weft_cpu_emit(lowering, &launch);
}
