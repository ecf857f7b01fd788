/* The tensors that a model caches. The builder lists them as it makes the model's first graph. */
#ifndef WEFT_MODELS_CACHE_LAYOUT_H
#define WEFT_MODELS_CACHE_LAYOUT_H

#include "base/array.h"

/* A state [pages,heads,page_size,width]. */
typedef struct weft_cache_tensor {
    const char *name;
    size_t pool;
    int64_t heads, width;
} weft_cache_tensor;

/* Layers with the same window drop pages at the same time, so they share a pool and a table. */
typedef struct weft_cache_layout {
    WEFT_ARRAY(int64_t) windows; /* Of each pool, or 0 if it keeps everything. */
    WEFT_ARRAY(weft_cache_tensor) tensors;
    bool is_complete;
} weft_cache_layout;

#endif
