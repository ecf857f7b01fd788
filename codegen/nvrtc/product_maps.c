#include "codegen/nvrtc/product_maps.h"

/* Each group's `rows` by `width` elements in memory. Steps count rows. */
typedef struct matrix {
    int64_t rows, width, groups;
    int64_t first_row, row_step, group_step;
    int sides; /* 2 if a tile has rows of both halves by turns. */
} matrix;

/* See PanelLayout::copy. */
static void add_map(weft_instance *instance, int port, matrix of, int box_rows) {
    uint64_t pitch = 2 * (uint64_t)of.width, side_rows = (uint64_t)(of.rows / of.sides);
    uint64_t step = pitch * (uint64_t)of.row_step;
    weft_instance_map(
        instance, port, WEFT_SLOT_IN + port, of.first_row * (int64_t)pitch,
        &(weft_cuda_tensor_map){
            .dims = {(uint64_t)of.width, (uint64_t)of.sides, side_rows, (uint64_t)of.groups},
            .byte_strides = {of.sides > 1 ? step * side_rows : step, step,
                             pitch * (uint64_t)of.group_step},
            .box = {WEFT_NVRTC_TILE_DEPTH, (unsigned)of.sides, (unsigned)(box_rows / of.sides), 1},
            .element_bytes = 2});
}

/* An operand with rows for tokens, in which those of all heads alternate. */
static matrix of_tokens(const weft_nvrtc_product *product, int64_t rows, int64_t width) {
    int64_t heads = product->grouping == WEFT_BY_HEAD ? product->groups : 1;
    return (matrix){rows, width, heads, .row_step = heads, .group_step = 1, .sides = 1};
}

static matrix of_weights(const weft_nvrtc_product *product) {
    const weft_matmul *matmul = &product->matmul;
    int64_t rows = matmul->w_transposed ? matmul->depth : matmul->features;
    return (matrix){.rows = rows,
                    .width = matmul->w_transposed ? matmul->features : matmul->depth,
                    .groups = product->groups,
                    .first_row = product->w_first_row,
                    .row_step = 1,
                    .group_step = weft_max(product->w_group_rows, rows),
                    .sides = matmul->pairing == WEFT_HALVES ? 2 : 1};
}

void weft_nvrtc_map_product(weft_instance *instance, const weft_nvrtc_product *product,
                            weft_dtype weights, int tile_rows, int tile_features) {
    const weft_matmul *matmul = &product->matmul;
    /* A box would run on into the next expert's tokens, where the depth needs zeros. */
    bool ragged_depth = matmul->x_transposed && product->grouping == WEFT_BY_COUNTS;
    bool x_mapped = !ragged_depth && !product->x_gathered;
    bool w_mapped = !ragged_depth && !weft_is_quantised(weights) &&
                    !(matmul->w_transposed && matmul->pairing == WEFT_HALVES);
    weft_instance_int(instance, "x_mapped", x_mapped);
    weft_instance_int(instance, "w_mapped", w_mapped);
    if (x_mapped && matmul->x_transposed)
        add_map(instance, WEFT_LINEAR_X, of_tokens(product, matmul->depth, matmul->rows),
                WEFT_NVRTC_TILE_DEPTH);
    else if (x_mapped)
        add_map(instance, WEFT_LINEAR_X, of_tokens(product, matmul->rows, matmul->depth),
                tile_rows);
    if (w_mapped)
        add_map(instance, WEFT_LINEAR_W,
                matmul->x_transposed ? of_tokens(product, matmul->depth, matmul->features)
                                     : of_weights(product),
                matmul->w_transposed ? WEFT_NVRTC_TILE_DEPTH : tile_features);
}
