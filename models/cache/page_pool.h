/* The pages of the layers that have one window. Rows of a cache and of its forks share them. */
#ifndef WEFT_MODELS_CACHE_PAGE_POOL_H
#define WEFT_MODELS_CACHE_PAGE_POOL_H

#include "base/array.h"
#include "runtime/state.h"

/* A page is the same index into each of the tensors. A zeroed pool has none. */
typedef struct weft_page_pool {
    weft_state *state; /* Borrowed. Null in a forecast, whose pages have no memory. */
    int64_t window;    /* 0 if its rows keep every position. */
    WEFT_ARRAY(weft_paged_tensor) tensors;
    WEFT_ARRAY(int32_t) users; /* Of each page. */
    WEFT_ARRAY(int32_t) unused;
    int64_t uncounted_pages; /* In a forecast: those of a prefix, which exist already. */
} weft_page_pool;

static inline int64_t weft_pool_pages(const weft_page_pool *pool) {
    return (int64_t)pool->users.count;
}

void weft_pool_release(weft_page_pool *pool);

/* Makes sure of `needed` unused pages. If it has to grow, it adds `spare` more where they fit. */
weft_status weft_pool_reserve(weft_page_pool *pool, int64_t needed, int64_t spare);

/* Takes one of the reserved pages. It may hold anything that a row once wrote. */
int32_t weft_pool_take(weft_page_pool *pool);
void weft_pool_share(weft_page_pool *pool, int32_t page);
void weft_pool_drop(weft_page_pool *pool, int32_t page);

static inline bool weft_pool_is_shared(const weft_page_pool *pool, int32_t page) {
    return pool->users.items[page] > 1;
}

/* Swaps a shared page for a copy, in a reserved page, that may be written. */
weft_status weft_pool_unshare(weft_page_pool *pool, int32_t *page);

#endif
