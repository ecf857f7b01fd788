#include "models/cache/cache.h"

#include "base/dtype.h"
#include "models/model.h"

#include <assert.h>
#include <inttypes.h>

/* Long runs are faster to read, but a row's last page should not waste much on many ranks. */
static int64_t page_size_of(const weft_model *model) {
    int64_t ranks = weft_context_ranks(model->context);
    return ranks * (ranks <= 4 ? 64 : ranks <= 8 ? 32 : 16);
}

static void leave_store(weft_page_store *store) {
    if (!store || --store->users)
        return;
    for (size_t pool = 0; pool < store->pool_count; pool++)
        weft_pool_release(&store->pools[pool]);
    weft_runner_release(&store->runner);
    weft_state_destroy(store->state);
    free(store->pools);
    free(store);
}

static weft_status fill_store(weft_page_store *store) {
    const weft_model *model = store->model;
    const weft_cache_layout *layout = &model->catalog.cache;
    if (!model->forecast)
        WEFT_RETURN_IF(weft_state_create(model->context, &store->state));
    store->pools = weft_zeroed(layout->windows.count, sizeof *store->pools);
    if (!store->pools)
        return weft_out_of_memory();
    store->pool_count = layout->windows.count;
    for (size_t pool = 0; pool < store->pool_count; pool++)
        store->pools[pool] = (weft_page_pool){store->state, layout->windows.items[pool]};
    for (size_t i = 0; i < layout->tensors.count; i++) {
        const weft_cache_tensor *tensor = &layout->tensors.items[i];
        weft_paged_tensor paged = {
            tensor->name, model->dtype, {tensor->heads, store->page_size, tensor->width}};
        WEFT_RETURN_IF(WEFT_PUSH(&store->pools[tensor->pool].tensors, paged));
    }
    return WEFT_OK;
}

static weft_status create_in(weft_page_store *store, size_t rows, weft_cache **out) {
    weft_status status = WEFT_OK;
    weft_cache *cache = NULL;
    WEFT_REQUIRE(rows > 0 && rows <= INT32_MAX, WEFT_E_RANGE, "a cache cannot have %zu rows", rows);
    WEFT_ALLOC(cache, 1);
    cache->store = store;
    store->users++;
    WEFT_ALLOC(cache->lengths, rows);
    WEFT_ALLOC(cache->ids, rows);
    WEFT_ALLOC(cache->runs, rows * store->pool_count);
    cache->rows = rows;
    *out = cache;
    cache = NULL;
done:
    weft_cache_destroy(cache);
    return status;
}

weft_status weft_cache_create(weft_model *model, size_t rows, weft_cache **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model);
    weft_status status = WEFT_OK;
    weft_page_store *store = NULL;
    WEFT_TRY(weft_model_check_context(model));
    WEFT_ALLOC(store, 1);
    *store = (weft_page_store){.model = model, .page_size = page_size_of(model), .users = 1};
    WEFT_TRY(fill_store(store));
    WEFT_TRY(create_in(store, rows, out));
done:
    leave_store(store);
    return status;
}

void weft_cache_destroy(weft_cache *cache) {
    if (!cache)
        return;
    weft_cache_clear(cache);
    for (size_t i = 0; i < cache->rows * cache->store->pool_count; i++)
        free(cache->runs[i].pages.items);
    for (size_t row = 0; row < cache->rows; row++)
        free(cache->ids[row].items);
    leave_store(cache->store);
    free(cache->ids);
    free(cache->lengths);
    free(cache->runs);
    free(cache);
}

size_t weft_cache_rows(const weft_cache *cache) {
    return cache->rows;
}

weft_tokens weft_cache_tokens(const weft_cache *cache, size_t row) {
    return row < cache->rows ? (weft_tokens){cache->ids[row].items, (size_t)cache->lengths[row]}
                             : (weft_tokens){0};
}

weft_status weft_cache_note_ids(weft_cache *cache, size_t row, weft_tokens tokens) {
    weft_row_ids *ids = &cache->ids[row];
    size_t length = (size_t)cache->lengths[row];
    WEFT_RETURN_IF(WEFT_RESERVE(ids, length + tokens.count));
    if (tokens.count)
        memcpy(ids->items + length, tokens.ids, tokens.count * sizeof *tokens.ids);
    return WEFT_OK;
}

int64_t weft_cache_bytes(const weft_cache *cache) {
    return weft_state_bytes(cache->store->state);
}

/* Leaves a run the pages that hold what the row's next token can see. */
static void trim_run(weft_page_pool *pool, weft_page_run *run, int64_t length, int64_t page_size) {
    int64_t old_start = run->first / page_size;
    run->first = weft_min(weft_max(run->first, weft_first_visible(pool, length)), length);
    int64_t count = (int64_t)run->pages.count;
    int64_t end = weft_min(weft_ceil_div(length, page_size) - old_start, count);
    int64_t begin = run->first < length ? run->first / page_size - old_start : end;
    if (begin == 0 && end == count)
        return;
    run->pages.count = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i >= begin && i < end)
            run->pages.items[run->pages.count++] = run->pages.items[i];
        else
            weft_pool_drop(pool, run->pages.items[i]);
    }
}

static void set_length(weft_cache *cache, size_t row, int64_t length) {
    weft_page_store *store = cache->store;
    cache->lengths[row] = length;
    for (size_t pool = 0; pool < store->pool_count; pool++)
        trim_run(&store->pools[pool], weft_cache_run(cache, row, pool), length, store->page_size);
}

void weft_cache_clear(weft_cache *cache) {
    for (size_t row = 0; row < cache->rows; row++)
        set_length(cache, row, 0);
}

static weft_status check_row(const weft_cache *cache, size_t row) {
    WEFT_EXPECT(row < cache->rows, WEFT_E_RANGE, "there is no row %zu in a cache of %zu", row,
                cache->rows);
    return WEFT_OK;
}

weft_status weft_cache_truncate(weft_cache *cache, size_t row, int64_t length) {
    WEFT_NEED(cache);
    WEFT_RETURN_IF(check_row(cache, row));
    WEFT_EXPECT(length >= 0 && length <= cache->lengths[row], WEFT_E_RANGE,
                "row %zu holds %" PRId64 " tokens, so it cannot be cut to %" PRId64, row,
                cache->lengths[row], length);
    int64_t shortest = 0;
    for (size_t i = 0; i < cache->store->pool_count; i++) {
        int64_t first = weft_cache_run(cache, row, i)->first;
        int64_t window = cache->store->pools[i].window;
        if (first > 0 && window > 1)
            shortest = weft_max(shortest, first + window - 1);
    }
    WEFT_EXPECT(length == 0 || length >= shortest, WEFT_E_RANGE,
                "row %zu cannot be cut to %" PRId64 " tokens, only to %" PRId64
                " or more: windowed layers have dropped the earlier keys; fork the cache at the "
                "length to come back to",
                row, length, shortest);
    set_length(cache, row, length);
    return WEFT_OK;
}

static weft_status share_row(weft_cache *to, size_t to_row, const weft_cache *from, size_t row) {
    WEFT_RETURN_IF(check_row(from, row));
    WEFT_RETURN_IF(weft_cache_note_ids(to, to_row, weft_cache_tokens(from, row)));
    to->lengths[to_row] = from->lengths[row];
    for (size_t pool = 0; pool < from->store->pool_count; pool++) {
        const weft_page_run *source = weft_cache_run(from, row, pool);
        weft_page_run *run = weft_cache_run(to, to_row, pool);
        run->first = source->first;
        for (size_t i = 0; i < source->pages.count; i++) {
            WEFT_RETURN_IF(WEFT_PUSH(&run->pages, source->pages.items[i]));
            weft_pool_share(&from->store->pools[pool], source->pages.items[i]);
        }
    }
    return WEFT_OK;
}

weft_status weft_cache_fork(const weft_cache *cache, const size_t *rows, size_t count,
                            weft_cache **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(cache);
    weft_status status = WEFT_OK;
    weft_cache *fork = NULL;
    WEFT_REQUIRE(rows || !count, WEFT_E_INVALID, "the %zu rows to fork are not given", count);
    count = rows ? count : cache->rows;
    WEFT_TRY(create_in(cache->store, count, &fork));
    for (size_t i = 0; i < count; i++)
        WEFT_TRY(share_row(fork, i, cache, rows ? rows[i] : i));
    *out = fork;
    fork = NULL;
done:
    weft_cache_destroy(fork);
    return status;
}

/* The run's partly filled last page if others use it too, or else null. */
static int32_t *page_to_unshare(const weft_cache *cache, size_t row, size_t pool) {
    const weft_page_run *run = weft_cache_run(cache, row, pool);
    if (!run->pages.count || cache->lengths[row] % cache->store->page_size == 0)
        return NULL;
    int32_t *last = &run->pages.items[run->pages.count - 1];
    return weft_pool_is_shared(&cache->store->pools[pool], *last) ? last : NULL;
}

static int64_t pages_lacking(const weft_cache *cache, size_t row, size_t pool, int64_t tokens) {
    const weft_page_run *run = weft_cache_run(cache, row, pool);
    int64_t page_size = cache->store->page_size;
    return weft_ceil_div(cache->lengths[row] + tokens, page_size) - run->first / page_size -
           (int64_t)run->pages.count;
}

/* Without counts, for what the rows' lengths already call for. */
static weft_status reserve(const weft_cache *cache, size_t index, const int64_t *counts) {
    weft_page_pool *pool = &cache->store->pools[index];
    int64_t needed = 0, spare = 0, context = cache->store->model->description.context;
    for (size_t row = 0; row < cache->rows; row++) {
        if (counts && !counts[row])
            continue;
        int64_t count = counts ? counts[row] : 0, lacking = pages_lacking(cache, row, index, count);
        int64_t room = weft_min(context - cache->lengths[row] - count, WEFT_SPARE_TOKENS);
        room = pool->window ? weft_min(room, pool->window) : room;
        needed += lacking + (page_to_unshare(cache, row, index) != NULL);
        spare += pages_lacking(cache, row, index, count + room) - lacking;
    }
    return weft_pool_reserve(pool, needed, spare);
}

weft_status weft_cache_expect(weft_cache *cache, const int64_t *counts) {
    for (size_t pool = 0; pool < cache->store->pool_count; pool++)
        if (!cache->store->pools[pool].window)
            WEFT_RETURN_IF(reserve(cache, pool, counts));
    return WEFT_OK;
}

static weft_status open_run(weft_cache *cache, size_t row, size_t index, int64_t tokens) {
    weft_page_pool *pool = &cache->store->pools[index];
    weft_page_run *run = weft_cache_run(cache, row, index);
    int32_t *shared = page_to_unshare(cache, row, index);
    if (shared)
        WEFT_RETURN_IF(weft_pool_unshare(pool, shared));
    size_t count = run->pages.count + (size_t)pages_lacking(cache, row, index, tokens);
    WEFT_RETURN_IF(WEFT_RESERVE(&run->pages, count));
    while (run->pages.count < count)
        run->pages.items[run->pages.count++] = weft_pool_take(pool);
    return WEFT_OK;
}

weft_status weft_cache_open(weft_cache *cache, const int64_t *counts) {
    for (size_t pool = 0; pool < cache->store->pool_count; pool++) {
        WEFT_RETURN_IF(reserve(cache, pool, counts));
        for (size_t row = 0; row < cache->rows; row++)
            if (!counts || counts[row])
                WEFT_RETURN_IF(open_run(cache, row, pool, counts ? counts[row] : 0));
    }
    return WEFT_OK;
}

weft_status weft_cache_allot(weft_cache *cache, const int64_t *lengths) {
    for (size_t row = 0; row < cache->rows; row++)
        set_length(cache, row, lengths[row]);
    weft_status status = weft_cache_open(cache, NULL);
    weft_cache_close(cache, NULL);
    return status;
}

void weft_cache_close(weft_cache *cache, const int64_t *counts) {
    for (size_t row = 0; row < cache->rows; row++)
        set_length(cache, row, cache->lengths[row] + (counts ? counts[row] : 0));
}

void weft_cache_fill_table(const weft_cache *cache, size_t row, size_t pool, int32_t *table,
                           int64_t width) {
    const weft_page_run *run = weft_cache_run(cache, row, pool);
    int64_t start = run->first / cache->store->page_size;
    assert(start + (int64_t)run->pages.count <= width);
    memset(table, 0, (size_t)width * sizeof *table);
    if (run->pages.count)
        memcpy(table + start, run->pages.items, run->pages.count * sizeof *table);
}
