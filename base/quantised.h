/* Quantised weights, as the kernels of every back end find them in memory.
 *
 * A weight of any rank is `rows` rows of `columns` elements, its last dim. One allocation, aligned
 * like any tensor, holds the codes of all rows and then the scales of all rows. Each row has scales
 * of its own, so rows that were stacked, joined or cut from a short block need no special case.
 *
 *   encoding      code                                       scale                  block
 *   WEFT_MXFP4    a nibble, the low one first: a sign, then  a byte: 2^(byte - 127) 32
 *                 one of 0, 0.5, 1, 1.5, 2, 3, 4, 6
 *   WEFT_FP8_B*   a byte of f8e4m3                           an f32                 16 to 128
 *
 * Element c of a row is its code c times its scale c / block. An MXFP4 row is whole blocks. An FP8
 * row's last block may be short, and zero codes pad the row to 16 bytes. The loader refuses NaN
 * codes and scales, so kernels need not decode them. */
#ifndef WEFT_BASE_QUANTISED_H
#define WEFT_BASE_QUANTISED_H

#include "base/dtype.h"

enum { WEFT_MXFP4_BLOCK = 32, WEFT_CODE_ROW_ALIGNMENT = 16, WEFT_SCALES_ALIGNMENT = 256 };

static inline bool weft_is_quantised(weft_dtype storage) {
    return storage >= WEFT_MXFP4 && storage <= WEFT_FP8_B128;
}

typedef struct weft_quantised_layout {
    weft_dtype encoding;
    int64_t rows, columns;
    int64_t block;         /* Elements per scale: a power of two. */
    int64_t row_bytes;     /* From one row's codes to the next's: a multiple of 16. */
    int64_t row_scales;    /* From one row's scales to the next's, in scales. */
    int64_t scale_bytes;   /* Of one scale. */
    int64_t scales_offset; /* In bytes from the first code: a multiple of 256. */
    int64_t bytes;         /* In all: a multiple of 256. */
} weft_quantised_layout;

weft_quantised_layout weft_quantised_layout_of(weft_dtype encoding, int64_t rows, int64_t columns);

/* What a weight takes in any storage, quantised or not. */
int64_t weft_stored_bytes(weft_dtype storage, int64_t rows, int64_t columns);

/* The FP8 encoding with the longest block that divides `block`, or WEFT_DTYPE_NONE. */
weft_dtype weft_fp8_encoding(int64_t block);

#endif
