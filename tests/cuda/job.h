/* One-node sketches made from their sizes, for tests that vary those or hold the plan. */
#ifndef WEFT_TESTS_CUDA_JOB_H
#define WEFT_TESTS_CUDA_JOB_H

#include "tests/gpusim/gpusim.h"
#include "tests/support/sketch.h"

/* The sketch `text` if there is one, else a `linear` if it has rows, and else attention with a
 * batch of 1. */
typedef struct job_shape {
    weft_dtype dtype;
    int rows, depth, features;
    int queries, keys, heads, kv_heads, key_width, value_width;
    int window; /* Keys to the left, or 0 for all. */
    bool causal, masked;
    const char *mask; /* Its values, repeated as needed, or null for random ones. */
    bool paged;       /* In pages of 16, with the queries at the end. */
    int sequences;    /* If not 0, the tokens are packed as this many of equal length. */
    bool biased, dropout;
    bool latent;         /* The values are the first channels of the keys. */
    bool backward;       /* Only the backward pass, with every gradient, from a made-up lse. */
    const char *options; /* More attributes, each after a comma. */
    const char *text;
} job_shape;

#define PRODUCT(type, m, k, n) {.dtype = (type), .rows = (m), .depth = (k), .features = (n)}

/* The gradients of that product. */
#define INPUT_GRADIENT(type, m, k, n)                                     \
    {.text = "dy: " #type "[" #m "," #n "]; w: " #type "[" #n "," #k "];" \
             "dx = linear(x=dy, w=w, transposed=true)"}
#define WEIGHT_GRADIENT(type, m, k, n)                                    \
    {.text = "dy: " #type "[" #m "," #n "]; x: " #type "[" #m "," #k "];" \
             "dw = linear_weight_gradient(dy=dy, x=x)"}

void job_sketch(const job_shape *shape, sketch *out);

/* Fails unless the outputs are those of the reference device. */
void job_check(sketch *job, const tensor_list *outputs);

/* Runs on CUDA, strictly, and checks the results unless there is an error to return. */
weft_status job_attempt(const job_shape *shape, weft_context_options options);

/* What the simulator counts in one strict run, after the weights are loaded. */
gpusim_counters job_count(job_shape shape, weft_context_options options);

/* Skips the test on a real driver. */
const gpusim_api *simulator_or_skip(void);

/* For the start of a suite that counts on the tiles of `mma.sync`. A real card stays what it is. */
void simulate_sm_80(void);

#endif
