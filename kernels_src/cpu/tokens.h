/* Finding a query, and the keys that it sees, in any layout. */
#ifndef WEFT_KERNELS_CPU_TOKENS_H
#define WEFT_KERNELS_CPU_TOKENS_H

#include "kernels_src/cpu/packing.h"
#include "kernels_src/cpu/paging.h"
#include "kernels_src/cpu/token_args.h"

static inline int64_t query_row(const cpu_tokens *tokens, int64_t entry, int64_t query) {
    return entry * tokens->query_strides.batch + query * tokens->query_strides.token;
}

/* Among the keys of its entry of the batch. They begin with key 0 of its own sequence. */
static inline span keys_of_query(const cpu_tokens *tokens, int64_t entry, int64_t query,
                                 bool causal) {
    if (tokens->paged)
        return (span){0, paged_position(&tokens->paging, query_row(tokens, entry, query)) + 1};
    const cpu_share *share = &tokens->share;
    int64_t position =
        query + (query < share->count[0] ? share->start[0] : share->start[1] - share->count[0]);
    int64_t first = 0, keys = tokens->keys, queries = share->total;
    if (tokens->packed) {
        const cpu_packing *packing = &tokens->packing;
        int64_t sequence = sequence_at(packing, true, position);
        if (sequence == NO_SEQUENCE)
            return (span){0, 0};
        position -= packing->queries.starts[sequence];
        queries = packed_length(&packing->queries, sequence);
        first = packing->keys.starts[sequence];
        keys = packed_length(&packing->keys, sequence);
    }
    return (span){first, first + (causal ? max(position + 1 + keys - queries, 0) : keys)};
}

/* The row of a key that has one head; or -1, after a fault, if it has no page. */
static inline int64_t key_row(const cpu_tokens *tokens, int64_t entry, int64_t key) {
    return tokens->paged ? find_run(&tokens->paging, entry, key, 0, 1).row
                         : entry * tokens->key_strides.batch + key * tokens->key_strides.token;
}

/* One task of a launch calls this. */
static inline void check_tokens(const cpu_tokens *tokens) {
    if (!tokens->packed)
        return;
    check_side(&tokens->packing, &tokens->packing.queries);
    check_side(&tokens->packing, &tokens->packing.keys);
}

#endif
