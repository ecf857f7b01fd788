/* Usage: demo_job DESCRIPTION DEVICE TRACE
 * The job of scripts/demo.sh: generates on two ranks with a trace, and prints the new ids. */
#include <stdio.h>
#include <weft/weft.h>

static weft_status print_continuation(weft_model *model) {
    static const int32_t prompt[] = {1, 2, 3, 4, 5, 6, 7};
    weft_tokens row = {prompt, sizeof prompt / sizeof *prompt};
    weft_generate_options options = {.size = sizeof options, .ignore_eos = true};
    weft_generation *generation = NULL;
    weft_status status = weft_generate(model, &row, 1, 16, &options, &generation);
    if (status)
        return status;
    weft_tokens tokens = weft_generation_tokens(generation, 0);
    for (size_t i = 0; i < tokens.count; i++)
        printf("%d%c", tokens.ids[i], i + 1 < tokens.count ? ',' : '\n');
    weft_generation_destroy(generation);
    return WEFT_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: demo_job DESCRIPTION DEVICE TRACE\n", stderr);
        return 2;
    }
    weft_context_options ranks = {
        .size = sizeof ranks, .device = argv[2], .ranks = 2, .strict = true, .trace = true};
    weft_model_options weights = {.size = sizeof weights, .random_weights = true, .seed = 1};
    weft_context *context = NULL;
    weft_model *model = NULL;
    weft_status status = weft_context_create(&ranks, &context);
    if (!status)
        status = weft_model_open(context, argv[1], &weights, &model);
    if (!status)
        status = print_continuation(model);
    if (!status)
        status = weft_context_save_trace(context, argv[3]);
    weft_model_destroy(model);
    weft_context_destroy(context);
    int failed = status != WEFT_OK;
    if (failed)
        fprintf(stderr, "%s\n", weft_status_message(status));
    weft_status_free(status);
    return failed;
}
