#include "codegen/nvrtc/product.h"

#include "codegen/nvrtc/product_maps.h"

#include <assert.h>

static_assert((int)WEFT_CUDA_MAX_EXTRAS == (int)WEFT_MAX_EXTRAS, "every extra needs a pointer");
static_assert(WEFT_HALVES == 1 && WEFT_INTERLEAVED == 2, "linear.cuh numbers pairings alike");

enum { FEW_ROWS = 16, FEWEST_STAGES = 3 };

typedef struct tile {
    int rows, features;
    /* Small tiles read more for each product. This is an estimate of their pace, in percent. */
    int pace;
    int warp_rows, warp_features, most_stages; /* Only for the tensor-core GEMM. */
} tile;

/* Whether only the device knows where each group's rows start. */
static bool is_ragged(const weft_nvrtc_product *product) {
    return product->grouping == WEFT_BY_COUNTS && !product->matmul.x_transposed;
}

/* Down all groups. An expert's last tile is half empty on average. */
static int64_t likely_row_tiles(const weft_nvrtc_product *product, int tile_rows) {
    int64_t rows = product->matmul.rows - product->spare_rows,
            busy = weft_min(product->groups, rows);
    return is_ragged(product) ? weft_max(busy, rows / tile_rows + busy / 2)
                              : product->groups * weft_ceil_div(rows, tile_rows);
}

/* Along the grid's x. At worst, every expert, and the rows past the counts, end in a tile of one.
 */
static int64_t most_row_tiles(const weft_nvrtc_product *product, int tile_rows) {
    int64_t rows = product->matmul.rows,
            busy = weft_min(product->groups + product->foreign_groups + 1, rows);
    return is_ragged(product) ? busy + (rows - busy) / tile_rows : weft_ceil_div(rows, tile_rows);
}

/* Whether reading the weights is all that takes time. Experts get unequal shares. */
static bool has_few_rows(const weft_nvrtc_product *product) {
    int64_t most =
        is_ragged(product) ? weft_max(product->groups * FEW_ROWS / 2, FEW_ROWS) : FEW_ROWS;
    return !product->matmul.x_transposed && product->matmul.rows - product->spare_rows <= most;
}

/* The tile with which the busiest multiprocessor finishes first. */
static tile quickest(const tile *shapes, size_t count, const weft_nvrtc_product *product,
                     const weft_target *target) {
    /* Parts of the depth will fill the card, and the tokens must not change the kernel. */
    bool in_parts = product->matmul.x_transposed && product->grouping == WEFT_UNGROUPED;
    int processors = in_parts ? 1 : target->processors;
    tile best = shapes[0];
    int64_t least_time = INT64_MAX;
    for (const tile *shape = shapes; shape < shapes + count; shape++) {
        int64_t tiles = likely_row_tiles(product, shape->rows) *
                        weft_ceil_div(product->matmul.features, shape->features);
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
    return (shape.rows + shape.features) * WEFT_NVRTC_TILE_DEPTH * 2;
}

static tile choose_gemm(weft_instance *instance, const weft_nvrtc_product *product,
                        weft_dtype weights, const weft_target *target) {
    static const tile thin = {FEW_ROWS, 64, .warp_rows = 16, .warp_features = 16, .most_stages = 5};
    static const tile shapes[] = {
        {64, 64, .pace = 40, .warp_rows = 32, .warp_features = 32, .most_stages = 5},
        {128, 128, .pace = 85, .warp_rows = 64, .warp_features = 32, .most_stages = 4},
        {128, 256, .pace = 100, .warp_rows = 64, .warp_features = 64, .most_stages = 4},
    };
    /* An operand that waits in registers gains nothing from more stages. Neither it nor a tile's
     * slots would fit beside the sums of the largest tile. */
    bool widens = weft_is_quantised(weights);
    bool reads_slots = product->matmul.x_transposed && (product->x_gathered || product->w_gathered);
    size_t usable = WEFT_COUNT(shapes) - (widens || reads_slots);
    while (usable > 1 && FEWEST_STAGES * stage_bytes(shapes[usable - 1]) > target->shared_bytes)
        usable--;
    tile shape = has_few_rows(product) ? thin : quickest(shapes, usable, product, target);
    int stages = (int)weft_min(widens ? FEWEST_STAGES : shape.most_stages,
                               target->shared_bytes / stage_bytes(shape));

    instance->kernel = "gemm";
    instance->threads =
        32 * (shape.rows / shape.warp_rows) * (shape.features / shape.warp_features);
    instance->shared_bytes = stages * stage_bytes(shape);
    weft_instance_int(instance, "warp_rows", shape.warp_rows);
    weft_instance_int(instance, "warp_features", shape.warp_features);
    weft_instance_int(instance, "stages", stages);
    return shape;
}

/* A map's coordinates have 32 bits, and it cannot be empty. */
static bool suits_wgmma(const weft_nvrtc_product *product, weft_dtype weights,
                        const weft_target *target) {
    const weft_matmul *matmul = &product->matmul;
    /* Its runs of codes are longer than the chunks in which those halves alternate. */
    if (weft_is_quantised(weights) && matmul->w_transposed && matmul->pairing == WEFT_HALVES)
        return false;
    return weft_nvrtc_has_wgmma(target) && !has_few_rows(product) && matmul->depth > 0 &&
           product->groups > 0 && matmul->rows <= 1 << 30;
}

static tile choose_hopper_gemm(weft_instance *instance, const weft_nvrtc_product *product,
                               weft_dtype weights, const weft_target *target) {
    static const tile shapes[] = {
        {128, 64, .pace = 50}, {128, 128, .pace = 80}, {128, 256, .pace = 100}};
    tile shape = quickest(shapes, WEFT_COUNT(shapes), product, target);
    if (target->candidate == WEFT_OTHER_TILES)
        shape.features = shape.features == 128 ? 256 : 128;
    weft_instance_persist(instance, "hopper_gemm");
    weft_nvrtc_map_product(instance, product, weights, shape.rows, shape.features);
    return shape;
}

static tile choose_plain_gemm(weft_instance *instance, const weft_nvrtc_product *product,
                              const weft_target *target) {
    static const tile shapes[] = {{64, 64, .pace = 60}, {128, 128, .pace = 100}};
    tile shape = quickest(shapes, WEFT_COUNT(shapes), product, target);
    instance->kernel = "plain_gemm";
    instance->shared_bytes = 4 * shape.rows * (shape.features + 16);
    weft_instance_int(instance, "aligned",
                      !product->matmul.x_transposed && product->matmul.depth % 4 == 0);
    return shape;
}

static bool suits_tensor_cores(const weft_matmul *matmul) {
    int64_t x_width = matmul->x_transposed ? matmul->rows : matmul->depth;
    int64_t w_width = !matmul->w_transposed            ? matmul->depth
                      : matmul->pairing == WEFT_HALVES ? matmul->columns
                                                       : matmul->features;
    return matmul->dtype != WEFT_F32 && x_width % 8 == 0 && w_width % 8 == 0;
}

/* The weights in 16 bytes. */
static int full_run(weft_dtype weights) {
    return weights == WEFT_MXFP4        ? 32
           : weft_is_quantised(weights) ? 16
                                        : weft_nvrtc_full_run(weights);
}

/* Sets the instance's kernel and what only that kernel needs. */
static tile choose_kernel(weft_instance *instance, const weft_nvrtc_product *product,
                          weft_dtype weights, const weft_target *target) {
    bool tensor_cores = target->candidate != WEFT_PLAIN && suits_tensor_cores(&product->matmul);
    if (tensor_cores && suits_wgmma(product, weights, target))
        return choose_hopper_gemm(instance, product, weights, target);
    if (!has_few_rows(product) || product->matmul.w_transposed)
        return tensor_cores ? choose_gemm(instance, product, weights, target)
                            : choose_plain_gemm(instance, product, target);
    /* Left to itself, ptxas saves registers by waiting for one load before it issues the next. */
    instance->resident = 2;
    if (tensor_cores) {
        instance->kernel = "gemv";
        weft_instance_int(instance, "depth_run", full_run(weights));
        return (tile){.rows = FEW_ROWS, .features = 16};
    }
    instance->kernel = "plain_gemv";
    weft_instance_int(instance, "depth_run",
                      weft_nvrtc_run(product->matmul.depth, (int)weft_min(full_run(weights), 8)));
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

/* Takes w as it is stored, and returns its type in memory. */
static weft_dtype add_weights(weft_instance *instance, weft_cuda_linear_args *args,
                              weft_lowering *lowering, const weft_matmul *matmul) {
    weft_instance_input(instance, &args->w, WEFT_LINEAR_W);
    /* In a weight's gradient the port holds tokens, even if they are a parameter. */
    if (matmul->x_transposed)
        return matmul->dtype;
    weft_quantised_layout layout = weft_lowering_keep_quantised(lowering, WEFT_LINEAR_W);
    if (!layout.encoding)
        return weft_nvrtc_keep_narrow(lowering, WEFT_LINEAR_W);
    weft_instance_point(instance, &args->scales, WEFT_SLOT_IN + WEFT_LINEAR_W,
                        layout.scales_offset);
    args->code_pitch = weft_instance_size(instance, layout.row_bytes, "a row of the weights");
    args->scale_pitch = (int)weft_min(layout.row_scales, args->code_pitch);
    return layout.encoding;
}

int weft_nvrtc_begin_product(weft_instance *instance, weft_cuda_linear_args *args,
                             weft_lowering *lowering, const weft_nvrtc_product *product) {
    const weft_matmul *matmul = &product->matmul;
    weft_dtype weights = add_weights(instance, args, lowering, matmul);
    tile shape = choose_kernel(instance, product, weights, lowering->target);

    weft_instance_input(instance, &args->x, WEFT_LINEAR_X);
    args->rows = matmul->rows;
    args->depth = weft_instance_size(instance, matmul->depth, "the depth");
    args->features = weft_instance_size(instance, matmul->features, "the number of features");
    args->y_pitch = args->columns = (int)weft_min(matmul->columns, args->features);
    args->row_tiles = weft_instance_size(instance, most_row_tiles(product, shape.rows),
                                         "the number of row tiles");
    args->feature_tiles = (int)weft_ceil_div(args->features, shape.features);

    weft_instance_type(instance, "T", matmul->dtype);
    weft_instance_type(instance, "W", weights);
    weft_instance_int(instance, "tile_rows", shape.rows);
    weft_instance_int(instance, "tile_features", shape.features);
    weft_instance_int(instance, "x_transposed", matmul->x_transposed);
    weft_instance_int(instance, "w_transposed", matmul->w_transposed);
    weft_instance_int(instance, "grouping", product->grouping);
    weft_instance_int(instance, "x_gathered", product->x_gathered);
    weft_instance_int(instance, "w_gathered", product->w_gathered);
    add_epilogue(instance, args, matmul);
    return shape.features;
}
