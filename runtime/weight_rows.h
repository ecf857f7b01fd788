/* From a run of a source's rows to the same rows in a kernel's form. */
#ifndef WEFT_RUNTIME_WEIGHT_ROWS_H
#define WEFT_RUNTIME_WEIGHT_ROWS_H

#include "base/quantised.h"
#include "runtime/weight_source.h"

typedef struct weft_weight_rows {
    const weft_weight_part *part;
    int64_t first, count; /* Within the part. */
} weft_weight_rows;

/* Where the first of them starts. */
const char *weft_rows_data(weft_weight_rows rows);

/* Refuses quantised rows with a NaN code or a scale that is not finite. */
weft_status weft_rows_check(weft_weight_rows rows);

/* Writes them row-major in `dtype`, widened if they are quantised. */
void weft_rows_convert(weft_weight_rows rows, weft_dtype dtype, void *to);

/* Writes quantised rows' codes and scales as `layout` has them. */
void weft_rows_pack(weft_weight_rows rows, const weft_quantised_layout *layout, void *codes,
                    void *scales);

/* Lets the system take back the pages of a mapped file. They return if they are read again. */
void weft_rows_drop_pages(weft_weight_rows rows);

#endif
