/* Arguments of the kernels around an expert layer's products; see args.h, and graph/ops/moe.h for
 * what they compute. An absent tensor is null. */
#ifndef WEFT_KERNELS_CUDA_MOE_ARGS_H
#define WEFT_KERNELS_CUDA_MOE_ARGS_H

#include "args.h"

/* The values of weft_route_score. */
enum { WEFT_CUDA_SOFTMAX_TOPK, WEFT_CUDA_SIGMOID_TOPK, WEFT_CUDA_TOPK_SOFTMAX };

typedef struct weft_cuda_route_args {
    const void *logits;
    const float *bias;
    int *indices; /* The backward kernel reads these, and the weights' gradient. */
    float *weights;
    void *dlogits;
    long long tokens;
    int experts, top_k, groups, top_groups, group_top, score, normalize;
    float scale;
} weft_cuda_route_args;

/* The steps of a sort. One block can take them all in one launch. */
enum { WEFT_CUDA_SORT_COUNT = 1, WEFT_CUDA_SORT_SCAN = 2, WEFT_CUDA_SORT_PLACE = 4 };

typedef struct weft_cuda_sort_args {
    const int *indices;
    int *slots, *counts, *rows;
    int *tallies; /* [chunks + 1, experts], and then one more. */
    weft_cuda_fault *fault;
    int slot_count, row_count, experts, first_expert, all_experts, chunks, chunk_slots, steps;
} weft_cuda_sort_args;

typedef struct weft_cuda_spread_args {
    const void *x, *partner, *dy, *bias;
    const int *rows, *slots, *indices;
    const float *weights;
    void *y;
    float *dots;
    int *ids;
    weft_cuda_fault *fault;
    long long row_count;
    int slot_count, top_k, width, bias_width, by_row, first_expert, filled_rows;
} weft_cuda_spread_args;

typedef struct weft_cuda_bias_gradient_args {
    weft_cuda_groups groups;
    const void *dy;
    const float *weights;
    float *dbias;
    int width, gathers;
} weft_cuda_bias_gradient_args;

#endif
