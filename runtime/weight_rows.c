#include "runtime/weight_rows.h"

#include "base/file.h"
#include <math.h>
#include <string.h>

static int64_t bytes_of(const weft_weight_part *part, int64_t elements) {
    return part->dtype == WEFT_MXFP4 ? elements / 2
                                     : elements * (int64_t)weft_dtype_size(part->dtype);
}

static const uint8_t *row_at(const weft_weight_part *part, int64_t row) {
    return (const uint8_t *)part->data + bytes_of(part, row * part->row_stride);
}

const char *weft_rows_data(weft_weight_rows rows) {
    return (const char *)row_at(rows.part, rows.first);
}

static int64_t scales_per_row(const weft_weight_part *part) {
    return weft_ceil_div(part->columns, part->block_columns);
}

static int64_t first_scale_of(const weft_weight_part *part, int64_t row) {
    return row / part->block_rows * scales_per_row(part);
}

static int64_t end_of_scales(weft_weight_rows rows) {
    return first_scale_of(rows.part, rows.first + rows.count - 1) + scales_per_row(rows.part);
}

static float scale_at(const weft_weight_part *part, int64_t index) {
    return part->dtype == WEFT_MXFP4 ? ldexpf(1, (uint8_t)part->scales[index] - 127)
                                     : (float)weft_load(part->scale_dtype, part->scales, index);
}

/* With no early exit, the loop is vectorised. */
static uint8_t largest_masked(const uint8_t *bytes, int64_t count, uint8_t mask) {
    uint8_t most = 0;
    for (int64_t i = 0; i < count; i++) {
        uint8_t bits = bytes[i] & mask;
        most = bits > most ? bits : most;
    }
    return most;
}

weft_status weft_rows_check(weft_weight_rows rows) {
    enum { LARGEST_MXFP4_SCALE = 252, LARGEST_FP8_CODE = 448 };
    const weft_weight_part *part = rows.part;
    if (!weft_part_is_quantised(part))
        return WEFT_OK;
    int64_t begin = first_scale_of(part, rows.first), end = end_of_scales(rows);
    if (part->dtype == WEFT_MXFP4) {
        uint8_t most = largest_masked((const uint8_t *)part->scales + begin, end - begin, 0xFF);
        WEFT_EXPECT(most <= LARGEST_MXFP4_SCALE, WEFT_E_INVALID,
                    "one of its scales is %d, which %s", most,
                    most == 0xFF ? "means NaN" : "takes its codes past the range of f32");
        return WEFT_OK;
    }
    for (int64_t i = begin; i < end; i++)
        WEFT_EXPECT(isfinite(scale_at(part, i) * LARGEST_FP8_CODE), WEFT_E_INVALID,
                    "one of its scales is not finite, or takes its codes past the range of f32");
    WEFT_EXPECT(largest_masked(row_at(part, rows.first), rows.count * part->columns, 0x7F) < 0x7F,
                WEFT_E_INVALID, "one of its codes is NaN");
    return WEFT_OK;
}

static void widen(weft_weight_rows rows, weft_dtype dtype, char *to) {
    enum { RUN = 128 };
    static const float e2m1[] = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                 -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    const weft_weight_part *part = rows.part;
    float e4m3[256], values[RUN];
    for (size_t code = 0; code < WEFT_COUNT(e4m3); code++)
        e4m3[code] = (float)weft_load(WEFT_F8E4M3, &(uint8_t){(uint8_t)code}, 0);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        const uint8_t *codes = row_at(part, row);
        for (int64_t begin = 0, end; begin < part->columns; begin = end) {
            int64_t block = begin / part->block_columns;
            end = weft_min(weft_min(begin + RUN, (block + 1) * part->block_columns), part->columns);
            float scale = scale_at(part, first_scale_of(part, row) + block);
            for (int64_t i = begin; i < end; i++)
                values[i - begin] =
                    scale * (part->dtype == WEFT_MXFP4 ? e2m1[codes[i / 2] >> i % 2 * 4 & 15]
                                                       : e4m3[codes[i]]);
            weft_convert(dtype, to, WEFT_F32, values, 1, end - begin);
            to += (size_t)(end - begin) * weft_dtype_size(dtype);
        }
    }
}

/* A transposed matrix is read in bands of columns, so that each cache line is fetched once. */
static void gather(weft_weight_rows rows, weft_dtype dtype, char *to) {
    enum { BAND = 64 };
    const weft_weight_part *part = rows.part;
    int64_t size = (int64_t)weft_dtype_size(dtype);
    int64_t band = part->column_stride == 1 ? part->columns : BAND;
    for (int64_t column = 0; column < part->columns; column += band)
        for (int64_t row = 0; row < rows.count; row++)
            weft_convert(dtype, to + (row * part->columns + column) * size, part->dtype,
                         row_at(part, rows.first + row) +
                             bytes_of(part, column * part->column_stride),
                         part->column_stride, weft_min(band, part->columns - column));
}

void weft_rows_convert(weft_weight_rows rows, weft_dtype dtype, void *to) {
    const weft_weight_part *part = rows.part;
    if (weft_part_is_quantised(part))
        widen(rows, dtype, to);
    else if (weft_part_is_row_major(part))
        weft_convert(dtype, to, part->dtype, weft_rows_data(rows), 1, rows.count * part->columns);
    else
        gather(rows, dtype, to);
}

void weft_rows_pack(weft_weight_rows rows, const weft_quantised_layout *layout, void *codes,
                    void *scales) {
    const weft_weight_part *part = rows.part;
    if (part->dtype == WEFT_MXFP4) {
        memcpy(codes, weft_rows_data(rows), (size_t)(rows.count * layout->row_bytes));
        memcpy(scales, part->scales + first_scale_of(part, rows.first),
               (size_t)(rows.count * layout->row_scales));
        return;
    }
    for (int64_t row = 0; row < rows.count; row++) {
        char *to = (char *)codes + row * layout->row_bytes;
        memcpy(to, row_at(part, rows.first + row), (size_t)part->columns);
        memset(to + part->columns, 0, (size_t)(layout->row_bytes - part->columns));
        float *row_scales = (float *)scales + row * layout->row_scales;
        int64_t first = first_scale_of(part, rows.first + row);
        if (row > 0 && (rows.first + row) % part->block_rows != 0)
            memcpy(row_scales, row_scales - layout->row_scales,
                   (size_t)layout->row_scales * sizeof *row_scales);
        else
            for (int64_t i = 0; i < layout->row_scales; i++)
                row_scales[i] = scale_at(part, first + i * layout->block / part->block_columns);
    }
}

void weft_rows_drop_pages(weft_weight_rows rows) {
    const weft_weight_part *part = rows.part;
    int64_t last = (rows.count - 1) * part->row_stride + (part->columns - 1) * part->column_stride;
    weft_drop_mapped_pages(weft_rows_data(rows), bytes_of(part, last + 1));
    if (!weft_part_is_quantised(part))
        return;
    int64_t size = (int64_t)weft_dtype_size(part->scale_dtype);
    int64_t begin = first_scale_of(part, rows.first);
    weft_drop_mapped_pages(part->scales + begin * size, (end_of_scales(rows) - begin) * size);
}
