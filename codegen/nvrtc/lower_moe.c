/* Routing, sorting, and the moves of rows around an expert layer's products. */
#include "codegen/nvrtc/combine.h"
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/grouped.h"
#include "graph/ops/moe.h"
#include "kernels_src/cuda/moe_args.h"

#include <assert.h>

static_assert((int)WEFT_CUDA_SIGMOID_TOPK == (int)WEFT_SIGMOID_TOPK &&
                  (int)WEFT_CUDA_TOPK_SOFTMAX == (int)WEFT_TOPK_SOFTMAX,
              "kernels number the scores as the operator does");

enum { WARP = 32, WARPS = WEFT_NVRTC_THREADS / WARP };

/* Up to this many slots, one block sorts faster than three launches would. */
enum { SLOTS_OF_ONE_BLOCK = 2048 };
/* More chunks count faster and scan slower. */
enum { LEAST_CHUNK_SLOTS = 256, MOST_CHUNKS = 256, MOST_TALLIES = 1 << 22 };

/* The size is part of the recipe, so rounding it up lets most routers share one kernel. */
enum { ROUTE_SHARED_STEP = 16 << 10 };

static weft_status fit_keys(weft_instance *instance, const weft_routing *job, int shared_bytes) {
    int64_t warp_bytes = (job->experts + job->groups) * (int64_t)sizeof(int32_t);
    WEFT_EXPECT(warp_bytes <= shared_bytes, WEFT_E_UNSUPPORTED,
                "the scores of %lld experts do not fit in this card's shared memory",
                (long long)job->experts);
    int64_t warps = weft_min(WARPS / 2, shared_bytes / warp_bytes);
    instance->threads = (int)warps * WARP;
    instance->shared_bytes =
        (int)weft_min(weft_round_up(warps * warp_bytes, ROUTE_SHARED_STEP), shared_bytes);
    return WEFT_OK;
}

weft_status weft_nvrtc_lower_route(weft_lowering *lowering) {
    weft_routing job = weft_call_routing(lowering->call);
    bool forward = lowering->call->node->op == &weft_op_moe_route;
    weft_cuda_route_args args = {.tokens = job.tokens,
                                 .top_k = (int)job.top_k,
                                 .groups = (int)job.groups,
                                 .top_groups = (int)job.top_groups,
                                 .group_top = (int)job.group_top,
                                 .score = (int)job.score,
                                 .normalize = job.normalize,
                                 .scale = (float)job.scale};
    weft_instance instance = WEFT_INSTANCE(forward ? "moe_route" : "moe_route_backward", args);
    if (forward) {
        WEFT_RETURN_IF(fit_keys(&instance, &job, lowering->target->shared_bytes));
        weft_instance_input(&instance, &args.bias, WEFT_ROUTE_BIAS);
        weft_instance_output(&instance, &args.indices, WEFT_ROUTE_INDICES);
        weft_instance_output(&instance, &args.weights, WEFT_ROUTE_WEIGHTS);
    } else {
        weft_instance_input(&instance, &args.indices, WEFT_ROUTE_CHOSEN);
        weft_instance_input(&instance, &args.weights, WEFT_ROUTE_DY);
        weft_instance_output(&instance, &args.dlogits, 0);
    }
    args.experts = weft_instance_size(&instance, job.experts, "the number of experts");
    weft_instance_input(&instance, &args.logits, WEFT_ROUTE_LOGITS);
    weft_instance_type(&instance, "T", job.dtype);
    return weft_instance_launch_threads(&instance, lowering, job.tokens * WARP);
}

static void point_at_tables(weft_instance *instance, const weft_call *call, void *slots,
                            void *rows) {
    weft_sort_tables tables = weft_call_sort_tables(call);
    weft_instance_point(
        instance, slots,
        weft_call_sort(call).permutes ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_SORT_SLOTS, 0);
    weft_instance_point(instance, rows,
                        tables.rows_in_scratch ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_SORT_ROWS,
                        tables.rows_offset);
}

static weft_status sort_steps(weft_lowering *lowering, int steps, int64_t chunk_slots,
                              int64_t threads) {
    weft_sort job = weft_call_sort(lowering->call);
    weft_cuda_sort_args args = {.row_count = (int)job.rows,
                                .experts = (int)job.experts,
                                .first_expert = (int)job.first_expert,
                                .all_experts = (int)job.all_experts,
                                .chunks = (int)weft_ceil_div(job.slots, chunk_slots),
                                .chunk_slots = (int)chunk_slots,
                                .steps = steps};
    int64_t tallies = weft_call_sort_tables(lowering->call).scratch_bytes;
    lowering->scratch_bytes =
        tallies + ((args.chunks + 1) * job.experts + 1) * (int64_t)sizeof(int32_t);
    weft_instance instance = WEFT_INSTANCE("moe_sort", args);
    args.slot_count = weft_instance_size(&instance, job.slots, "the number of slots");
    weft_instance_input(&instance, &args.indices, job.indices_port);
    point_at_tables(&instance, lowering->call, &args.slots, &args.rows);
    weft_instance_output(&instance, &args.counts, WEFT_SORT_COUNTS);
    weft_instance_point(&instance, &args.tallies, WEFT_SLOT_SCRATCH, tallies);
    weft_instance_point(&instance, &args.fault, WEFT_SLOT_FAULT, 0);
    return weft_instance_launch_threads(&instance, lowering, threads);
}

static weft_status sort(weft_lowering *lowering, const weft_sort *job) {
    bool is_small = job->slots <= SLOTS_OF_ONE_BLOCK;
    int64_t chunks = is_small ? WARPS : weft_min(job->slots / LEAST_CHUNK_SLOTS, MOST_CHUNKS);
    chunks = weft_min(chunks, MOST_TALLIES / weft_max(job->experts, 1));
    int64_t chunk_slots = weft_round_up(weft_max(weft_ceil_div(job->slots, chunks), 1), WARP);
    if (is_small)
        return sort_steps(lowering,
                          WEFT_CUDA_SORT_COUNT | WEFT_CUDA_SORT_SCAN | WEFT_CUDA_SORT_PLACE,
                          chunk_slots, 1);
    WEFT_RETURN_IF(sort_steps(lowering, WEFT_CUDA_SORT_COUNT, chunk_slots, chunks * WARP));
    WEFT_RETURN_IF(sort_steps(lowering, WEFT_CUDA_SORT_SCAN, chunk_slots, 1));
    return sort_steps(lowering, WEFT_CUDA_SORT_PLACE, chunk_slots, job->slots);
}

/* Completes an instance whose tables have been pointed at. */
static weft_status spread(weft_instance *instance, weft_lowering *lowering,
                          weft_cuda_spread_args *args) {
    weft_row_move job = weft_call_row_move(lowering->call);
    args->row_count = job.rows;
    args->slot_count = weft_instance_size(instance, job.tokens * job.top_k, "the number of slots");
    args->top_k = (int)job.top_k;
    args->width = weft_instance_size(instance, job.width, "the width");
    args->bias_width = weft_instance_size(instance, job.bias_width, "the width");
    args->by_row = job.by_row;
    args->first_expert = (int)job.first_expert;
    args->filled_rows = (int)job.filled_rows;
    weft_instance_input(instance, &args->x, WEFT_SPREAD_X);
    weft_instance_output(instance, &args->y, WEFT_SPREAD_Y);
    weft_instance_point(instance, &args->fault, WEFT_SLOT_FAULT, 0);
    weft_instance_type(instance, "T", job.dtype);
    weft_instance_int(instance, "run",
                      weft_nvrtc_run(job.width | job.bias_width, weft_nvrtc_full_run(job.dtype)));
    weft_instance_int(instance, "gated", job.pairing != WEFT_UNPAIRED);
    if (job.pairing) {
        weft_instance_int(instance, "interleaved", job.pairing == WEFT_INTERLEAVED);
        weft_instance_formula(instance, job.formula, NULL, 0);
    }
    return weft_instance_launch_threads(instance, lowering, (int64_t)args->slot_count * WARP);
}

weft_status weft_nvrtc_lower_sort(weft_lowering *lowering) {
    weft_sort job = weft_call_sort(lowering->call);
    WEFT_RETURN_IF(sort(lowering, &job));
    if (!job.permutes)
        return WEFT_OK;
    weft_cuda_spread_args args = {0};
    weft_instance instance = WEFT_INSTANCE("moe_spread", args);
    point_at_tables(&instance, lowering->call, &args.slots, &args.rows);
    return spread(&instance, lowering, &args);
}

weft_status weft_nvrtc_lower_spread(weft_lowering *lowering) {
    weft_cuda_spread_args args = {0};
    weft_instance instance = WEFT_INSTANCE("moe_spread", args);
    weft_instance_input(&instance, &args.rows, WEFT_SPREAD_ROWS);
    weft_instance_input(&instance, &args.weights, WEFT_SPREAD_WEIGHTS);
    weft_instance_input(&instance, &args.slots, WEFT_SPREAD_SLOTS);
    weft_instance_input(&instance, &args.partner, WEFT_SPREAD_PARTNER);
    weft_instance_input(&instance, &args.dy, WEFT_SPREAD_DY);
    weft_instance_input(&instance, &args.bias, WEFT_SPREAD_BIAS);
    weft_instance_input(&instance, &args.indices, WEFT_SPREAD_INDICES);
    weft_instance_output(&instance, &args.dots, WEFT_SPREAD_DOTS);
    weft_instance_output(&instance, &args.ids, WEFT_SPREAD_IDS);
    return spread(&instance, lowering, &args);
}

weft_status weft_nvrtc_lower_combine(weft_lowering *lowering) {
    weft_row_move job = weft_call_row_move(lowering->call);
    return weft_nvrtc_combine(lowering, &(weft_combination){.x_slot = WEFT_SLOT_IN + WEFT_COMBINE_X,
                                                            .rows_port = WEFT_COMBINE_ROWS,
                                                            .weights_port = WEFT_COMBINE_WEIGHTS,
                                                            .x_rows = job.rows,
                                                            .width = job.width,
                                                            .faults = true});
}

weft_status weft_nvrtc_lower_bias_gradient(weft_lowering *lowering) {
    weft_grouped job = weft_call_grouped(lowering->call);
    int run = weft_nvrtc_run(job.features, weft_nvrtc_full_run(job.dtype));
    weft_cuda_bias_gradient_args args = {.gathers = job.gathers};
    weft_instance instance = WEFT_INSTANCE("moe_bias_gradient", args);
    args.width = weft_instance_size(&instance, job.features, "the width");
    args.groups.count = weft_instance_size(&instance, job.counted_groups, "the number of experts");
    args.groups.first_held = (int)job.first_group;
    args.groups.rows = weft_instance_size(&instance, job.rows, "the number of rows");
    args.groups.top_k = (int)job.top_k;
    weft_instance_input(&instance, &args.groups.counts, WEFT_GROUPED_COUNTS);
    weft_instance_input(&instance, &args.groups.slots, WEFT_GROUPED_SLOTS);
    weft_instance_point(&instance, &args.groups.fault, WEFT_SLOT_FAULT, 0);
    weft_instance_input(&instance, &args.dy, WEFT_GROUPED_X);
    weft_instance_input(&instance, &args.weights, WEFT_GROUPED_WEIGHTS);
    weft_instance_output(&instance, &args.dbias, 0);
    weft_instance_type(&instance, "T", job.dtype);
    weft_instance_int(&instance, "run", run);
    return weft_instance_launch(
        &instance, lowering, job.groups * weft_ceil_div(job.features, (int64_t)WARP * run), 1, 1);
}
