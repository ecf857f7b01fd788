#include "prompts.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/data.h>

static weft_input_format chosen_format(const arguments *args) {
    static const char *const names[] = {[WEFT_INPUT_AUTO] = "auto",
                                        [WEFT_INPUT_JSON_LINES] = "jsonl",
                                        [WEFT_INPUT_TEXT] = "text",
                                        [WEFT_INPUT_PARAGRAPHS] = "paragraphs",
                                        [WEFT_INPUT_LINES] = "lines"};
    for (size_t i = 0; args->format && i < COUNT(names); i++)
        if (strcmp(args->format, names[i]) == 0)
            return (weft_input_format)i;
    return WEFT_INPUT_AUTO;
}

static weft_status check_usage(cli_job *job) {
    const arguments *args = &job->args;
    if (!args->input_files.count || !args->output)
        return MISUSE(job, "pack needs --input FILE and --output PREFIX");
    if (!args->prompt_field != !args->answer_field)
        return MISUSE(job, "--prompt-field and --answer-field come together");
    if (args->prompt_field && args->text_field)
        return MISUSE(job, "--text-field and --prompt-field exclude each other");
    if ((args->prompt_field || args->text_field) && chosen_format(args) > WEFT_INPUT_JSON_LINES)
        return MISUSE(job, "--format %s has no fields", args->format);
    if ((args->end_token != NULL) + (args->end_id >= 0) + args->no_end_token > 1)
        return MISUSE(job, "--end-token, --end-id and --no-end-token exclude each other");
    if (args->end_id > INT32_MAX)
        return MISUSE(job, "--end-id is outside any vocabulary");
    return WEFT_OK;
}

static weft_status find_named_end(const char *text, const weft_tokenizer *tokenizer, int64_t *out) {
    int32_t *ids = NULL;
    size_t count = 0;
    weft_encode_options bare = {
        .size = sizeof bare, .start_token = WEFT_START_NEVER, .continues = true};
    weft_status status = weft_tokenizer_encode(tokenizer, text, strlen(text), &bare, &ids, &count);
    if (!status && count != 1)
        status = INVALID("\"%s\" is %zu tokens, not one", text, count);
    if (!status)
        *out = ids[0];
    weft_free(ids);
    return weft_status_wrap(status, "--end-token");
}

/* False for a tokenizer that stands for a model. */
static bool has_model(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return !strstr(basename(path), "tokenizer");
    char config[PATH_MAX];
    snprintf(config, sizeof config, "%s/config.json", path);
    return access(config, F_OK) == 0;
}

/* The first that the model lists, if it has any. */
static weft_status find_model_end(const char *path, int64_t *out) {
    weft_status status = WEFT_OK;
    weft_model *model = NULL;
    weft_model_options unweighted = {.size = sizeof unweighted, .random_weights = true};
    TRY(weft_model_open(NULL, path, &unweighted, &model));
    weft_tokens ends = weft_model_end_ids(model);
    if (ends.count)
        *out = ends.ids[0];
done:
    weft_model_destroy(model);
    return weft_status_wrap(status, "finding the end token, which --end-token can name");
}

/* Negative for none. */
static weft_status choose_end(const cli_job *job, const weft_tokenizer *tokenizer, int64_t *out) {
    const arguments *args = &job->args;
    *out = args->end_id;
    if (args->end_token)
        return find_named_end(args->end_token, tokenizer, out);
    if (*out >= 0 || args->no_end_token)
        return WEFT_OK;
    weft_status status = has_model(job->path) ? find_model_end(job->path, out) : WEFT_OK;
    if (!status && *out < 0)
        say("warning: %s names no end token, so documents get none; see --end-token", args->source);
    return status;
}

static weft_status report(const arguments *args, const weft_pack_summary *s, int64_t end_id) {
    if (args->json)
        return print_json(
            json_pack("{sI sI sI sI sI so}", "documents", (json_int_t)s->documents, "sequences",
                      (json_int_t)s->sequences, "tokens", (json_int_t)s->tokens, "scored_tokens",
                      (json_int_t)s->scored_tokens, "dropped_tokens", (json_int_t)s->dropped_tokens,
                      "end_id", end_id < 0 ? json_null() : json_integer(end_id)));
    printf("%s: %lld tokens in %lld sequence%s, from %lld document%s", args->output,
           (long long)s->tokens, (long long)s->sequences, s->sequences == 1 ? "" : "s",
           (long long)s->documents, s->documents == 1 ? "" : "s");
    if (args->prompt_field)
        printf("; tokens scored: %lld", (long long)s->scored_tokens);
    if (args->seq_len)
        printf("; tokens dropped at the end: %lld", (long long)s->dropped_tokens);
    putchar('\n');
    return WEFT_OK;
}

static weft_status pack(cli_job *job) {
    weft_status status = check_usage(job);
    if (status || job->rank > 0) /* Under a launcher, one process is enough. */
        return status;
    const arguments *args = &job->args;
    weft_tokenizer *tokenizer = NULL;
    int64_t end_id = -1;
    TRY(locate(job, false));
    TRY(load_tokenizer(job, &tokenizer));
    TRY(choose_end(job, tokenizer, &end_id));
    weft_pack_options options = {
        .size = sizeof options,
        .format = chosen_format(args),
        .text_field = args->text_field,
        .prompt_field = args->prompt_field,
        .answer_field = args->answer_field,
        .start_token = encode_options(job, WEFT_START_AUTO).start_token,
        .special_as_text = args->special_as_text,
        .ends_documents = end_id >= 0,
        .end_id = (int32_t)end_id,
        .sequence_length = args->seq_len,
        .threads = (int)args->threads,
        .progress = show_packing,
    };
    weft_pack_summary summary = {.size = sizeof summary};
    TRY(watch_interrupts(NULL));
    TRY(weft_pack(tokenizer, args->input_files.texts, args->input_files.count, args->output,
                  &options, &summary));
    TRY(report(args, &summary, end_id));
done:
    weft_tokenizer_destroy(tokenizer);
    return status;
}

const subcommand pack_command = {
    .name = "pack",
    .bit = PACK,
    .operand = "a MODEL",
    .summary = "turn text into a data set for training",
    .usage = "weft pack MODEL --input FILE --output PREFIX [--seq-len N]\n\n"
             "Tokenises JSON Lines or plain text into Megatron's PREFIX.bin and PREFIX.idx. Where\n"
             "needed, PREFIX.marks says where documents start and what is not scored.\n"
             "A tokenizer.json may stand for the model.",
    .run = pack,
};
