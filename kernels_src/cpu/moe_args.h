/* Arguments of the kernels around an expert layer's products; see args.h, and graph/ops/moe.h for
 * what they compute. An absent tensor is null. */
#ifndef WEFT_KERNELS_CPU_MOE_ARGS_H
#define WEFT_KERNELS_CPU_MOE_ARGS_H

#include "kernels_src/cpu/args.h"

/* The values of weft_route_score. */
enum { CPU_SOFTMAX_TOPK, CPU_SIGMOID_TOPK, CPU_TOPK_SOFTMAX };

/* Of all but the sort, which has none. */
typedef struct cpu_moe_config {
    int64_t dtype;
    int64_t gated, interleaved; /* Of moe_spread. */
    int64_t out_dtype;          /* Of moe_combine. */
} cpu_moe_config;

/* The workspace holds this many arrays of cpu_route_vectors each. */
enum { CPU_ROUTE_ARRAYS = 5 };

/* One more than the experts fill, so that a vector can be read from any of them on. */
static inline int64_t cpu_route_vectors(int64_t experts) {
    return cpu_vectors(experts) + 1;
}

typedef struct cpu_route_args {
    const void *logits;
    const float *bias;
    int32_t *indices; /* The backward kernel reads these, and the weights' gradient. */
    float *weights;
    void *dlogits;
    int64_t tokens, experts, top_k, groups, top_groups, group_top, score, normalize;
    float scale;
} cpu_route_args;

/* The workspace holds an i32 for each expert. */
typedef struct cpu_sort_args {
    const int32_t *indices;
    int32_t *slots, *counts, *rows;
    cpu_fault *fault;
    int64_t slot_count, row_count, experts, first_expert, all_experts;
} cpu_sort_args;

/* Of moe_spread, and of moe_combine, which has only the first five tensors. */
typedef struct cpu_row_move_args {
    const void *x;
    const int32_t *rows;
    const float *weights;
    void *y;
    cpu_fault *fault;
    const int32_t *slots, *indices;
    const void *partner, *dy, *bias;
    float *dots;
    int32_t *ids;
    int64_t tokens, top_k, row_count, width, bias_width, by_row, first_expert, filled_rows;
} cpu_row_move_args;

/* A unit of work is this many columns of one expert or token. */
enum { CPU_MOE_COLUMNS = 1024 };

typedef struct cpu_bias_gradient_args {
    const void *dy;
    const int32_t *counts, *slots;
    const float *weights;
    float *dbias;
    cpu_fault *fault;
    int64_t groups, first_group, rows, width, top_k, gathers;
} cpu_bias_gradient_args;

#endif
