#include "continuations.h"
#include "fit.h"
#include "generation_options.h"
#include "graph_run.h"
#include "prompts.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

typedef struct generation {
    cli_job *job;
    prompts prompts, end_ids;
    weft_safetensors *matrix; /* Instead of the prompts. */
    size_t rows;
    weft_tokenizer *tokenizer; /* Null when tokens are shown as ids. */
    weft_status tokenizer_status;
    weft_sampling sampling;
    weft_cache *prefix, *cache;
    weft_generation *result;
} generation;

static weft_status read_inputs(generation *g) {
    weft_status status = WEFT_OK;
    const arguments *args = &g->job->args;
    TRY(read_prompts(g->job, &args->eos_ids, &g->end_ids));
    TRY(read_prompts(g->job, &args->prompts, &g->prompts));
    g->rows = g->prompts.count;
    if (args->inputs) {
        TRY(weft_safetensors_open(args->inputs, &g->matrix));
        const weft_tensor *ids = weft_safetensors_find(g->matrix, "input_ids");
        g->rows = ids && ids->tensor.ndim == 2 ? (size_t)ids->tensor.shape[0] : 0;
    }
done:
    return status;
}

static void *tokenizer_thread(void *user) {
    generation *g = user;
    g->tokenizer_status = load_tokenizer(g->job, &g->tokenizer);
    return NULL;
}

/* Prompts that are all ids can do without a tokenizer: the result is then ids as well. */
static weft_status judge_tokenizer(generation *g) {
    weft_status status = g->tokenizer_status;
    g->tokenizer_status = WEFT_OK;
    weft_code code = weft_status_code(status);
    if (g->prompts.has_text && code == WEFT_E_NOT_FOUND)
        return weft_status_wrap(status, "a model without a tokenizer needs --ids");
    if (g->prompts.has_text)
        return status;
    if (g->job->args.stops.count)
        return weft_status_wrap(status, "--stop needs a tokenizer");
    if (status && code != WEFT_E_NOT_FOUND)
        say("warning: printing ids: %s", weft_status_message(status));
    weft_status_free(status);
    return WEFT_OK;
}

/* Loads the tokenizer, if it is needed, while the device and the model open. */
static weft_status load(generation *g) {
    bool wanted = g->prompts.has_text || g->job->args.stops.count || !g->job->args.json;
    pthread_t thread;
    bool threaded = wanted && pthread_create(&thread, NULL, tokenizer_thread, g) == 0;
    weft_status status = open_context(g->job);
    if (!status)
        status = open_model(g->job);
    if (threaded)
        pthread_join(thread, NULL);
    else if (wanted)
        tokenizer_thread(g);
    TRY(status);
    TRY(judge_tokenizer(g));
    weft_encode_options options = encode_options(g->job, WEFT_START_AUTO);
    options.continues = g->job->args.load_cache && options.start_token != WEFT_START_ALWAYS;
    TRY(encode_prompts(&g->prompts, g->tokenizer, options));
done:
    return status;
}

static weft_status load_prefix(generation *g) {
    weft_status status = WEFT_OK;
    const arguments *args = &g->job->args;
    weft_cache *saved = NULL;
    size_t *sources = NULL;
    TRY(weft_cache_load(g->job->model, args->load_cache, &saved));
    size_t held = weft_cache_rows(saved);
    if (held != (args->share_cache ? 1 : g->rows) && g->rows > 0)
        TRY(weft_status_new(WEFT_E_SHAPE, "%s has a batch size of %zu, but %s %zu%s",
                            args->load_cache, held,
                            args->share_cache ? "--share-cache needs" : "the prompts have one of",
                            args->share_cache ? 1 : g->rows,
                            held == 1 ? "; --share-cache lets them all continue it" : ""));
    ALLOCATE(sources, g->rows);
    for (size_t row = 0; row < g->rows; row++)
        sources[row] = args->share_cache ? 0 : row;
    TRY(weft_cache_fork(saved, g->rows ? sources : NULL, g->rows, &g->prefix));
done:
    free(sources);
    weft_cache_destroy(saved);
    return status;
}

static weft_status continue_matrix(generation *g, const weft_generate_options *options) {
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(g->matrix, &count);
    return name_both_files(g->job,
                           weft_generate_padded(g->job->model, tensors, count,
                                                g->job->args.max_new_tokens, options, &g->result));
}

static weft_status continue_prompts(generation *g, const weft_generate_options *options) {
    weft_status status = WEFT_OK;
    weft_tokens *inputs = NULL;
    TRY(tokens_of(&g->prompts, &inputs));
    status = weft_generate(g->job->model, inputs, g->rows, g->job->args.max_new_tokens, options,
                           &g->result);
    for (size_t row = 0; status && row < g->rows; row++) {
        char label[32]; /* The library knows a prompt only by its number. */
        int size = snprintf(label, sizeof label, "prompt %zu:", row + 1);
        if (strncmp(weft_status_message(status), label, (size_t)size) == 0)
            status = weft_status_wrap(status, "%s", g->prompts.items[row].origin);
    }
done:
    free(inputs);
    return status;
}

static weft_status generate_all(generation *g) {
    weft_status status = WEFT_OK;
    const arguments *args = &g->job->args;
    weft_tokens *end_ids = NULL;
    TRY(choose_sampling(g->job, &g->sampling));
    TRY(tokens_of(&g->end_ids, &end_ids));
    weft_generate_options options = {
        .size = sizeof options,
        .sampling = &g->sampling,
        .ignore_eos = args->ignore_eos,
        .eos_ids = g->end_ids.count ? end_ids : NULL,
        .eos_list_count = g->end_ids.count,
        .tokenizer = g->tokenizer,
        .stop_strings = args->stops.texts,
        .stop_string_count = args->stops.count,
        .prefix = g->prefix,
        .cache_out = args->save_cache ? &g->cache : NULL,
        .no_cache = args->no_cache,
        .chunk_tokens = args->chunk_size,
        .progress = show_reading,
    };
    first_row first = {.rows = g->rows, .is_saved = args->save_cache || args->output};
    if (!args->json)
        stream_first_row(&first, &options);
    status = g->matrix ? continue_matrix(g, &options) : continue_prompts(g, &options);
    end_first_row(&first);
done:
    free(end_ids);
    return status;
}

static weft_status write_matrix(const generation *g) {
    weft_status status = WEFT_OK;
    const cli_job *job = g->job;
    weft_outputs *matrix = NULL;
    size_t count = 0;
    int32_t pad_id =
        job->args.pad_id >= 0 ? (int32_t)job->args.pad_id : weft_model_pad_id(job->model);
    TRY(weft_generation_matrix(g->result, pad_id, &matrix));
    const weft_tensor *tensors = weft_outputs_tensors(matrix, &count);
    TRY(write_results(job, tensors, count));
done:
    weft_outputs_destroy(matrix);
    return status;
}

static weft_status report(const generation *g) {
    const cli_job *job = g->job;
    for (size_t row = 0; row < g->rows; row++)
        if (strcmp(weft_generation_finish_reason(g->result, row), "context") == 0)
            say("warning: prompt %zu stopped at the model's context length of %lld tokens", row + 1,
                (long long)weft_model_context_length(job->model));
    weft_generation_times times = {.size = sizeof times};
    weft_status status = weft_generation_measure(g->result, &times);
    if (status || times.decode_steps == 0 || !(job->args.verbose || isatty(STDERR_FILENO)))
        return status;
    char seed[48] = "";
    if (g->sampling.do_sample)
        snprintf(seed, sizeof seed, " with --seed %llu", (unsigned long long)g->sampling.seed);
    say("on %s%s: compile %.2f s, prefill %.2f s, then %.1f tokens/s",
        weft_context_device(job->context), seed, times.compile_seconds, times.prefill_seconds,
        (double)times.decode_steps / times.decode_seconds);
    return WEFT_OK;
}

static weft_status generate(cli_job *job) {
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    generation g = {.job = job};
    TRY(check_generation_options(job));
    TRY(read_inputs(&g));
    TRY(locate(job, true));
    TRY(load(&g));
    if (args->load_cache)
        TRY(load_prefix(&g));
    TRY(check_generation_fits(job, &g.prompts, g.matrix, g.prefix));
    TRY(generate_all(&g));
    if (args->json)
        TRY(print_rows_as_json(g.result, &g.sampling));
    else
        print_other_rows(g.result);
    TRY(was_interrupted() ? cancelled() : WEFT_OK);
    TRY(finish_output());
    if (args->output)
        TRY(write_matrix(&g));
    if (args->save_cache) /* Last, as it may replace the cache that a second try would need. */
        TRY(weft_cache_save(g.cache, args->save_cache));
    TRY(report(&g));
done:
    weft_generation_destroy(g.result);
    weft_cache_destroy(g.cache);
    weft_cache_destroy(g.prefix);
    weft_tokenizer_destroy(g.tokenizer);
    weft_status_free(g.tokenizer_status);
    weft_safetensors_destroy(g.matrix);
    release_prompts(&g.prompts);
    release_prompts(&g.end_ids);
    return status;
}

const subcommand generate_command = {
    .name = "generate",
    .bit = GENERATE,
    .operand = "a MODEL",
    .summary = "continue prompts with a model",
    .has_ranks = true,
    .usage = "weft generate MODEL --prompt TEXT | --prompt-file FILE | --ids 1,2,3\n"
             "       weft generate MODEL --inputs FILE [--output FILE]\n\n"
             "Prints the continuation as it comes: text, or ids if the model has no tokenizer.\n"
             "Several prompts run as one batch; so do input_ids and attention_mask in --inputs.\n"
             "Sampling's defaults come from the model's generation_config.json.\n"
             "To read a document once: --max-new-tokens 0 --save-cache FILE, then --load-cache.",
    .run = generate,
};
