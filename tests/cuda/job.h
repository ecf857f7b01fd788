/* One-node graphs with their tensors, for tests that need to hold the context or the plan. */
#ifndef WEFT_TESTS_CUDA_JOB_H
#define WEFT_TESTS_CUDA_JOB_H

#include "tests/gpusim/gpusim.h"
#include "tests/support/testing.h"

#include <weft/runtime.h>

enum { JOB_PAGE_SIZE = 16, JOB_MAX_TENSORS = 6 };

/* A `linear` if it has rows, and else attention over one sequence. */
typedef struct job_shape {
    weft_dtype dtype;
    int64_t rows, depth, features;
    int64_t queries, keys, heads, kv_heads, key_width, value_width;
    int64_t window; /* Keys to the left, or 0 for all. */
    bool causal, masked, paged;
} job_shape;

#define PRODUCT(type, m, k, n) {.dtype = (type), .rows = (m), .depth = (k), .features = (n)}

typedef struct job {
    weft_graph *graph;
    weft_tensor inputs[JOB_MAX_TENSORS], output;
    size_t input_count;
    int64_t shapes[JOB_MAX_TENSORS + 1][4];
    weft_context *context;
    weft_plan *plan;
} job;

/* The tensors have no data until the job is compiled. */
job *job_create(const job_shape *shape);
void job_destroy(job *self);

/* Opens a strict context, on CUDA unless `options` names a device, and compiles. */
weft_status job_compile(job *self, weft_context_options options);
weft_status job_run(job *self);

/* Creates, compiles and runs on one GPU. */
job *job_done(const job_shape *shape);

/* Compares the output with the reference device's. */
void job_check(const job *self, const job_shape *shape);

/* Skips the test on a real driver. */
const gpusim_api *simulator_or_skip(void);

#endif
