/* What saving and loading a cache share. docs/cache.md gives the format. */
#ifndef WEFT_MODELS_CACHE_FILE_H
#define WEFT_MODELS_CACHE_FILE_H

#include "base/json.h"
#include "models/cache/cache.h"

#define WEFT_CACHE_FORMAT "weft-cache/1"
#define WEFT_CACHE_HEADER "header"
#define WEFT_CACHE_LENGTHS "lengths"
#define WEFT_CACHE_IDS "ids"
#define WEFT_CACHE_CHECKSUM "checksum"

/* The header that this model's caches have. */
weft_status weft_cache_header(weft_model *model, json_t **out);

/* A cached tensor in the file: [the kept positions of all rows, heads, width]. */
void weft_saved_shape(const weft_page_pool *pool, const weft_paged_tensor *tensor,
                      const int64_t *lengths, size_t rows, int64_t shape[3]);

/* Some of a row's pages, whole and on the host, and the positions in them that the row keeps. */
typedef struct weft_page_batch {
    const weft_paged_tensor *tensor;
    const int32_t *pages;
    int64_t count;
    int64_t skipped, positions;
    char *data;    /* [count, heads, page_size, width] */
    char *staging; /* As large. */
} weft_page_batch;

/* Visits a tensor's pages in the file's order, a few MB at a time. */
weft_status weft_visit_pages(const weft_cache *cache, size_t pool, const weft_paged_tensor *tensor,
                             weft_status (*visit)(void *user, const weft_page_batch *batch),
                             void *user);

/* Between a batch's data and its positions as the file has them. Both return the bytes of those. */
size_t weft_pages_to_positions(const weft_page_batch *batch, char *to);
size_t weft_positions_to_pages(const weft_page_batch *batch, const char *from);

#endif
