/* Arguments of the kernels for attention, its cache and its merges; see args.h. */
#ifndef WEFT_KERNELS_CUDA_ATTENTION_ARGS_H
#define WEFT_KERNELS_CUDA_ATTENTION_ARGS_H

#include "args.h"

typedef struct weft_cuda_pages {
    const int *table, *positions;
    weft_cuda_fault *fault;
    int count, table_width;
    int page_size, first_slot, slot_count;
} weft_cuda_pages;

/* The queries or the keys of packed sequences, as in weft_packing. */
typedef struct weft_cuda_packed_side {
    const int *lengths, *starts; /* Null for shared keys. */
    int tokens;                  /* On all ranks. */
    int longest;                 /* The most that the bias covers. */
} weft_cuda_packed_side;

typedef struct weft_cuda_packing {
    weft_cuda_packed_side queries, keys;
    weft_cuda_fault *fault;
    int sequences;
} weft_cuda_packing;

typedef struct weft_cuda_bias {
    const void *data;
    long long batch_stride, head_stride, query_stride;
} weft_cuda_bias;

typedef struct weft_cuda_dropout {
    const long long *rng;
    unsigned threshold;
    float gain;
} weft_cuda_dropout;

/* With several splits of the keys, `out`, `lse` and `row_max` have one part for each. */
typedef struct weft_cuda_attention_args {
    const void *q, *k, *v;
    const unsigned char *key_mask;
    weft_cuda_pages pages;
    weft_cuda_packing packing;
    weft_cuda_bias bias;
    weft_cuda_dropout dropout;
    const float *slopes, *sinks;
    long long slope_stride;
    void *out;
    float *lse, *row_max; /* Either may be null. */
    long long queries;
    long long part_rows; /* Batch times queries times heads. */
    /* Unless paged, the queries are two runs, and unsharded, query i is i + its run's shift. */
    long long first_run, shifts[2];
    /* These count rows of one head. The batch strides are 0 if the sequences are packed. */
    long long query_batch_stride, query_stride, key_batch_stride, mask_batch_stride;
    int key_stride;
    int kv_heads, group, key_width, value_width;
    int value_pitch; /* The width of the tensor that holds the values. */
    int keys;        /* Of one sequence or of all packed ones, on this rank. */
    int diagonal, left, right;
    int row_tiles, kv_streams; /* The latter is batch times kv_heads. */
    int out_is_f32;
    float scale, softcap, scale_over_softcap;
} weft_cuda_attention_args;

typedef struct weft_cuda_append_args {
    void *cache;
    const void *x;
    weft_cuda_pages pages;
    long long units, sequence_tokens;
    int kv_heads, row_units, unit_bytes;
} weft_cuda_append_args;

/* These point at the first two parts. Further ones follow at the same distance. */
typedef struct weft_cuda_merge_args {
    const void *outs[2];
    const float *lses[2];
    void *out;
    float *lse; /* May be null. */
    long long rows;
    int parts, width;
} weft_cuda_merge_args;

typedef struct weft_cuda_column_max_args {
    const float *x;
    float *y;
    long long rows;
} weft_cuda_column_max_args;

#endif
