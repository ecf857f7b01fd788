/* The prompts on the command line, and the tokenizer that turns them into ids. */
#ifndef WEFT_CLI_PROMPTS_H
#define WEFT_CLI_PROMPTS_H

#include "command.h"

#include <weft/tokenizer.h>

typedef struct prompt {
    const char *origin; /* For messages: the file, or the option. */
    char *text;         /* Null for one given as ids. */
    size_t size;
    int32_t *ids;
    size_t count;
} prompt;

typedef struct prompts {
    prompt *items;
    size_t count;
    bool has_text;
} prompts;

/* Reads the files and parses the ids. Release `out` after a failure too. */
weft_status read_prompts(cli_job *job, const list *given, prompts *out);

/* Whether the option's value is a path, or "-" for standard input. */
bool names_file(const char *option);

/* From the command line. `fallback` applies without --start-token. */
weft_encode_options encode_options(const cli_job *job, weft_start_token fallback);

/* Gives ids to the prompts that are text. */
weft_status encode_prompts(prompts *all, const weft_tokenizer *tokenizer,
                           weft_encode_options options);
void release_prompts(prompts *all);

/* Views of their ids. Free the array. */
weft_status tokens_of(const prompts *all, weft_tokens **out);

/* Loads the located model's tokenizer. It only reads the job, so it may run on another thread. */
weft_status load_tokenizer(const cli_job *job, weft_tokenizer **out);

#endif
