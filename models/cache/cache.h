/* The inside of a KV cache: which pages hold which positions of each row. */
#ifndef WEFT_MODELS_CACHE_CACHE_H
#define WEFT_MODELS_CACHE_CACHE_H

#include "models/cache/page_pool.h"
#include "models/cache/runner.h"

#include <weft/cache.h>

/* Growth leaves room for this many more tokens in each row, so that decoding seldom repeats it. */
enum { WEFT_SPARE_TOKENS = 256 };

/* The memory that a cache has in common with its forks. */
typedef struct weft_page_store {
    weft_model *model;
    weft_state *state;
    int64_t page_size;
    weft_page_pool *pools;
    size_t pool_count;
    weft_runner runner;
    size_t users;
} weft_page_store;

/* What a row keeps in one pool: the positions from `first` on, in pages from the one that has it.
 */
typedef struct weft_page_run {
    int64_t first;
    WEFT_ARRAY(int32_t) pages;
} weft_page_run;

typedef WEFT_ARRAY(int32_t) weft_row_ids;

struct weft_cache {
    weft_page_store *store;
    size_t rows;
    int64_t *lengths;
    weft_row_ids *ids;   /* Of each row. Those past its length mean nothing. */
    int64_t foreseen;    /* Decode steps that are likely to come. */
    weft_page_run *runs; /* By row, then by pool. */
};

static inline weft_page_run *weft_cache_run(const weft_cache *cache, size_t row, size_t pool) {
    return &cache->runs[row * cache->store->pool_count + pool];
}

/* The earliest position that the token after `length` others can see. */
static inline int64_t weft_first_visible(const weft_page_pool *pool, int64_t length) {
    return pool->window ? weft_max(length - pool->window + 1, 0) : 0;
}

/* Grows the pools without a window at once, for `counts[r]` more tokens in each row r. */
weft_status weft_cache_expect(weft_cache *cache, const int64_t *counts);

/* Notes the ids that are to follow what a row holds. */
weft_status weft_cache_note_ids(weft_cache *cache, size_t row, weft_tokens tokens);

/* Gives each row pages of its own for that many more tokens. Close the cache in any case. */
weft_status weft_cache_open(weft_cache *cache, const int64_t *counts);

/* Gives an empty cache these lengths, and pages for them that are yet to be filled. */
weft_status weft_cache_allot(weft_cache *cache, const int64_t *lengths);

/* Adds the tokens that were written, or none if `counts` is null, and drops the needless pages. */
void weft_cache_close(weft_cache *cache, const int64_t *counts);

/* A row of a pool's page table. Positions that the row does not keep get page 0. */
void weft_cache_fill_table(const weft_cache *cache, size_t row, size_t pool, int32_t *table,
                           int64_t width);

#endif
