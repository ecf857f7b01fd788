/* A parameter as the caller gave it: host tensors to be joined, perhaps strided or quantised. */
#ifndef WEFT_RUNTIME_WEIGHT_SOURCE_H
#define WEFT_RUNTIME_WEIGHT_SOURCE_H

#include "base/arena.h"
#include "graph/type.h"

#include <weft/runtime.h>

/* Some of a source's rows. A vector's rows are its elements. */
typedef struct weft_weight_part {
    const char *data;
    weft_dtype dtype; /* With scales, WEFT_MXFP4 or WEFT_F8E4M3. */
    int64_t rows, columns, row_stride, column_stride;
    const char *scales;
    weft_dtype scale_dtype;            /* Of block FP8. */
    int64_t block_rows, block_columns; /* 0 without scales. */
} weft_weight_part;

typedef struct weft_weight_source {
    const char *name;
    weft_type type; /* Of the whole. The dtype is the first part's, or f32 if that is quantised. */
    bool mapped;
    const struct weft_memory *live; /* Per rank, if a state holds its present values; else null. */
    weft_dtype live_dtype;
    WEFT_ARRAY(weft_weight_part) parts; /* In an arena. */
} weft_weight_source;

static inline bool weft_part_is_quantised(const weft_weight_part *part) {
    return part->block_columns > 0;
}

static inline bool weft_part_is_row_major(const weft_weight_part *part) {
    return part->row_stride == part->columns && part->column_stride == 1;
}

/* Makes room for `count` parts in `arena`. Then each is appended. */
weft_status weft_source_reserve(weft_weight_source *source, size_t count, weft_arena *arena);
weft_status weft_source_append(weft_weight_source *source, const weft_scaled_matrix *given);

/* Whether the source can be a parameter of this type and storage. */
weft_status weft_source_check(const weft_weight_source *source, const weft_type *type,
                              weft_dtype storage);

/* The source's own memory, if that is already row-major in `dtype`, or has the layout of that
 * quantised encoding; else null. */
const void *weft_source_in_place(const weft_weight_source *source, weft_dtype dtype);

#endif
