#include "fit.h"
#include "prompts.h"

#include <math.h>

typedef struct evaluation {
    cli_job *job;
    prompts texts;
    weft_tokenizer *tokenizer;
    weft_cache *cache;
    float *losses;
    int64_t window;
    int64_t tokens, scored, to_score;
    double loss_sum;
} evaluation;

/* One bar for all windows. */
static bool show_share(void *user, const char *task, int64_t done, int64_t total) {
    const evaluation *e = user;
    return done == total || show_reading(NULL, task, e->scored + done, e->to_score);
}

/* A window starts with the last token of the one before, so each token is scored once. */
static weft_status score_text(evaluation *e, const prompt *text) {
    weft_status status = WEFT_OK;
    weft_read_options options = {.size = sizeof options,
                                 .chunk_tokens = e->job->args.chunk_size,
                                 .progress = show_share,
                                 .user = e};
    for (size_t start = 0; start + 1 < text->count; start += (size_t)e->window - 1) {
        size_t rest = text->count - start;
        weft_tokens window = {text->ids + start,
                              rest < (size_t)e->window ? rest : (size_t)e->window};
        weft_cache_clear(e->cache);
        TRY(weft_cache_score(e->cache, &window, 1, &options, &e->losses));
        for (size_t i = 0; i + 1 < window.count; i++)
            e->loss_sum += e->losses[i];
        e->scored += (int64_t)window.count - 1;
        show_reading(NULL, "reading", e->scored, e->to_score);
    }
done:
    return weft_status_wrap(status, "%s", text->origin);
}

static weft_status choose_window(evaluation *e) {
    const arguments *args = &e->job->args;
    int64_t context = weft_model_context_length(e->job->model), longest = 0;
    int64_t vocabulary = weft_model_vocabulary_size(e->job->model);
    if (args->window > context)
        return weft_status_new(WEFT_E_RANGE, "--window: the model's context holds at most %lld",
                               (long long)context);
    for (size_t i = 0; i < e->texts.count; i++) {
        prompt *text = &e->texts.items[i];
        if (args->max_tokens && text->count > (size_t)args->max_tokens)
            text->count = (size_t)args->max_tokens;
        if (text->count < 2)
            return INVALID("%s: it has %zu of the two tokens that a score needs", text->origin,
                           text->count);
        for (size_t at = 0; at < text->count; at++)
            if (text->ids[at] >= vocabulary)
                return weft_status_new(WEFT_E_RANGE,
                                       "%s: the id %d is outside the vocabulary of %lld",
                                       text->origin, text->ids[at], (long long)vocabulary);
        e->tokens += (int64_t)text->count;
        e->to_score += (int64_t)text->count - 1;
        longest = (int64_t)text->count > longest ? (int64_t)text->count : longest;
    }
    e->window = args->window ? args->window : context;
    e->window = longest < e->window ? longest : e->window;
    if (args->fp8) /* A later chunk would attend to the cache, which has no FP8. */
        e->job->args.chunk_size = e->window;
    return e->window > 1 ? WEFT_OK : MISUSE(e->job, "a window needs at least two tokens");
}

static weft_status report(const evaluation *e) {
    const weft_model *model = e->job->model;
    const char *device = weft_context_device(e->job->context);
    const char *dtype = weft_dtype_name(weft_model_dtype(model));
    double loss = e->loss_sum / (double)e->scored;
    if (!isfinite(exp(loss)))
        return weft_status_new(
            WEFT_E_RANGE, "the loss is %g: the weights are damaged, or %s is too narrow for them",
            loss, dtype);
    if (e->job->args.json)
        return print_json(json_pack("{sf sf sI sI sI ss ss}", "perplexity", exp(loss), "loss", loss,
                                    "tokens", (json_int_t)e->tokens, "scored_tokens",
                                    (json_int_t)e->scored, "window", (json_int_t)e->window,
                                    "device", device, "dtype", dtype));
    printf("perplexity %.4f (loss %.6f) over %lld tokens, in windows of %lld, on %s in %s\n",
           exp(loss), loss, (long long)e->tokens, (long long)e->window, device, dtype);
    return WEFT_OK;
}

static weft_status evaluate(cli_job *job) {
    if (!job->args.prompts.count)
        return MISUSE(job, "eval needs --text FILE, --ids 1,2,3 or --ids-file FILE");
    weft_status status = WEFT_OK;
    evaluation e = {.job = job};
    TRY(read_prompts(job, &job->args.prompts, &e.texts));
    TRY(locate(job, true));
    if (e.texts.has_text)
        TRY(load_tokenizer(job, &e.tokenizer));
    TRY(encode_prompts(&e.texts, e.tokenizer, encode_options(job, WEFT_START_AUTO)));
    TRY(open_context(job));
    TRY(open_model(job));
    TRY(choose_window(&e));
    TRY(check_fit(job, (weft_workload){.task = WEFT_TASK_SCORE, .rows = 1, .tokens = e.window}));
    ALLOCATE(e.losses, (size_t)e.window);
    TRY(weft_cache_create(job->model, 1, &e.cache));
    for (size_t i = 0; i < e.texts.count; i++)
        TRY(score_text(&e, &e.texts.items[i]));
    TRY(report(&e));
done:
    free(e.losses);
    weft_cache_destroy(e.cache);
    weft_tokenizer_destroy(e.tokenizer);
    release_prompts(&e.texts);
    return status;
}

const subcommand eval_command = {
    .name = "eval",
    .bit = EVAL,
    .operand = "a MODEL",
    .summary = "measure a model's perplexity on a text",
    .has_ranks = true,
    .usage = "weft eval MODEL --text FILE\n\n"
             "Scores every token but the first. A text that is longer than the window is cut into\n"
             "windows, which share one token. Several texts give one figure.",
    .run = evaluate,
};
