/* Arguments of the indexer's kernels; see args.h. */
#ifndef WEFT_KERNELS_CUDA_INDEXER_ARGS_H
#define WEFT_KERNELS_CUDA_INDEXER_ARGS_H

#include "token_args.h"

enum {
    WEFT_CUDA_INDEXER_KEYS = 64,      /* In a tile. */
    WEFT_CUDA_INDEXER_PART_TILES = 2, /* The fewest that are worth a block of their own. */
    WEFT_CUDA_OWNED_KEYS = 8,         /* A warp adds up the gradients of this many keys, */
    WEFT_CUDA_OWNED_COLUMNS = 128,    /* in this many channels. */
};

typedef struct weft_cuda_indexer_inputs {
    const void *q, *k, *weights;
    weft_cuda_tokens tokens;
    int causal;
    float scale;
} weft_cuda_indexer_inputs;

/* Rows of `top_k` winners, and the lists of candidates that lead to them. With one part, each of a
 * block's queries has a list of `capacity`. With several, each row has that much room for each
 * part, and its lists follow each other with `counts[row]` entries in all. */
typedef struct weft_cuda_choice {
    int *indices;
    float *scores; /* May be null. */
    void *lists;
    int *counts;
    int top_k, capacity, parts;
    /* If `gap` is not 0, the lists number only this rank's keys: runs of `run` positions, from
     * `first` on, with that many between them. */
    int first, run, gap;
} weft_cuda_choice;

/* Makes the lists of a choice from the ranks' winners [parts,rows,top_k]. */
typedef struct weft_cuda_interleave_args {
    const int *indices;
    const float *scores;
    weft_cuda_choice choice;
    long long rows;
} weft_cuda_interleave_args;

typedef struct weft_cuda_indexer_args {
    weft_cuda_indexer_inputs in;
    const unsigned char *key_mask; /* May be null. */
    weft_cuda_choice choice;
} weft_cuda_indexer_args;

/* A launch takes `count` queries from `first` on, counted entry by entry. `terms` is
 * [count,slots,width]: what each slot adds to its key's gradient. */
typedef struct weft_cuda_indexer_backward_args {
    weft_cuda_indexer_inputs in;
    const int *indices;
    const float *dscores;
    void *dq, *dweights; /* The latter may be null, and so may the next two. */
    float *dk, *terms;
    long long first;
    int count, top_k, slots, width;
} weft_cuda_indexer_backward_args;

#endif
