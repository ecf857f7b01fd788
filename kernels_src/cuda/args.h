/* The one argument of each CUDA kernel. Both C and NVRTC read this file, so it includes nothing.
 * Offsets and strides count elements unless their names say bytes. */
#ifndef WEFT_KERNELS_CUDA_ARGS_H
#define WEFT_KERNELS_CUDA_ARGS_H

enum {
    WEFT_CUDA_MAX_AXES = 9,
    WEFT_CUDA_MAX_OPERANDS = 16,
    WEFT_CUDA_MAX_EXTRAS = 4,
    WEFT_CUDA_MAX_SUMMANDS = 4,
    WEFT_CUDA_STALLED = 2, /* WEFT_FAULT_STALLED. */
};

/* Laid out as weft_fault. */
typedef struct weft_cuda_fault {
    long long raised, index;
} weft_cuda_fault;

typedef struct weft_cuda_indices {
    const void *data;
    int is_i64; /* Otherwise i32. */
} weft_cuda_indices;

/* The innermost axis is cut into runs, and each thread computes one. */
typedef struct weft_cuda_map_args {
    void *y;
    long long runs, width;
    int rank;
    long long dims[WEFT_CUDA_MAX_AXES]; /* The innermost counts runs. */
    const void *operands[WEFT_CUDA_MAX_OPERANDS];
    long long offsets[WEFT_CUDA_MAX_OPERANDS];
    long long strides[WEFT_CUDA_MAX_OPERANDS][WEFT_CUDA_MAX_AXES]; /* The innermost is per run. */
} weft_cuda_map_args;

/* Along the axis in which memory runs, dims and strides count runs. */
typedef struct weft_cuda_sum_walk {
    long long count;
    int rank;
    long long dims[WEFT_CUDA_MAX_AXES], strides[WEFT_CUDA_MAX_SUMMANDS][WEFT_CUDA_MAX_AXES];
} weft_cuda_sum_walk;

/* Each row of the grid adds `part_terms` of the reduced walk, and has its own row of y. */
typedef struct weft_cuda_sum_args {
    const void *operands[WEFT_CUDA_MAX_SUMMANDS];
    void *y;
    weft_cuda_sum_walk kept, reduced;
    long long part_terms;
    int team; /* The threads that share a result: a power of two. */
} weft_cuda_sum_args;

/* The groups of a product, as graph/ops/grouped.h describes them. */
typedef struct weft_cuda_groups {
    const int *counts, *slots;
    weft_cuda_fault *fault;
    long long w_rows, w_first_row; /* Each group has that many rows of w, and skips the first. */
    int count, rows, top_k;
    int first_held, held; /* The groups that this rank has matrices for. */
    int skips_spare_rows; /* Rows of no such group are not written. */
} weft_cuda_groups;

typedef struct weft_cuda_linear_args {
    const void *x, *w, *bias; /* The bias may be null. */
    const void *scales;       /* Of a quantised w. */
    const float *addend; /* With a transposed x: null, or added to the first part. It may be y. */
    void *y;
    void *products; /* Unless null, a grouped product with a pairing also stores these. */
    const void *extras[WEFT_CUDA_MAX_EXTRAS];
    long long extra_row_strides[WEFT_CUDA_MAX_EXTRAS];
    long long rows;
    int depth, features, columns;
    int row_tiles, feature_tiles;
    int part_depth; /* With a transposed x, each row of the grid takes this much, into its own y. */
    int first_feature, y_pitch;  /* y may be a panel of the columns. */
    int code_pitch, scale_pitch; /* Of a quantised w: the first in bytes. */
    weft_cuda_groups groups;
} weft_cuda_linear_args;

/* A thread adds one run of each of a token's rows. */
typedef struct weft_cuda_combine_args {
    const void *x;
    const int *rows;
    const float *weights;   /* May be null, */
    weft_cuda_fault *fault; /* as may this. */
    void *y;
    long long tokens, x_rows;
    int top_k, row_runs, x_pitch, y_pitch;
} weft_cuda_combine_args;

typedef struct weft_cuda_embedding_args {
    weft_cuda_indices ids;
    const void *table;
    void *y;
    weft_cuda_fault *fault;
    long long tokens, vocabulary, row_runs;
    long long first_row, rows; /* Those that the table has. */
} weft_cuda_embedding_args;

/* A warp takes 32 runs of the rows whose low bits, under `owner_mask`, are its own. */
typedef struct weft_cuda_embedding_backward_args {
    weft_cuda_indices ids;
    const void *dy;
    float *dtable;
    weft_cuda_fault *fault;
    long long vocabulary, first_row, rows;
    int tokens, width, owner_mask;
} weft_cuda_embedding_backward_args;

typedef struct weft_cuda_norm_args {
    const void *x, *weight, *bias; /* The bias may be null. */
    void *y;
    long long rows;
    int width;
    float eps, weight_offset;
} weft_cuda_norm_args;

typedef struct weft_cuda_norm_backward_args {
    const void *x, *weight, *dy;
    void *dx;
    float *scales, *means; /* Either may be null. */
    long long rows;
    int width;
    float eps, weight_offset;
} weft_cuda_norm_backward_args;

/* A thread takes one slot of a few heads: a run of pairs, or a run of channels that are copied. */
typedef struct weft_cuda_rope_args {
    const void *x;
    weft_cuda_indices positions;
    const float *inv_freq;
    const double *frequencies; /* Used if inv_freq is null. */
    void *y;
    long long tokens;
    int heads, head_groups, slots, width, start, pairs;
    float scale;
    int rank;
    long long dims[WEFT_CUDA_MAX_AXES], strides[WEFT_CUDA_MAX_AXES];
} weft_cuda_rope_args;

typedef struct weft_cuda_loss_inputs {
    const void *logits;
    weft_cuda_indices targets;
    const unsigned char *mask;  /* May be null, */
    const float *class_weights; /* as may this. */
    weft_cuda_fault *fault;
    long long classes, ignore_index;
    long long first_class, vocabulary; /* A row has `classes` from the first on. */
} weft_cuda_loss_inputs;

typedef struct weft_cuda_loss_args {
    weft_cuda_loss_inputs in;
    float *losses, *weights; /* The weights may be null. */
} weft_cuda_loss_args;

typedef struct weft_cuda_class_statistics_args {
    weft_cuda_loss_inputs in;
    float *tops, *totals, *picked, *weights; /* The last two may be null. */
} weft_cuda_class_statistics_args;

typedef struct weft_cuda_loss_backward_args {
    weft_cuda_loss_inputs in;
    const float *seeds;
    const float *tops, *totals; /* Of whole rows, or null if the rows are whole. */
    void *dlogits;
    int seed_stride;
} weft_cuda_loss_backward_args;

typedef struct weft_cuda_loss_total_args {
    const float *losses, *weights;
    float *loss, *weight; /* The weight may be null. */
    long long tokens;
    int is_mean;
} weft_cuda_loss_total_args;

#endif
