#include "base/quantised.h"

#include "base/array.h"

static int64_t block_of(weft_dtype encoding) {
    return encoding == WEFT_MXFP4 ? WEFT_MXFP4_BLOCK : (int64_t)16 << (encoding - WEFT_FP8_B16);
}

weft_quantised_layout weft_quantised_layout_of(weft_dtype encoding, int64_t rows, int64_t columns) {
    bool nibbles = encoding == WEFT_MXFP4;
    weft_quantised_layout layout = {
        .encoding = encoding,
        .rows = rows,
        .columns = columns,
        .block = block_of(encoding),
        .row_bytes = weft_round_up(nibbles ? columns / 2 : columns, WEFT_CODE_ROW_ALIGNMENT),
        .row_scales = weft_ceil_div(columns, block_of(encoding)),
        .scale_bytes = nibbles ? 1 : (int64_t)sizeof(float)};
    layout.scales_offset = weft_round_up(rows * layout.row_bytes, WEFT_SCALES_ALIGNMENT);
    layout.bytes =
        weft_round_up(layout.scales_offset + rows * layout.row_scales * layout.scale_bytes,
                      WEFT_SCALES_ALIGNMENT);
    return layout;
}

int64_t weft_stored_bytes(weft_dtype storage, int64_t rows, int64_t columns) {
    return weft_is_quantised(storage) ? weft_quantised_layout_of(storage, rows, columns).bytes
                                      : rows * columns * (int64_t)weft_dtype_size(storage);
}

weft_dtype weft_fp8_encoding(int64_t block) {
    for (int encoding = WEFT_FP8_B128; encoding >= WEFT_FP8_B16; encoding--)
        if (block % block_of((weft_dtype)encoding) == 0)
            return (weft_dtype)encoding;
    return WEFT_DTYPE_NONE;
}
