#include "prompts.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

typedef struct generation {
    cli_job *job;
    prompts prompts;
    weft_tokenizer *tokenizer; /* Null when tokens are shown as ids. */
    weft_status tokenizer_status;
    weft_decoder *decoder;
    size_t written;     /* Tokens of the row that is being written. */
    weft_status failed; /* Within the streaming callback. */
    weft_generation *result;
} generation;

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
    if (status && code != WEFT_E_NOT_FOUND)
        say("warning: printing ids: %s", weft_status_message(status));
    weft_status_free(status);
    return WEFT_OK;
}

/* Loads the tokenizer, if it is needed, while the device and the model open. */
static weft_status load(generation *g) {
    bool wanted = g->prompts.has_text || !g->job->args.json;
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
    if (g->tokenizer) {
        TRY(encode_prompts(&g->prompts, g->tokenizer));
        TRY(weft_decoder_create(g->tokenizer, NULL, &g->decoder));
    }
done:
    return status;
}

static weft_status write_token(generation *g, int32_t id, FILE *stream) {
    if (!g->decoder) {
        fprintf(stream, g->written++ ? ",%d" : "%d", id);
        return WEFT_OK;
    }
    const char *text = "";
    size_t size = 0;
    weft_status status = weft_decoder_push(g->decoder, id, &text, &size);
    fwrite(text, 1, size, stream);
    g->written++;
    return status;
}

static void end_row(generation *g, FILE *stream) {
    if (g->decoder)
        fputs(weft_decoder_finish(g->decoder), stream);
    g->written = 0;
}

static weft_status write_row(generation *g, size_t row, FILE *stream) {
    weft_status status = WEFT_OK;
    weft_tokens tokens = weft_generation_tokens(g->result, row);
    for (size_t i = 0; i < tokens.count && !status; i++)
        status = write_token(g, tokens.ids[i], stream);
    end_row(g, stream);
    return status;
}

static void print_heading(const generation *g, size_t row) {
    if (g->prompts.count > 1)
        printf("==> prompt %zu <==\n", row + 1);
}

/* The first row is shown as it comes, and the others when all have ended. */
static bool stream_token(void *user, size_t row, int32_t id) {
    generation *g = user;
    if (row > 0)
        return true;
    if (g->written == 0)
        print_heading(g, 0);
    g->failed = write_token(g, id, stdout);
    return !g->failed && flush_output();
}

static weft_status print_other_rows(generation *g) {
    weft_status status = WEFT_OK;
    for (size_t row = 1; row < g->prompts.count && !status; row++) {
        print_heading(g, row);
        status = write_row(g, row, stdout);
        putchar('\n');
    }
    return status;
}

static weft_status add_text(generation *g, size_t row, json_t *sequence) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return out_of_memory();
    weft_status status = write_row(g, row, stream);
    bool added =
        fclose(stream) == 0 && json_object_set_new(sequence, "text", json_stringn(text, size)) == 0;
    free(text);
    return status || added ? status : out_of_memory();
}

static weft_status print_sequences(generation *g, const weft_tokens *inputs) {
    weft_status status = WEFT_OK;
    json_t *sequences = json_array();
    for (size_t row = 0; row < g->prompts.count; row++) {
        json_t *sequence =
            json_pack("{so so ss}", "prompt_ids", ids_to_json(inputs[row]), "new_ids",
                      ids_to_json(weft_generation_tokens(g->result, row)), "finish_reason",
                      weft_generation_finish_reason(g->result, row));
        TRY(json_array_append_new(sequences, sequence) == 0 ? WEFT_OK : out_of_memory());
        if (g->decoder)
            TRY(add_text(g, row, sequence));
    }
    TRY(print_json(json_pack("{sO}", "sequences", sequences)));
done:
    json_decref(sequences);
    return status;
}

static weft_status report_speed(const generation *g) {
    weft_generation_times times = {.size = sizeof times};
    weft_status status = weft_generation_measure(g->result, &times);
    if (!status && times.decode_steps > 0)
        say("on %s: compile %.2f s, prefill %.2f s, then %.1f tokens/s",
            weft_context_device(g->job->context), times.compile_seconds, times.prefill_seconds,
            (double)times.decode_steps / times.decode_seconds);
    return status;
}

static weft_status generate_all(generation *g, const weft_tokens *inputs) {
    const arguments *args = &g->job->args;
    weft_generate_options options = {
        .size = sizeof options,
        .repetition_penalty = args->repetition_penalty,
        .ignore_eos = args->ignore_eos,
        .on_token = args->json ? NULL : stream_token,
        .user = g,
    };
    weft_status status = weft_generate(g->job->model, inputs, g->prompts.count,
                                       args->max_new_tokens, &options, &g->result);
    if (g->written) {
        end_row(g, stdout);
        putchar('\n');
    }
    flush_output();
    if (g->failed) {
        weft_status_free(status);
        return g->failed;
    }
    if (weft_status_code(status) == WEFT_E_RANGE && g->prompts.count == 1)
        status = weft_status_wrap(status, "%s", g->prompts.items[0].origin);
    return status;
}

static weft_status generate(cli_job *job) {
    const arguments *args = &job->args;
    if (args->prompts.count == 0)
        return MISUSE(job, "generate needs --prompt TEXT, --prompt-file FILE or --ids 1,2,3");
    weft_status status = WEFT_OK;
    generation g = {.job = job};
    weft_tokens *inputs = NULL;
    TRY(read_prompts(job, &g.prompts));
    TRY(locate(job, true));
    TRY(load(&g));
    ALLOCATE(inputs, g.prompts.count);
    for (size_t row = 0; row < g.prompts.count; row++) {
        const prompt *p = &g.prompts.items[row];
        TRY(p->count ? WEFT_OK : INVALID("%s: the prompt is empty", p->origin));
        inputs[row] = (weft_tokens){p->ids, p->count};
    }
    TRY(generate_all(&g, inputs));
    TRY(args->json ? print_sequences(&g, inputs) : print_other_rows(&g));
    flush_output();
    for (size_t row = 0; row < g.prompts.count; row++)
        if (strcmp(weft_generation_finish_reason(g.result, row), "context") == 0)
            say("warning: prompt %zu stopped at the model's context length of %lld tokens", row + 1,
                (long long)weft_model_context_length(job->model));
    if (args->verbose || isatty(STDERR_FILENO))
        TRY(report_speed(&g));
done:
    free(inputs);
    weft_generation_destroy(g.result);
    weft_decoder_destroy(g.decoder);
    weft_tokenizer_destroy(g.tokenizer);
    weft_status_free(g.tokenizer_status);
    release_prompts(&g.prompts);
    return status;
}

const subcommand generate_command = {
    .name = "generate",
    .bit = GENERATE,
    .operand = "a MODEL",
    .summary = "continue prompts with a model",
    .has_ranks = true,
    .usage = "weft generate MODEL --prompt TEXT | --prompt-file FILE | --ids 1,2,3\n\n"
             "Prints the continuation as it comes: text, or ids if the model has no tokenizer.\n"
             "Several prompts run as one batch.",
    .run = generate,
};
