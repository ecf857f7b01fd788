#include "models/cache/page_pool.h"

#include <assert.h>
#include <inttypes.h>

/* Growing by at least a quarter keeps the copies few. */
enum { GROWTH_DIVISOR = 4 };

void weft_pool_release(weft_page_pool *pool) {
    free(pool->tensors.items);
    free(pool->users.items);
    free(pool->unused.items);
}

static weft_status grow(weft_page_pool *pool, int64_t pages) {
    WEFT_EXPECT(pages <= INT32_MAX, WEFT_E_RANGE, "it cannot have %" PRId64 " pages", pages);
    if (pool->state)
        WEFT_RETURN_IF(
            weft_state_grow(pool->state, pool->tensors.items, pool->tensors.count, pages));
    WEFT_RETURN_IF(WEFT_RESERVE(&pool->users, (size_t)pages));
    WEFT_RETURN_IF(WEFT_RESERVE(&pool->unused, (size_t)pages));
    /* The lowest are taken first, so a row's pages lie in order. */
    for (int64_t page = pages - 1; page >= (int64_t)pool->users.count; page--) {
        pool->users.items[page] = 0;
        pool->unused.items[pool->unused.count++] = (int32_t)page;
    }
    pool->users.count = (size_t)pages;
    return WEFT_OK;
}

weft_status weft_pool_reserve(weft_page_pool *pool, int64_t needed, int64_t spare) {
    int64_t pages = (int64_t)pool->users.count;
    int64_t least = pages + needed - (int64_t)pool->unused.count;
    if (least <= pages)
        return WEFT_OK;
    weft_status status = grow(pool, weft_max(least + spare, pages + pages / GROWTH_DIVISOR));
    if (weft_status_code(status) == WEFT_E_MEMORY) {
        weft_status_free(status);
        status = grow(pool, least);
    }
    return weft_status_wrap(status, "the KV cache cannot grow");
}

int32_t weft_pool_take(weft_page_pool *pool) {
    assert(pool->unused.count > 0);
    int32_t page = pool->unused.items[--pool->unused.count];
    pool->users.items[page] = 1;
    return page;
}

void weft_pool_share(weft_page_pool *pool, int32_t page) {
    pool->users.items[page]++;
}

void weft_pool_drop(weft_page_pool *pool, int32_t page) {
    if (--pool->users.items[page] == 0)
        pool->unused.items[pool->unused.count++] = page;
}

weft_status weft_pool_unshare(weft_page_pool *pool, int32_t *page) {
    int32_t copy = weft_pool_take(pool);
    weft_status status =
        weft_state_copy_page(pool->state, pool->tensors.items, pool->tensors.count, copy, *page);
    weft_pool_drop(pool, status ? copy : *page);
    *page = status ? *page : copy;
    return status;
}
