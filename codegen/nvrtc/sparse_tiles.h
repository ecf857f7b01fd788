/* What the launches of sparse attention share: their arguments, kernel and tiles. */
#ifndef WEFT_CODEGEN_NVRTC_SPARSE_TILES_H
#define WEFT_CODEGEN_NVRTC_SPARSE_TILES_H

#include "codegen/nvrtc/attention_hooks.h"
#include "graph/ops/sparse.h"
#include "kernels_src/cuda/sparse_args.h"

typedef struct weft_nvrtc_sparse_job {
    const weft_sparse *sparse;
    const weft_target *target;
    int goal;         /* WEFT_CUDA_SPARSE_OUT, or one of the others. */
    bool keeps_sinks; /* With WEFT_CUDA_SPARSE_DKEYS: their gradients, and not the slots'. */
} weft_nvrtc_sparse_job;

typedef struct weft_nvrtc_sparse_tiles {
    int rows, columns;
    int team, stages;         /* With `mma.sync`, as in FlashTeam. Otherwise 0. */
    weft_stream_tiles stream; /* With `wgmma`. Otherwise zeros. */
    int slices;               /* Blocks that share a row's channels between them. */
    int resident;             /* Blocks that one multiprocessor runs at once. */
    int row_tiles;            /* Of one query, or the sinks, in one KV head. */
    int64_t blocks;           /* Before slices and splits. */
} weft_nvrtc_sparse_tiles;

weft_nvrtc_sparse_tiles weft_nvrtc_choose_sparse(const weft_nvrtc_sparse_job *work);

/* Names the instance's kernel, adds its Config, and starts its arguments with the operator's
 * tokens, q, keys, sinks and indices. */
void weft_nvrtc_start_sparse(weft_instance *instance, weft_cuda_sparse_args *args,
                             const weft_nvrtc_sparse_job *work, weft_nvrtc_sparse_tiles shape);

/* How many ways to split what streams past, at most `worthwhile`, to fill the card. */
int weft_nvrtc_sparse_splits(const weft_nvrtc_sparse_job *work, weft_nvrtc_sparse_tiles shape,
                             int64_t worthwhile);

static inline int64_t weft_nvrtc_sparse_queries(const weft_sparse *sparse) {
    return sparse->tokens.batch * sparse->tokens.queries;
}

/* The rows of k, and of v. */
static inline int64_t weft_nvrtc_sparse_key_rows(const weft_sparse *sparse) {
    const weft_tokens *tokens = &sparse->tokens;
    return sparse->kv_heads * (tokens->paged ? tokens->paging.pages * tokens->paging.page_size
                                             : tokens->batch * tokens->keys);
}

#endif
