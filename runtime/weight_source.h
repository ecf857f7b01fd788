/* A parameter as the caller gave it: host tensors to be joined, perhaps strided. */
#ifndef WEFT_RUNTIME_WEIGHT_SOURCE_H
#define WEFT_RUNTIME_WEIGHT_SOURCE_H

#include "base/arena.h"
#include "graph/type.h"

typedef struct weft_weight_source {
    const char *name;
    weft_type type; /* Of the whole; the dtype is the first part's. */
    bool mapped;
    size_t part_count;
    struct weft_weight_part {
        const char *data;
        weft_dtype dtype;
        int64_t rows, columns, row_stride, column_stride;
    } *parts;
} weft_weight_source;

/* The source keeps its parts in `arena`. */
weft_status weft_source_describe(const DLTensor *parts, size_t count, weft_arena *arena,
                                 weft_weight_source *source);

/* The source's own memory, if that is already row-major in `dtype`; else null. */
const void *weft_source_plain(const weft_weight_source *source, weft_dtype dtype);

void weft_source_assemble(const weft_weight_source *source, weft_dtype dtype, void *to);

/* Lets the system take back the pages of a mapped file. They return if they are read again. */
void weft_source_drop_pages(const weft_weight_source *source);

#endif
