/* The loop: read what the cache lacks, choose a token for each row, and append it. */
#include "base/clock.h"
#include "models/cache/cache.h"
#include "models/generation/chooser.h"
#include "models/generation/rows.h"
#include "runtime/consensus.h"

typedef struct session {
    weft_request request;
    weft_rows rows;
    weft_chooser *chooser;
    weft_cache *cache;
    weft_read_options reading;
    weft_tokens *unread;
    float *logits;
    int32_t *chosen;
} session;

static weft_status prepare(session *s, const weft_generate_options *given) {
    weft_status status = WEFT_OK;
    const weft_request *request = &s->request;
    const weft_generate_options *options = &request->options;
    WEFT_TRY(weft_request_read(&s->request, given));
    WEFT_TRY(weft_rows_create(request, &s->rows));
    WEFT_TRY(weft_chooser_create(request, &s->chooser));
    WEFT_ALLOC(s->unread, request->count);
    WEFT_ALLOC(s->chosen, request->count);
    WEFT_ALLOC(s->logits, request->count * (size_t)request->model->description.vocabulary);
    WEFT_TRY(options->prefix ? weft_cache_fork(options->prefix, NULL, 0, &s->cache)
                             : weft_cache_create(request->model, request->count, &s->cache));
    s->cache->foreseen = request->max_new_tokens;
    s->reading = (weft_read_options){.size = sizeof s->reading,
                                     .chunk_tokens = options->chunk_tokens,
                                     .progress = options->no_cache ? NULL : options->progress,
                                     .user = options->user};
done:
    return status;
}

/* What the cache lacks of a row. The token after a prompt that fills the context has no place. */
static weft_tokens unread_part(const session *s, size_t r) {
    weft_tokens row = weft_generation_row(s->rows.result, r);
    int64_t held = (int64_t)weft_cache_tokens(s->cache, r).count,
            read = held - weft_prefix_length(&s->request, r);
    int64_t room = s->request.model->description.context - held;
    return (weft_tokens){row.ids + read, (size_t)weft_min((int64_t)row.count - read, room)};
}

static bool goes_on(const session *s, size_t r) {
    return !s->rows.result->rows[r].finish_reason;
}

static weft_status choose_all(session *s) {
    size_t vocabulary = (size_t)s->request.model->description.vocabulary;
    for (size_t r = 0; r < s->request.count; r++)
        if (goes_on(s, r))
            WEFT_RETURN_IF(weft_choose(s->chooser, r, weft_generation_row(s->rows.result, r),
                                       s->logits + r * vocabulary, &s->chosen[r]));
    return WEFT_OK;
}

/* Processes follow rank 0, so that neither a last bit nor a callback can set them apart. */
static weft_status step(session *s, double *seconds) {
    weft_context *context = s->request.model->context;
    weft_generation_times *times = &s->rows.result->times;
    const weft_runner *runner = &s->cache->store->runner;
    double planned = runner->planning_seconds;
    int64_t start = weft_now_ns();
    if (s->request.options.no_cache)
        weft_cache_clear(s->cache);
    for (size_t r = 0; r < s->request.count; r++)
        s->unread[r] = goes_on(s, r) ? unread_part(s, r) : (weft_tokens){0};
    WEFT_RETURN_IF(weft_cache_read(s->cache, s->unread, s->request.count, &s->reading, s->logits));
    WEFT_RETURN_IF(weft_follow_first_rank(context, "choosing tokens", choose_all(s), s->chosen,
                                          s->request.count * sizeof *s->chosen));
    double compiling = runner->planning_seconds - planned;
    times->compile_seconds += compiling;
    *seconds += (double)(weft_now_ns() - start) * 1e-9 - compiling;

    WEFT_RETURN_IF(weft_follow_first_rank(context, "deciding whether to stop",
                                          weft_rows_append(&s->rows, s->chosen, s->logits),
                                          &s->rows.asked_to_stop, sizeof s->rows.asked_to_stop));
    return s->rows.asked_to_stop ? weft_rows_finish(&s->rows, "stopped") : WEFT_OK;
}

static weft_status generate(session *s) {
    weft_generation_times *times = &s->rows.result->times;
    if (s->request.max_new_tokens == 0)
        return weft_rows_finish(&s->rows, "length");
    WEFT_RETURN_IF(step(s, &times->prefill_seconds));
    for (; s->rows.unfinished; times->decode_steps++)
        WEFT_RETURN_IF(step(s, &times->decode_seconds));
    return WEFT_OK;
}

static weft_status complete_cache(session *s) {
    for (size_t r = 0; r < s->request.count; r++)
        s->unread[r] = unread_part(s, r);
    return weft_cache_read(s->cache, s->unread, s->request.count, &s->reading, NULL);
}

weft_status weft_generate(weft_model *model, const weft_tokens *prompts, size_t count,
                          int64_t max_new_tokens, const weft_generate_options *options,
                          weft_generation **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model && (prompts || !count));
    WEFT_RETURN_IF(weft_model_check_context(model));
    weft_status status = WEFT_OK;
    session s = {.request = {model, prompts, count, max_new_tokens}};
    WEFT_TRY(weft_follow_first_rank(model->context, "starting to generate", prepare(&s, options),
                                    NULL, 0));
    WEFT_TRY(generate(&s));
    if (s.request.options.cache_out) {
        WEFT_TRY(complete_cache(&s));
        *s.request.options.cache_out = s.cache;
    }
    *out = s.rows.result;
    s.rows.result = NULL;
done:
    if (status || !s.request.options.cache_out)
        weft_cache_destroy(s.cache);
    weft_chooser_destroy(s.chooser);
    weft_rows_release(&s.rows);
    free(s.unread);
    free(s.chosen);
    free(s.logits);
    return status;
}
