/* What the scenarios do. */
#ifndef WEFT_TESTS_FAULTS_SCENARIOS_H
#define WEFT_TESTS_FAULTS_SCENARIOS_H

#include "tests/faults/trial.h"

#include <stdatomic.h>

/* Writes the files that scenarios read, enters their folder and hooks the libraries. */
void prepare_scenarios(void);

bool asks_for(const scenario *subject, const char *word);

/* On the suite's device. It knows the option's words "trace", "verify", "threads", "ring",
 * "groups", "shared" (weights), "cold" (for the kernel cache) and "checked" (for a fresh choice of
 * kernels). */
weft_context_options context_options(const scenario *subject);
weft_context *create_context(const scenario *subject);
extern atomic_int warning_count;

/* Also destroys it. */
void note_forecast(weft_forecast *forecast);

/* Writes layer.json, product.json and scaling.json, and layer.safetensors for all three. */
void write_graphs(void);

/* Loads a graph or, without an input, builds one. Then saves and dumps it. */
void copy_graph(const scenario *subject);

/* Compiles a graph and runs it, until a card replays it. The option's words are "gradients",
 * "split" (into forward and backward calls) and "compare" (with the reference, and forecast). */
void run_graph(const scenario *subject);

/* The same as one step, which destroys all that it has made at its first error. */
void run_and_give_up(const scenario *subject);

typedef struct opened_model {
    weft_context *context;
    weft_model *model;
} opened_model;

/* The option's words are "random" (weights) and "fp8". */
opened_model open_model(const scenario *subject);
void close_model(opened_model opened);

/* It is loaded once, and never fails. */
const weft_tokenizer *sample_tokenizer(void);

void describe(const scenario *subject);
void tokenize(const scenario *subject);
void score_with_gradients(const scenario *subject);

/* Forecasts a model's job and checks that it fits. */
void plan_job(const scenario *subject);

/* Draws tokens for two padded rows, and scores and cuts a cache. */
void sample_and_score(const scenario *subject);

/* Also saves the cache, loads it and goes on. */
void generate(const scenario *subject);

/* Packs over an older data set, and draws shuffled examples. */
void pack_and_read(const scenario *subject);

/* Takes a step and saves, then resumes and does so again. */
void train(const scenario *subject);

#endif
