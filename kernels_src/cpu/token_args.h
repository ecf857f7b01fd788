/* Where queries and keys lie, for the indexer and sparse attention. */
#ifndef WEFT_KERNELS_CPU_TOKEN_ARGS_H
#define WEFT_KERNELS_CPU_TOKEN_ARGS_H

#include "kernels_src/cpu/attention_args.h"

/* See weft_tokens. */
typedef struct cpu_tokens {
    int64_t batch, queries, keys;
    int64_t first_key; /* The packed row of the first of `keys`. */
    int64_t packed, paged;
    cpu_share share;
    cpu_token_strides query_strides, key_strides;
    cpu_packing packing;
    cpu_paging paging;
} cpu_tokens;

#endif
