/* Continuing prompts with a model. See docs/generation.md.
 *
 * Generating counts as using the model, and its prefix cache. A generation depends on neither its
 * model nor its context. See also weft.h. */
#ifndef WEFT_GENERATE_H
#define WEFT_GENERATE_H

#include <weft/cache.h>
#include <weft/model.h>
#include <weft/tokenizer.h>

/* How a token is chosen. Zero is no default here: start from weft_model_sampling. */
typedef struct weft_sampling {
    size_t size;
    bool do_sample;            /* False is greedy, which only checks the next four. */
    double temperature;        /* Above 0. */
    int64_t top_k;             /* 0 keeps all. */
    double top_p;              /* Above 0, and at most 1. */
    uint64_t seed;             /* It gives the same random numbers on any device and ranks. */
    double repetition_penalty; /* Above 0. 1 is none. */
} weft_sampling;

/* Fills in the settings of the model's generation_config.json. Set `size` first. */
WEFT_API weft_status weft_model_sampling(const weft_model *model, weft_sampling *sampling);

/* The checkpoint's pad_token_id, or else 0. */
WEFT_API int32_t weft_model_pad_id(const weft_model *model);

/* Edits the logits of a row that goes on. `ids` are its prompt and its new tokens so far. */
typedef struct weft_logits_processor {
    weft_status (*run)(void *user, size_t row, weft_tokens ids, float *logits);
    void *user;
} weft_logits_processor;

/* Sets `stop` to end all rows. `rows` hold the newest tokens, and `logits`, [count, vocabulary],
 * are as the processors left them. Those of a row that had already ended mean nothing. */
typedef struct weft_stopping_criterion {
    weft_status (*run)(void *user, const weft_tokens *rows, size_t count, const float *logits,
                       bool *stop);
    void *user;
} weft_stopping_criterion;

typedef struct weft_generate_options {
    size_t size;
    const weft_sampling *sampling; /* Default: the model's. */

    bool ignore_eos;
    const weft_tokens *eos_ids; /* Instead of the model's: one list for all rows, or one each. */
    size_t eos_list_count;

    const weft_tokenizer *tokenizer; /* Gives the rows text, which stop strings and on_text need. */
    const char *const *stop_strings;
    size_t stop_string_count;

    const weft_logits_processor *processors; /* Both kinds run in order. An error is passed on. */
    size_t processor_count;
    const weft_stopping_criterion *criteria;
    size_t criterion_count;

    /* What precedes the prompts, row for row. It is not changed. */
    const weft_cache *prefix;
    /* Receives a new cache of the prefix, the prompts and the new tokens. The model then reads
     * the last token too, and the prompts even for no new tokens. A failure writes nothing. */
    weft_cache **cache_out;
    bool no_cache;        /* Read the whole sequence again for each token. */
    int64_t chunk_tokens; /* As in weft_read_options. */

    /* on_token receives each token as it is chosen, an end token too. on_text receives whole
     * UTF-8, and never a part of a stop string. Either returns false to end all rows. */
    bool (*on_token)(void *user, size_t row, int32_t id);
    bool (*on_text)(void *user, size_t row, const char *text, size_t size);
    weft_progress_fn progress; /* Of reading prompts that take several chunks, in tokens. */
    void *user;
} weft_generate_options;

typedef struct weft_generation weft_generation;

/* Continues each prompt by at most `max_new_tokens`. Prompts may differ in length. */
WEFT_API weft_status weft_generate(weft_model *model, const weft_tokens *prompts, size_t count,
                                   int64_t max_new_tokens, const weft_generate_options *options,
                                   weft_generation **out);

/* The same for "input_ids" and an optional "attention_mask", as weft_model_run takes them. */
WEFT_API weft_status weft_generate_padded(weft_model *model, const weft_tensor *inputs,
                                          size_t input_count, int64_t max_new_tokens,
                                          const weft_generate_options *options,
                                          weft_generation **out);
WEFT_API void weft_generation_destroy(weft_generation *generation);

WEFT_API size_t weft_generation_rows(const weft_generation *generation);

/* A row's prompt and then its new tokens. Ids and text live as long as `generation`. */
WEFT_API weft_tokens weft_generation_row(const weft_generation *generation, size_t row);

/* The new tokens alone, with the end token or the stop string if the row met one. */
WEFT_API weft_tokens weft_generation_tokens(const weft_generation *generation, size_t row);

/* Their text, up to any stop string. It is terminated, or null if there was no tokenizer. `size`
 * may be null. */
WEFT_API const char *weft_generation_text(const weft_generation *generation, size_t row,
                                          size_t *size);

/* Why a row ended: "eos", "stop_string", "length" (max_new_tokens), "context" (it is full) or
 * "stopped" (by a callback). */
WEFT_API const char *weft_generation_finish_reason(const weft_generation *generation, size_t row);

/* All rows, padded on the right: "input_ids" and "attention_mask", both i32 [rows, longest]. */
WEFT_API weft_status weft_generation_matrix(const weft_generation *generation, int32_t pad_id,
                                            weft_outputs **out);

/* Prefill yields the first new token, and each decode step one more. Their times include choosing
 * the tokens, but neither compiling nor streaming. */
typedef struct weft_generation_times {
    size_t size;
    double compile_seconds, prefill_seconds, decode_seconds;
    int64_t decode_steps;
} weft_generation_times;

WEFT_API weft_status weft_generation_measure(const weft_generation *generation,
                                             weft_generation_times *times);

#endif
