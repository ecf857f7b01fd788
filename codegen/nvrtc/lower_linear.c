/* Chooses the kernel and the tiles of a matrix product. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/linear.h"

#include <assert.h>

static_assert((int)WEFT_CUDA_MAX_EXTRAS == (int)WEFT_MAX_EXTRAS, "every extra needs a pointer");
static_assert(WEFT_HALVES == 1 && WEFT_INTERLEAVED == 2, "linear.cuh numbers pairings alike");

enum { FEW_ROWS = 16, TILE_DEPTH = 64, FEWEST_STAGES = 3 };

typedef struct tile {
    int rows, features;
    /* Small tiles read more for each product. This is an estimate of their pace, in percent. */
    int pace;
    int warp_rows, warp_features, most_stages; /* Only for the tensor-core GEMM. */
} tile;

/* The tile with which the busiest multiprocessor finishes first. */
static tile quickest(const tile *shapes, size_t count, const weft_matmul *product,
                     const weft_target *target) {
    /* Parts of the depth will fill the card, and the tokens must not change the kernel. */
    int processors = product->x_transposed ? 1 : target->processors;
    tile best = shapes[0];
    int64_t least_time = INT64_MAX;
    for (const tile *shape = shapes; shape < shapes + count; shape++) {
        int64_t tiles = weft_ceil_div(product->rows, shape->rows) *
                        weft_ceil_div(product->features, shape->features);
        int64_t tile_time = shape->rows * shape->features / shape->pace;
        int64_t time = weft_ceil_div(tiles, processors) * tile_time;
        if (time < least_time) {
            best = *shape;
            least_time = time;
        }
    }
    return best;
}

static int stage_bytes(tile shape) {
    return (shape.rows + shape.features) * TILE_DEPTH * 2;
}

static tile choose_gemm(weft_instance *instance, const weft_matmul *product,
                        const weft_target *target) {
    static const tile shapes[] = {
        {64, 64, .pace = 40, .warp_rows = 32, .warp_features = 32, .most_stages = 5},
        {128, 128, .pace = 85, .warp_rows = 64, .warp_features = 32, .most_stages = 4},
        {128, 256, .pace = 100, .warp_rows = 64, .warp_features = 64, .most_stages = 4},
    };
    size_t usable = WEFT_COUNT(shapes);
    while (usable > 1 && FEWEST_STAGES * stage_bytes(shapes[usable - 1]) > target->shared_bytes)
        usable--;
    tile shape = quickest(shapes, usable, product, target);
    int stages = (int)weft_min(shape.most_stages, target->shared_bytes / stage_bytes(shape));

    instance->kernel = "gemm";
    instance->threads =
        32 * (shape.rows / shape.warp_rows) * (shape.features / shape.warp_features);
    instance->shared_bytes = stages * stage_bytes(shape);
    weft_instance_int(instance, "warp_rows", shape.warp_rows);
    weft_instance_int(instance, "warp_features", shape.warp_features);
    weft_instance_int(instance, "stages", stages);
    return shape;
}

static tile choose_plain_gemm(weft_instance *instance, const weft_matmul *product,
                              const weft_target *target) {
    static const tile shapes[] = {{64, 64, .pace = 60}, {128, 128, .pace = 100}};
    tile shape = quickest(shapes, WEFT_COUNT(shapes), product, target);
    instance->kernel = "plain_gemm";
    instance->shared_bytes = 4 * shape.rows * (shape.features + 16);
    weft_instance_int(instance, "aligned", !product->x_transposed && product->depth % 4 == 0);
    return shape;
}

/* Sets the instance's kernel and what only that kernel needs. */
static tile choose_kernel(weft_instance *instance, const weft_matmul *product, weft_dtype weights,
                          const weft_target *target) {
    int64_t x_width = product->x_transposed ? product->rows : product->depth;
    int64_t w_width = product->w_transposed ? product->features : product->depth;
    bool tensor_cores = product->dtype != WEFT_F32 && x_width % 8 == 0 && w_width % 8 == 0;
    if (product->rows > FEW_ROWS || product->w_transposed)
        return tensor_cores ? choose_gemm(instance, product, target)
                            : choose_plain_gemm(instance, product, target);
    /* Left to itself, ptxas saves registers by waiting for one load before it issues the next. */
    instance->resident = 2;
    if (tensor_cores) {
        instance->kernel = "gemv";
        return (tile){.rows = FEW_ROWS, .features = 16};
    }
    instance->kernel = "plain_gemv";
    weft_instance_int(instance, "depth_run",
                      weft_nvrtc_run(product->depth, weft_nvrtc_full_run(weights)));
    return (tile){.rows = 4, .features = 16};
}

static void add_epilogue(weft_instance *instance, weft_cuda_linear_args *args,
                         const weft_matmul *product) {
    /* A thread reads at most four floats of the tile at once, which is free of bank conflicts. */
    int run = weft_nvrtc_run(product->columns, product->pairing == WEFT_UNPAIRED ? 4 : 2);
    weft_instance_operand extras[WEFT_MAX_EXTRAS] = {0};
    for (int k = 0; k < product->extra_count; k++) {
        const struct weft_matmul_extra *extra = &product->extras[k];
        extras[k] = (weft_instance_operand){extra->dtype, (int)extra->column_stride, 0};
        if (extra->column_stride)
            run = weft_nvrtc_run(extra->row_stride, run);
        args->extra_row_strides[k] = extra->row_stride;
        weft_instance_input(instance, &args->extras[k], WEFT_LINEAR_EXTRA + k);
    }
    weft_instance_type(instance, "Out", product->out_dtype);
    weft_instance_int(instance, "pairing", product->pairing);
    weft_instance_int(instance, "run", run);
    weft_instance_formula(instance, &product->epilogue, extras, product->extra_count);
}

/* A weight's gradient has few tiles and a long depth. This is the share of the depth with which the
 * busiest multiprocessor finishes first. */
static int64_t part_depth(int64_t depth, int64_t tiles, int processors) {
    /* An estimate of what it costs to write a tile and add it up later, as a depth. */
    enum { PART_COST = 256, MOST_WAVES = 4 };
    int64_t best = weft_max(depth, 1), least_time = weft_ceil_div(tiles, processors) * depth;
    for (int64_t parts = 2;
         parts * tiles <= (int64_t)MOST_WAVES * processors && parts * PART_COST <= depth; parts++) {
        int64_t share = weft_round_up(weft_ceil_div(depth, parts), TILE_DEPTH);
        int64_t time = weft_ceil_div(parts * tiles, processors) * (share + PART_COST);
        if (time < least_time) {
            best = share;
            least_time = time;
        }
    }
    return best;
}

weft_status weft_nvrtc_lower_linear(weft_lowering *lowering) {
    weft_matmul product = weft_call_matmul(lowering->call);
    weft_dtype weights = weft_nvrtc_keep_narrow(lowering, WEFT_LINEAR_W);
    weft_cuda_linear_args args = {.rows = product.rows};
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    tile shape = choose_kernel(&instance, &product, weights, lowering->target);

    args.depth = weft_instance_size(&instance, product.depth, "the depth");
    args.features = weft_instance_size(&instance, product.features, "the number of features");
    args.columns = (int)weft_min(product.columns, args.features);
    args.row_tiles = weft_instance_size(&instance, weft_ceil_div(product.rows, shape.rows),
                                        "the number of row tiles");
    args.feature_tiles = (int)weft_ceil_div(args.features, shape.features);
    int64_t tiles = (int64_t)args.row_tiles * args.feature_tiles, parts = 1;
    if (product.x_transposed) {
        args.part_depth = (int)part_depth(args.depth, tiles, lowering->target->processors);
        parts = weft_max(weft_ceil_div(args.depth, args.part_depth), 1);
    }
    weft_instance_input(&instance, &args.x, WEFT_LINEAR_X);
    weft_instance_input(&instance, &args.w, WEFT_LINEAR_W);
    weft_instance_input(&instance, &args.bias, WEFT_LINEAR_BIAS);
    weft_instance_point(&instance, &args.y, parts > 1 ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT, 0);

    weft_instance_type(&instance, "T", product.dtype);
    weft_instance_type(&instance, "W", weights);
    weft_instance_int(&instance, "tile_rows", shape.rows);
    weft_instance_int(&instance, "tile_features", shape.features);
    weft_instance_int(&instance, "x_transposed", product.x_transposed);
    weft_instance_int(&instance, "w_transposed", product.w_transposed);
    add_epilogue(&instance, &args, &product);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, tiles, parts, 1));
    if (parts == 1)
        return WEFT_OK;
    lowering->scratch_bytes = parts * weft_type_bytes(&lowering->call->out[0]);
    return weft_nvrtc_add_parts(lowering, parts, 0, 0);
}
