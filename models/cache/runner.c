#include "models/cache/runner.h"

#include "base/clock.h"
#include "models/cache/cache.h"
#include "models/forecast.h"
#include "models/host_tensor.h"

/* A decode plan has room for at most this many foreseen tokens, of all rows together. */
enum { MOST_FORESEEN_TOKENS = 1 << 17 };

void weft_runner_forget(weft_runner *runner) {
    weft_plan_destroy(runner->plan);
    runner->plan = NULL;
    runner->has_foreseen = false;
    weft_feed_release(&runner->feed);
}

void weft_runner_rest(weft_runner *runner) {
    if (runner->form.purpose != WEFT_FOR_DECODE)
        weft_runner_forget(runner);
}

void weft_runner_release(weft_runner *runner) {
    weft_runner_forget(runner);
    free(runner->pages.items);
    free(runner->results.items);
}

static weft_graph_form form_for(const weft_reading *reading, const weft_chunk *chunk) {
    const weft_page_store *store = reading->cache->store;
    weft_graph_form form = {.purpose = WEFT_FOR_PREFILL,
                            .dtype = store->model->dtype,
                            .batch = (int64_t)chunk->row_count,
                            .has_loss = reading->losses != NULL,
                            .page_size = store->page_size,
                            .table_width = weft_ceil_div(reading->longest, store->page_size)};
    for (size_t i = 0; i < chunk->row_count; i++) {
        int64_t share = weft_chunk_share(chunk, i);
        if (share && reading->cache->lengths[chunk->rows[i].row])
            form.purpose = WEFT_FOR_EXTEND;
        form.has_key_mask |= share < chunk->tokens;
    }
    if (chunk->tokens == 1)
        form.purpose = WEFT_FOR_DECODE;
    form.has_key_mask &= form.purpose == WEFT_FOR_PREFILL; /* Padding never enters the cache. */
    return form;
}

static bool plan_serves(const weft_runner *runner, const weft_page_store *store,
                        const weft_graph_form *form, int64_t tokens) {
    const weft_graph_form *made = &runner->form;
    if (!runner->plan && !runner->has_foreseen)
        return false;
    for (size_t pool = 0; pool < store->pool_count; pool++)
        if (runner->pages.items[pool] < weft_pool_pages(&store->pools[pool]))
            return false;
    return made->purpose == form->purpose && made->batch == form->batch &&
           made->has_key_mask == form->has_key_mask && made->has_loss == form->has_loss &&
           made->table_width >= form->table_width && runner->feed.shape[1] == tokens;
}

/* A plan's pages and table only bound what its kernels accept, and cost no memory to speak of. So
 * they leave room, and the cache grows beneath the plan. */
static weft_status start_feed(weft_runner *runner, const weft_reading *reading,
                              weft_graph_form form, int64_t tokens) {
    const weft_page_store *store = reading->cache->store;
    weft_runner_forget(runner);
    int64_t ahead = 0;
    if (form.purpose == WEFT_FOR_DECODE)
        ahead = weft_max(weft_min(reading->cache->foreseen, MOST_FORESEEN_TOKENS / form.batch),
                         weft_max(WEFT_SPARE_TOKENS, reading->longest / 4));
    ahead = weft_min(ahead, store->model->description.context - reading->longest);
    form.table_width = weft_ceil_div(reading->longest + ahead, form.page_size);
    int64_t further_pages = form.batch * weft_ceil_div(ahead + WEFT_SPARE_TOKENS, form.page_size);
    WEFT_RETURN_IF(WEFT_RESERVE(&runner->pages, store->pool_count));
    for (size_t pool = 0; pool < store->pool_count; pool++)
        runner->pages.items[pool] = 2 * (weft_pool_pages(&store->pools[pool]) + further_pages);
    form.pages = runner->pages.items;
    runner->form = form;
    return weft_feed_create(&form, tokens, store->pool_count, &runner->feed);
}

static void fill_feed(weft_feed *feed, const weft_reading *reading, const weft_chunk *chunk) {
    const weft_cache *cache = reading->cache;
    int64_t width = feed->table_shape[1];
    for (size_t i = 0; i < chunk->row_count; i++) {
        size_t row = chunk->rows[i].row;
        const weft_tokens *tokens = &reading->tokens[row];
        int64_t count = (int64_t)tokens->count;
        int64_t padding = chunk->tokens - weft_chunk_share(chunk, i);
        for (int64_t column = 0; column < chunk->tokens; column++) {
            int64_t at = (int64_t)i * chunk->tokens + column;
            int64_t index = count - chunk->after - chunk->tokens + column;
            bool real = column >= padding;
            weft_feed_set(feed, at, real ? tokens->ids[index] : 0,
                          real ? cache->lengths[row] + column - padding : -1);
            if (feed->targets)
                feed->targets[at] =
                    real && index + 1 < count ? tokens->ids[index + 1] : WEFT_IGNORED_LABEL;
        }
        for (size_t pool = 0; pool < cache->store->pool_count; pool++)
            weft_cache_fill_table(cache, row, pool, feed->page_tables[pool] + (int64_t)i * width,
                                  width);
    }
}

static weft_status prepare(weft_runner *runner, const weft_reading *reading,
                           const weft_chunk *chunk) {
    const weft_page_store *store = reading->cache->store;
    weft_graph_form form = form_for(reading, chunk);
    if (!plan_serves(runner, store, &form, chunk->tokens))
        WEFT_RETURN_IF(start_feed(runner, reading, form, chunk->tokens));
    fill_feed(&runner->feed, reading, chunk);
    if (runner->plan)
        return WEFT_OK;
    int64_t start = weft_now_ns();
    weft_status status = weft_model_plan(store->model, &runner->form, runner->feed.tensors,
                                         runner->feed.count, &runner->plan);
    runner->planning_seconds += (double)(weft_now_ns() - start) * 1e-9;
    return status;
}

static weft_status run(weft_runner *runner, const weft_reading *reading,
                       const weft_tensor *output) {
    return weft_plan_run_on(runner->plan, reading->cache->store->state, runner->feed.tensors,
                            runner->feed.count, output, output != NULL);
}

static weft_status run_for_logits(weft_runner *runner, const weft_reading *reading,
                                  const weft_chunk *chunk) {
    size_t vocabulary = (size_t)reading->cache->store->model->description.vocabulary;
    bool in_place = true;
    for (size_t i = 0; i < chunk->row_count; i++)
        in_place &= chunk->rows[i].row == i;
    if (!in_place)
        WEFT_RETURN_IF(WEFT_RESERVE(&runner->results, chunk->row_count * vocabulary));
    float *results = in_place ? reading->logits : runner->results.items;
    int64_t shape[] = {(int64_t)chunk->row_count, 1, (int64_t)vocabulary};
    weft_tensor output = weft_host_tensor_of("logits", WEFT_F32, results, shape, 3);
    WEFT_RETURN_IF(run(runner, reading, &output));
    for (size_t i = 0; !in_place && i < chunk->row_count; i++)
        memcpy(reading->logits + chunk->rows[i].row * vocabulary, results + i * vocabulary,
               vocabulary * sizeof *results);
    return WEFT_OK;
}

static weft_status run_for_losses(weft_runner *runner, const weft_reading *reading,
                                  const weft_chunk *chunk) {
    WEFT_RETURN_IF(WEFT_RESERVE(&runner->results, chunk->row_count * (size_t)chunk->tokens));
    float *results = runner->results.items;
    weft_tensor output = weft_host_tensor_of("loss", WEFT_F32, results, runner->feed.shape, 2);
    WEFT_RETURN_IF(run(runner, reading, &output));
    for (size_t i = 0; i < chunk->row_count; i++) {
        const weft_chunk_row *row = &chunk->rows[i];
        int64_t share = weft_chunk_share(chunk, i), scored = share - (chunk->after == 0);
        if (scored > 0)
            memcpy(reading->losses[row->row] + row->count - chunk->after - share,
                   results + (int64_t)(i + 1) * chunk->tokens - share,
                   (size_t)scored * sizeof *results);
    }
    return WEFT_OK;
}

static void foresee_cache(weft_runner *runner, const weft_page_store *store) {
    weft_forecast *forecast = store->model->forecast;
    int64_t all_pages = 0, bytes = 0;
    for (size_t i = 0; i < store->pool_count; i++)
        all_pages += weft_pool_pages(&store->pools[i]);
    if (all_pages == runner->foreseen_pages)
        return;
    runner->foreseen_pages = all_pages;
    for (const weft_page_pool *pool = store->pools; pool < store->pools + store->pool_count; pool++)
        for (size_t i = 0; i < pool->tensors.count; i++)
            bytes += (weft_pool_pages(pool) - pool->uncounted_pages) *
                     weft_forecast_page_bytes(forecast, pool->tensors.items[i].name);
    weft_forecast_set_state(forecast, bytes);
}

static weft_status foresee(weft_runner *runner, const weft_reading *reading,
                           const weft_chunk *chunk) {
    static const char *const names[] = {[WEFT_FOR_PREFILL] = "first chunk",
                                        [WEFT_FOR_EXTEND] = "later chunk",
                                        [WEFT_FOR_DECODE] = "decode step"};
    const weft_page_store *store = reading->cache->store;
    weft_graph_form form = form_for(reading, chunk);
    if (plan_serves(runner, store, &form, chunk->tokens)) {
        weft_forecast_repeat(store->model->forecast);
    } else {
        WEFT_RETURN_IF(start_feed(runner, reading, form, chunk->tokens));
        weft_forecast_phase about = {
            .task = runner->task, .name = names[form.purpose], .tokens = chunk->tokens};
        weft_compile_options options = {.inputs = runner->feed.tensors,
                                        .input_count = runner->feed.count};
        WEFT_RETURN_IF(weft_model_foresee(store->model, about, &runner->form, options));
        runner->has_foreseen = true;
        runner->foreseen_pages = 0;
    }
    foresee_cache(runner, store);
    return WEFT_OK;
}

weft_status weft_runner_run(weft_runner *runner, const weft_reading *reading,
                            const weft_chunk *chunk) {
    if (reading->cache->store->model->forecast)
        return foresee(runner, reading, chunk);
    WEFT_RETURN_IF(prepare(runner, reading, chunk));
    if (reading->losses)
        return run_for_losses(runner, reading, chunk);
    if (reading->logits && chunk->after == 0)
        return run_for_logits(runner, reading, chunk);
    return run(runner, reading, NULL);
}
