/* Where queries and keys lie, for the indexer and sparse attention; see args.h. */
#ifndef WEFT_KERNELS_CUDA_TOKEN_ARGS_H
#define WEFT_KERNELS_CUDA_TOKEN_ARGS_H

#include "attention_args.h"

/* See weft_tokens. Strides count tokens. `pages.page_size` is 0 unless the keys are a cache. */
typedef struct weft_cuda_tokens {
    weft_cuda_side queries, keys;
    weft_cuda_pages pages; /* Its fault serves packed sequences too. */
    int batch, held_queries, sequences;
} weft_cuda_tokens;

#endif
