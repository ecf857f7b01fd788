#include "command.h"

#include <string.h>

static weft_status describe(cli_job *job) {
    weft_status status = WEFT_OK;
    char *text = NULL;
    TRY(locate(job, true)); /* The description names the tensors as the checkpoint does. */
    TRY(open_model(job));
    TRY(weft_model_describe(job->model, &text));
    fputs(text, stdout);
    if (text[strlen(text) - 1] != '\n')
        putchar('\n');
done:
    weft_free(text);
    return status;
}

const subcommand describe_command = {
    .name = "describe",
    .bit = DESCRIBE,
    .operand = "a MODEL",
    .summary = "print a model's description",
    .usage = "weft describe MODEL\n\n"
             "Prints the model as weft-model/1 JSON. Saved to a file, that is a MODEL too.",
    .run = describe,
};
