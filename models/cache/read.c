/* Reading tokens into a cache: checks them, cuts them into chunks and grows the cache for each. */
#include "models/cache/cache.h"
#include "models/model.h"
#include "runtime/consensus.h"

enum {
    CPU_CHUNK_TOKENS = 2048,
    CUDA_CHUNK_TOKENS = 8192,
    MOST_CHUNK_LOGITS = 1 << 26, /* Scoring's default chunk has no more. */
};

typedef struct reader {
    weft_reading reading;
    weft_read_options options;
    weft_chunk_row *rows;
    int64_t *counts; /* Of each row of the cache. */
    int64_t read, total;
    weft_arena arena;
} reader;

static weft_status check_row(const weft_cache *cache, size_t row, weft_tokens tokens) {
    const weft_model *model = cache->store->model;
    WEFT_RETURN_IF(weft_model_check_ids(model, tokens));
    return weft_model_check_length(model, cache->lengths[row] + (int64_t)tokens.count);
}

/* Reads on from copies, since the caller's ids may be the cache's own, which growing moves. */
static weft_status copy_tokens(reader *r) {
    const weft_cache *cache = r->reading.cache;
    weft_tokens *rows = weft_arena_copy(&r->arena, r->reading.tokens, cache->rows * sizeof *rows);
    if (!rows)
        return weft_out_of_memory();
    for (size_t row = 0; row < cache->rows; row++) {
        WEFT_RETURN_IF(weft_status_wrap(check_row(cache, row, rows[row]), "row %zu", row));
        rows[row].ids =
            weft_arena_copy(&r->arena, rows[row].ids, rows[row].count * sizeof(int32_t));
        if (!rows[row].ids)
            return weft_out_of_memory();
    }
    r->reading.tokens = rows;
    return WEFT_OK;
}

static weft_status take_rows(reader *r) {
    weft_reading *reading = &r->reading;
    weft_cache *cache = reading->cache;
    for (size_t row = 0; row < cache->rows; row++) {
        int64_t count = (int64_t)reading->tokens[row].count;
        WEFT_EXPECT(!reading->losses || reading->losses[row] || count < 2, WEFT_E_INVALID,
                    "row %zu has nowhere to put its losses", row);
        WEFT_RETURN_IF(weft_cache_note_ids(cache, row, reading->tokens[row]));
        r->rows[row] = (weft_chunk_row){row, count};
        r->counts[row] = count;
        r->total += count;
        reading->longest = weft_max(reading->longest, cache->lengths[row] + count);
    }
    return WEFT_OK;
}

static int64_t chunk_limit(const reader *r) {
    const weft_model *model = r->reading.cache->store->model;
    if (r->options.chunk_tokens)
        return r->options.chunk_tokens;
    bool on_cuda = strcmp(weft_context_device(model->context), "cuda") == 0;
    int64_t limit = on_cuda ? CUDA_CHUNK_TOKENS : CPU_CHUNK_TOKENS;
    int64_t scorable = weft_ceil_div(MOST_CHUNK_LOGITS, model->description.vocabulary);
    return r->reading.losses ? weft_min(limit, scorable) : limit;
}

static weft_status report(const reader *r) {
    const weft_read_options *options = &r->options;
    bool goes_on =
        !options->progress || options->progress(options->user, "reading", r->read, r->total);
    WEFT_EXPECT(goes_on || r->read == r->total, WEFT_E_CANCELLED, "cancelled");
    return WEFT_OK;
}

static weft_status read_chunk(reader *r, const weft_chunk *chunk) {
    weft_cache *cache = r->reading.cache;
    memset(r->counts, 0, cache->rows * sizeof *r->counts);
    for (size_t i = 0; i < chunk->row_count; i++) {
        r->counts[chunk->rows[i].row] = weft_chunk_share(chunk, i);
        r->read += weft_chunk_share(chunk, i);
    }
    weft_status status = weft_cache_open(cache, r->counts);
    if (!status)
        status = weft_runner_run(&cache->store->runner, &r->reading, chunk);
    weft_cache_close(cache, status ? NULL : r->counts);
    return status;
}

static weft_status read_chunks(reader *r) {
    weft_cache *cache = r->reading.cache;
    WEFT_RETURN_IF(weft_cache_expect(cache, r->counts));
    weft_chunker chunker = weft_chunker_of(r->rows, cache->rows, chunk_limit(r));
    while (weft_chunker_next(&chunker)) {
        bool several = r->read || chunker.chunk.after || chunker.rest_count;
        if (several && !r->read)
            WEFT_RETURN_IF(report(r));
        WEFT_RETURN_IF(read_chunk(r, &chunker.chunk));
        if (several)
            WEFT_RETURN_IF(report(r));
    }
    return WEFT_OK;
}

static weft_status read_all(weft_reading reading, size_t count, const weft_read_options *options) {
    weft_status status = WEFT_OK;
    weft_page_store *store = reading.cache->store;
    reader r = {reading};
    WEFT_TRY(weft_options_read(&r.options, sizeof r.options, options));
    WEFT_REQUIRE(r.options.chunk_tokens >= 0, WEFT_E_RANGE, "chunk_tokens must not be negative");
    WEFT_REQUIRE(reading.tokens && count == reading.cache->rows, WEFT_E_SHAPE,
                 "the cache has %zu rows, but the tokens have %zu", reading.cache->rows,
                 reading.tokens ? count : 0);
    WEFT_ALLOC(r.rows, count);
    WEFT_ALLOC(r.counts, count);
    WEFT_TRY(copy_tokens(&r));
    WEFT_TRY(take_rows(&r));
    WEFT_TRY_IN(weft_status_copy(store->model->no_weights), "%s", store->model->path);
    WEFT_TRY(read_chunks(&r));
done:
    weft_runner_rest(&store->runner);
    free(r.rows);
    free(r.counts);
    weft_arena_release(&r.arena);
    return weft_fail_together(store->model->context, status);
}

weft_status weft_cache_read(weft_cache *cache, const weft_tokens *tokens, size_t count,
                            const weft_read_options *options, float *logits) {
    WEFT_NEED(cache && (tokens || !count));
    return read_all((weft_reading){cache, tokens, .logits = logits}, count, options);
}

weft_status weft_cache_score(weft_cache *cache, const weft_tokens *tokens, size_t count,
                             const weft_read_options *options, float *const *losses) {
    WEFT_NEED(cache && (tokens || !count));
    WEFT_EXPECT(losses, WEFT_E_INVALID, "there is nowhere to put the losses");
    return read_all((weft_reading){cache, tokens, .losses = losses}, count, options);
}
