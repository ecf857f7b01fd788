#include "id_list.h"
#include "prompts.h"

static weft_status tokenize(cli_job *job) {
    if (job->args.prompts.count != 1)
        return MISUSE(job, "tokenize needs one --prompt TEXT or --prompt-file FILE");
    weft_status status = WEFT_OK;
    prompts given = {0};
    weft_tokenizer *tokenizer = NULL;
    TRY(read_prompts(job, &job->args.prompts, &given));
    TRY(locate(job, false));
    TRY(load_tokenizer(job, &tokenizer));
    TRY(encode_prompts(&given, tokenizer, encode_options(job, WEFT_START_ALWAYS)));
    weft_tokens tokens = {given.items[0].ids, given.items[0].count};
    if (job->args.json) {
        TRY(print_json(json_pack("{so}", "ids", ids_to_json(tokens))));
    } else {
        for (size_t i = 0; i < tokens.count; i++)
            printf(i ? ",%d" : "%d", tokens.ids[i]);
        putchar('\n');
    }
done:
    weft_tokenizer_destroy(tokenizer);
    release_prompts(&given);
    return status;
}

const subcommand tokenize_command = {
    .name = "tokenize",
    .bit = TOKENIZE,
    .operand = "a MODEL",
    .summary = "print the token ids of a text",
    .usage = "weft tokenize MODEL --prompt TEXT | --prompt-file FILE\n\n"
             "Prints the ids that generate would start from, with the tokenizer's own special\n"
             "tokens added. A tokenizer.json may stand for the model.",
    .run = tokenize,
};
