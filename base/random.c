#include "base/random.h"

#include "base/array.h"

#include <math.h>
#include <string.h>

/* The root mean square of all codes, times that of the factors by which scales vary. */
static const double MXFP4_SIZE = 2.93 * 1.25, FP8_SIZE = 100.5 * 1.04;

static DLTensor matrix_at(void *data, DLDataType dtype, int64_t *shape) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = 2, .dtype = dtype, .shape = shape};
}

void weft_random_matrix_place(weft_random_matrix *out, weft_quantised_layout layout, void *memory) {
    bool nibbles = layout.encoding == WEFT_MXFP4;
    DLDataType byte = {kDLUInt, 8, 1};
    *out = (weft_random_matrix){
        .layout = layout,
        .matrix = {matrix_at(memory, nibbles ? byte : weft_dtype_to_dlpack(WEFT_F8E4M3),
                             out->code_shape),
                   matrix_at((char *)memory + layout.scales_offset,
                             nibbles ? byte : weft_dtype_to_dlpack(WEFT_F32), out->scale_shape),
                   .block_rows = 1, .block_columns = layout.block},
        .code_shape = {layout.rows, nibbles ? layout.columns / 2 : layout.columns},
        .scale_shape = {layout.rows, layout.row_scales}};
}

static void draw_codes(uint8_t *codes, int64_t count, bool nibbles, uint64_t *state) {
    const uint64_t ones = 0x0101010101010101;
    for (int64_t i = 0; i < count; i += 8) {
        uint64_t bits = weft_random_bits(state);
        if (!nibbles) /* Only a NaN carries into the sign when 1 is added. */
            bits ^= ((bits & 0x7F * ones) + ones) >> 7 & ones;
        memcpy(codes + i, &bits, (size_t)weft_min(8, count - i));
    }
}

void weft_random_matrix_draw(const weft_random_matrix *random, int64_t first_row, int64_t rows,
                             double deviation, uint64_t seed) {
    bool nibbles = random->layout.encoding == WEFT_MXFP4;
    int64_t row_bytes = random->code_shape[1], row_scales = random->layout.row_scales;
    draw_codes((uint8_t *)random->matrix.codes.data + first_row * row_bytes, rows * row_bytes,
               nibbles, &seed);
    double exponent = fmax(1, fmin(127 + log2(deviation / MXFP4_SIZE), 252));
    void *scales = random->matrix.scales.data;
    for (int64_t i = first_row * row_scales; i < (first_row + rows) * row_scales; i++) {
        double uniform = weft_random_uniform(&seed);
        if (nibbles)
            ((uint8_t *)scales)[i] = (uint8_t)(exponent + uniform + 0.5);
        else
            weft_store(WEFT_F32, scales, i, deviation / FP8_SIZE * (1 + uniform / 2));
    }
}
