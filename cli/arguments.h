/* The command line. options.c says which option fills each member. */
#ifndef WEFT_CLI_ARGUMENTS_H
#define WEFT_CLI_ARGUMENTS_H

#include <weft/runtime.h>

/* One bit per subcommand, so that an option can say which ones take it. */
enum {
    RUN = 1,
    GENERATE = 2,
    TOKENIZE = 4,
    BENCH = 8,
    COMPILE = 16,
    DESCRIBE = 32,
    DOCTOR = 64,
    CHECK = 128,
    EVAL = 256,
    TRAIN = 512,
    PACK = 1024,
    REPORT = 2048,
};

/* The values of options that may be repeated. */
typedef struct list {
    const char **texts;
    const char **options; /* That gave each text, such as "--prompt". */
    size_t count;
} list;

/* Options that were not given are null, false or zero, unless a comment says otherwise. */
typedef struct arguments {
    unsigned command;
    const char *source; /* GRAPH, MODEL or TRACE. */
    bool help, verbose, json, grad;

    const char *inputs, *output;
    const char *start_token;
    list prompts, dims;
    bool special_as_text;
    int64_t chunk_size, window, max_tokens;
    int64_t max_new_tokens;      /* Has a default. */
    int64_t top_k, seed, pad_id; /* -1 if not given. */
    double temperature, top_p, repetition_penalty;
    list stops, eos_ids;
    const char *load_cache, *save_cache;
    bool greedy, sample, ignore_eos, share_cache, no_cache;
    int64_t prompt_tokens, new_tokens, repeats, tokens, batch_size;

    const char *data, *batch, *validation, *out, *schedule, *betas, *profile_steps;
    int64_t steps, epochs, micro_batch_size, warmup, save_every, validate_every,
        validation_examples;
    double lr, eps, min_lr, weight_decay, balance_loss, indexer_loss;
    double clip_norm; /* -1 if not given, as is lr. */
    list frozen;
    bool recompute, mask_documents, resume;

    list input_files;
    const char *format, *text_field, *prompt_field, *answer_field, *end_token;
    int64_t seq_len;
    int64_t end_id; /* -1 if not given. */
    bool no_end_token;

    const char *html;
    bool all;

    const char *dtype, *fp8, *checkpoint, *revision;
    int64_t random_seed; /* -1 if not given. */
    bool fp8_forward_only, refresh;

    const char *device, *target, *cp_mode, *cuda_kernels, *dump_ir, *trace;
    int64_t threads, ranks, data_groups;
    bool expert_parallel, vocab_parallel, shard_weights;
    double timeout;
    int64_t memory;
    const char *kernels;
    bool processes;
    list disabled_passes;
    bool verify_passes, strict, no_replay;
} arguments;

/* Reads the words after the subcommand's name. Any error is one of usage. */
weft_status parse_arguments(unsigned command, int count, char **words, arguments *out);
void release_arguments(arguments *args);

/* False unless all of `text` is a decimal integer from `least` to `most`. */
bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *out);

#endif
