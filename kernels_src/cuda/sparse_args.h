/* Arguments of the kernels for sparse attention and its indexer's loss; see args.h. */
#ifndef WEFT_KERNELS_CUDA_SPARSE_ARGS_H
#define WEFT_KERNELS_CUDA_SPARSE_ARGS_H

#include "token_args.h"

/* WEFT_INDEX_FAULT. */
#define WEFT_CUDA_INDEX_FAULT (1ll << 40)

/* What a launch makes. For the first two a block keeps heads of one query, and its slots and then
 * the sinks stream past. For the others it keeps slots of one query, or sinks, and heads stream. */
enum {
    WEFT_CUDA_SPARSE_OUT, /* With a value width of 0, only the lse. */
    WEFT_CUDA_SPARSE_DQ,
    WEFT_CUDA_SPARSE_DKEYS,   /* A row of dk and dv for each slot, or for each sink. */
    WEFT_CUDA_SPARSE_TARGETS, /* Each slot's weight, as a mean over all heads; -1 if unused. */
};

typedef struct weft_cuda_sparse_keys {
    const void *k, *v;
    int count; /* Slots or sinks. */
    int value_pitch;
    float scale;
} weft_cuda_sparse_keys;

typedef struct weft_cuda_sparse_args {
    weft_cuda_tokens tokens;
    const void *q, *dout;
    const int *indices;
    const int *held_counts; /* If not null, how many of each query's slots `sparse_held` filled. */
    weft_cuda_sparse_keys slots, sinks;
    float *lse, *slots_lse; /* Written only by WEFT_CUDA_SPARSE_OUT, where either may be null. */
    const float *delta, *dslots_lse;
    weft_cuda_gradient results[2]; /* out, dq, the targets, or dk and dv. */
    int *chosen;                   /* For each row of a slot's dk, the key's row, or -1. */
    long long first_block;         /* A job may take several launches. */
    long long part_rows;           /* Queries times heads. */
    int kv_heads, group, key_width, value_width;
    int row_tiles, result_pitch;
    int causal, keeps_sinks;
} weft_cuda_sparse_args;

/* Copies the indices that name this rank's keys to the start of each row of `held`. */
typedef struct weft_cuda_sparse_held_args {
    const int *indices;
    int *held, *counts;
    int slots, covered; /* The latter counts the positions of a page table. */
    int page_size, first_slot, slot_count;
} weft_cuda_sparse_held_args;

/* The steps that add the rows of slots' gradients, or *entries*, to those of their keys. The first
 * is taken once, and the others for each batch of entries. */
enum {
    WEFT_CUDA_COLLECT_CLEAR,
    WEFT_CUDA_COLLECT_COUNT,
    WEFT_CUDA_COLLECT_RESERVE,
    WEFT_CUDA_COLLECT_LIST,
    WEFT_CUDA_COLLECT_SORT,
    WEFT_CUDA_COLLECT_ADD,
};

/* One key's part of a list of entries. */
typedef struct weft_cuda_segment {
    int key, first, count;
} weft_cuda_segment;

typedef struct weft_cuda_collect_args {
    const float *entries; /* Rows of key_width and then value_width. */
    const int *chosen;
    float *dk, *dv;                /* Either may be null. */
    int *tickets, *listed, *order; /* One for each entry. */
    int *counts, *segment_of;      /* One for each key. */
    weft_cuda_segment *segments;
    int *totals; /* Of the segments, and of their entries. */
    int step, entry_count, keys, key_width, value_width;
} weft_cuda_collect_args;

typedef struct weft_cuda_divergence_args {
    const float *targets, *scores;
    const int *real_queries; /* If not null, it divides the factor. */
    float *losses, *dscores; /* The latter may be null, or the same as the targets. */
    long long queries;
    int slots;
    float factor;
} weft_cuda_divergence_args;

#endif
