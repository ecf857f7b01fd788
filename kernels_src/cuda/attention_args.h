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

/* Two runs of positions, as in weft_share. Runs that touch are joined into the first. */
typedef struct weft_cuda_share {
    int start[2], count[2];
} weft_cuda_share;

/* The queries or the keys: those of one sequence, or all packed ones. */
typedef struct weft_cuda_side {
    weft_cuda_share held;
    const int *lengths, *starts; /* As in weft_packing. Null unless this side is packed. */
    long long batch_stride;      /* This and `stride` count rows of one head. 0 if packed. */
    long long stride;
    int tokens;  /* On all ranks. */
    int longest; /* The most that the bias covers. */
} weft_cuda_side;

typedef struct weft_cuda_bias {
    const void *data;
    long long batch_stride, head_stride, query_stride;
} weft_cuda_bias;

typedef struct weft_cuda_dropout {
    const long long *rng;
    unsigned threshold;
    float gain;
    unsigned first_head, all_heads;
} weft_cuda_dropout;

/* What a code of each tensor stands for, in the order of WEFT_SCALE_Q and the others. */
typedef struct weft_cuda_fp8_scales {
    float q, k, v, dout, ds;
} weft_cuda_fp8_scales;

/* With several splits of the keys, `out`, `lse` and `row_max` have one part for each. */
typedef struct weft_cuda_attention_args {
    const void *q, *k, *v;
    const unsigned char *key_mask;
    weft_cuda_pages pages;
    weft_cuda_side queries, keys;
    weft_cuda_fault *fault; /* If they are packed. */
    weft_cuda_bias bias;
    weft_cuda_dropout dropout;
    const float *slopes, *sinks;
    const weft_cuda_fp8_scales *scales;
    long long slope_stride;
    void *out;
    float *lse, *row_max; /* Either may be null. */
    long long part_rows;  /* Batch times queries times heads. */
    long long mask_batch_stride;
    int sequences, kv_heads, group, key_width, value_width;
    int value_pitch; /* The width of the tensor that holds the values. */
    int left, right;
    int row_tiles, kv_streams; /* The latter is batch times kv_heads. */
    int out_is_f32;
    float scale, softcap, scale_over_softcap;
    float fixed_sink; /* If `sinks` is null: 0, or -inf for none. */
} weft_cuda_attention_args;

/* With several splits, each has a part of `size` f32 elements. */
typedef struct weft_cuda_gradient {
    void *data; /* Null if it is not wanted. */
    long long size;
    int is_f32;
} weft_cuda_gradient;

typedef struct weft_cuda_bias_dims {
    int heads, rows, keys;
} weft_cuda_bias_dims;

/* The splits of a block share out its rounds in `round_splits` ways, and then the tiles of each. */
typedef struct weft_cuda_backward_args {
    weft_cuda_attention_args attention;
    const void *dout;
    const float *lse, *delta;
    weft_cuda_gradient results[2]; /* dq, or dk and dv, or dbias. */
    weft_cuda_bias_dims bias;
    int rounds, round_splits, tile_splits;
    int shares_keys;
} weft_cuda_backward_args;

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
