/* Usage: stream MODEL_FOLDER PROMPT [DEVICE]
 * Samples a continuation, and prints its text as it comes, up to the end of a paragraph. */
#include <stdio.h>
#include <string.h>
#include <weft/generate.h>

static bool print_text(void *user, size_t row, const char *text, size_t size) {
    (void)user, (void)row;
    return fwrite(text, 1, size, stdout) == size && fflush(stdout) == 0;
}

static weft_status continue_text(weft_model *model, const weft_tokenizer *tokenizer,
                                 const char *text) {
    weft_sampling sampling = {.size = sizeof sampling};
    weft_status status = weft_model_sampling(model, &sampling);
    sampling.do_sample = true;
    sampling.temperature = 0.7;
    sampling.seed = 1;
    weft_generate_options options = {.size = sizeof options,
                                     .sampling = &sampling,
                                     .tokenizer = tokenizer,
                                     .stop_strings = (const char *[]){"\n\n"},
                                     .stop_string_count = 1,
                                     .on_text = print_text};
    int32_t *ids = NULL;
    size_t count = 0;
    weft_generation *generation = NULL;
    if (!status)
        status = weft_tokenizer_encode(tokenizer, text, strlen(text), NULL, &ids, &count);
    if (!status)
        status = weft_generate(model, &(weft_tokens){ids, count}, 1, 100, &options, &generation);
    if (!status)
        putchar('\n');
    weft_generation_destroy(generation);
    weft_free(ids);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: stream MODEL_FOLDER PROMPT [DEVICE]\n", stderr);
        return 2;
    }
    weft_context_options where = {.size = sizeof where, .device = argc > 3 ? argv[3] : "auto"};
    weft_context *context = NULL;
    weft_model *model = NULL;
    weft_tokenizer *tokenizer = NULL;
    weft_status status = weft_context_create(&where, &context);
    if (!status)
        status = weft_model_open(context, argv[1], NULL, &model);
    if (!status)
        status = weft_tokenizer_load(weft_model_folder(model), &tokenizer);
    if (!status)
        status = continue_text(model, tokenizer, argv[2]);
    weft_tokenizer_destroy(tokenizer);
    weft_model_destroy(model);
    weft_context_destroy(context);
    if (!status)
        return 0;
    fprintf(stderr, "%s\n", weft_status_message(status));
    weft_status_free(status);
    return 1;
}
