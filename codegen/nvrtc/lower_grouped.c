/* The grouped products of graph/ops/grouped.h, on the kernels of `linear`. */
#include "codegen/nvrtc/combine.h"
#include "codegen/nvrtc/product.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/grouped.h"

#include <assert.h>

static_assert((int)WEFT_GROUPED_X == (int)WEFT_LINEAR_X &&
                  (int)WEFT_GROUPED_W == (int)WEFT_LINEAR_W,
              "all products number their operands alike");

static weft_nvrtc_product product_of(const weft_grouped *job) {
    int64_t rows = job->by_head ? job->rows / job->groups : job->rows;
    weft_nvrtc_product product = {.grouping = job->by_head ? WEFT_BY_HEAD : WEFT_BY_COUNTS,
                                  .groups = job->groups,
                                  .w_group_rows = job->w_group_rows,
                                  .w_first_row = job->w_first_row,
                                  .x_gathered = job->gathers,
                                  .w_gathered = job->gathers_right};
    if (job->sums_rows) {
        assert(!job->weighted);
        product.matmul = (weft_matmul){.rows = job->features,
                                       .depth = rows,
                                       .features = job->depth,
                                       .columns = job->depth,
                                       .dtype = job->dtype,
                                       .out_dtype = WEFT_F32,
                                       .x_transposed = true,
                                       .w_transposed = true};
        weft_expr_input(&product.matmul.epilogue, WEFT_EPILOGUE_PRODUCT);
    } else {
        product.foreign_groups = job->counted_groups - job->groups;
        product.spare_rows = job->rows - job->likely_rows;
        product.matmul = (weft_matmul){.rows = rows,
                                       .depth = job->depth,
                                       .features = job->features,
                                       .columns = job->columns,
                                       .dtype = job->dtype,
                                       .out_dtype = job->combines ? job->dtype : job->out_dtype,
                                       .w_transposed = job->w_transposed,
                                       .pairing = job->pairing,
                                       .epilogue = job->epilogue};
    }
    return product;
}

static void add_groups(weft_instance *instance, weft_cuda_groups *groups, const weft_grouped *job) {
    groups->count = weft_instance_size(instance, job->counted_groups, "the number of groups");
    groups->first_held = (int)job->first_group;
    groups->held = (int)job->groups;
    groups->skips_spare_rows = job->skips_spare_rows;
    groups->w_rows = job->w_group_rows;
    groups->w_first_row = job->w_first_row;
    if (job->by_head)
        return;
    groups->rows = weft_instance_size(instance, job->rows, "the number of rows");
    groups->top_k = groups->rows ? (int)weft_max(job->top_k, 1) : 1;
    weft_instance_input(instance, &groups->counts, WEFT_GROUPED_COUNTS);
    weft_instance_input(instance, &groups->slots, WEFT_GROUPED_SLOTS);
    weft_instance_point(instance, &groups->fault, WEFT_SLOT_FAULT, 0);
}

/* Rows that are to be combined wait in scratch memory, a panel of the features at a time. Panels
 * are just wide enough that their last wave of blocks matters little. */
static int64_t panel_tiles(const weft_cuda_linear_args *args, const weft_target *target) {
    enum { WAVES = 16, MOST_PANELS = 8 };
    int64_t tiles = (int64_t)args->row_tiles * args->feature_tiles;
    int64_t panels = weft_min(tiles / ((int64_t)WAVES * target->processors), MOST_PANELS);
    return weft_ceil_div(args->feature_tiles, weft_max(panels, 1));
}

/* Launches the product for the features from `first` on, and sets `end` to where it stopped. */
static weft_status launch_panel(weft_lowering *lowering, const weft_grouped *job, int64_t first,
                                int64_t *end) {
    weft_nvrtc_product product = product_of(job);
    weft_cuda_linear_args args = {0};
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    int tile_features = weft_nvrtc_begin_product(&instance, &args, lowering, &product);
    add_groups(&instance, &args.groups, job);
    if (job->has_bias)
        weft_instance_input(&instance, &args.bias, WEFT_GROUPED_BIAS);
    if (job->keeps_products)
        weft_instance_output(&instance, &args.products, WEFT_GROUPED_PRODUCTS);
    weft_instance_point(&instance, &args.y, job->combines ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT, 0);

    *end = args.features;
    /* A GEMV's tiles are too brief to pay for more launches. */
    if (job->combines && instance.shared_bytes) {
        *end = weft_min(*end, first + panel_tiles(&args, lowering->target) * tile_features);
        args.first_feature = (int)first;
        args.y_pitch = (int)(*end - first);
        args.feature_tiles = (int)weft_ceil_div(args.y_pitch, tile_features);
    }
    return weft_instance_launch(&instance, lowering, (int64_t)args.row_tiles * args.feature_tiles,
                                job->by_head || job->sums_rows ? job->groups : 1, 1);
}

weft_status weft_nvrtc_lower_grouped(weft_lowering *lowering) {
    weft_grouped job = weft_call_grouped(lowering->call);
    int64_t end = 0;
    if (!job.combines)
        return launch_panel(lowering, &job, 0, &end);

    for (int64_t first = 0; first < job.features; first = end) {
        WEFT_RETURN_IF(launch_panel(lowering, &job, first, &end));
        weft_combination panel = {.x_slot = WEFT_SLOT_SCRATCH,
                                  .rows_port = WEFT_GROUPED_SLOT_ROWS,
                                  .weights_port = job.weighted ? WEFT_GROUPED_WEIGHTS : -1,
                                  .x_rows = job.rows,
                                  .width = end - first,
                                  .first_column = first};
        WEFT_RETURN_IF(weft_nvrtc_combine(lowering, &panel));
        lowering->scratch_bytes = weft_max(
            lowering->scratch_bytes, job.rows * panel.width * (int64_t)weft_dtype_size(job.dtype));
    }
    return WEFT_OK;
}
