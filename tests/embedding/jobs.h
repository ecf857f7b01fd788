/* Work for a context, with results that are known beforehand. cmocka can only fail on the main
 * thread, so the calls that other threads make return a status instead. */
#ifndef WEFT_TESTS_EMBEDDING_JOBS_H
#define WEFT_TESTS_EMBEDDING_JOBS_H

#include "tests/support/testing.h"

#include <weft/weft.h>

/* On the suite's device and strict, unless the options have a device. */
weft_context *new_context(weft_context_options options);

DLTensor host_floats(float *data, int rank, int64_t *shape);

/* The graph y = attention(q, q, x w^T), causal. With q = 0, row t of y is the mean of rows 0 to t
 * of x w^T, and ranks must exchange them. Here w is `factor` times the identity. */
enum { JOB_WIDTH = 16, JOB_MOST_TOKENS = 16 };

typedef struct graph_job {
    weft_context *context;
    weft_graph *graph;
    weft_weights *weights;
    float factor, stored[JOB_WIDTH][JOB_WIDTH];
} graph_job;

void graph_job_create(weft_context *context, float factor, graph_job *out);
void graph_job_release(graph_job *job);
weft_status graph_job_compile(const graph_job *job, int64_t tokens, weft_plan **out);

/* Runs on inputs made from `round`. A wrong result is WEFT_E_RANGE. */
weft_status graph_job_run(const graph_job *job, weft_plan *plan, int round);

/* A tiny checkpoint with experts, in f32. */
weft_model *new_model(weft_context *context);

/* Continues a prompt by a few tokens. Others than transformers gives are WEFT_E_RANGE. */
weft_status generate_known_tokens(weft_model *model, weft_generate_options options);

weft_trainer *new_tiny_trainer(weft_model *model);

/* One step on a short example that is always the same. */
weft_status train_once(weft_trainer *trainer, double *loss);

#endif
