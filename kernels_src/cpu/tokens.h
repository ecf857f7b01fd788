/* Finding a query, and the keys that it sees, in any layout. */
#ifndef WEFT_KERNELS_CPU_TOKENS_H
#define WEFT_KERNELS_CPU_TOKENS_H

#include "kernels_src/cpu/packing.h"
#include "kernels_src/cpu/paging.h"
#include "kernels_src/cpu/token_args.h"

static inline int64_t query_row(const cpu_tokens *tokens, int64_t entry, int64_t query) {
    return entry * tokens->query_strides.batch + query * tokens->query_strides.token;
}

/* A query's sequence, among the keys of its entry of the batch. Padding has none. */
typedef struct query_keys {
    bool is_padding;
    int64_t first, count, diagonal; /* If paged: all that the table covers, and its position. */
} query_keys;

static inline query_keys locate_keys(const cpu_tokens *tokens, int64_t entry, int64_t query) {
    const query_keys none = {.is_padding = true, .diagonal = -1};
    if (tokens->paged) {
        const cpu_paging *paging = &tokens->paging;
        int64_t position = paged_position(paging, query_row(tokens, entry, query));
        return position < 0 ? none
                            : (query_keys){.count = paging->table_width * paging->page_size,
                                           .diagonal = position};
    }
    const cpu_share *share = &tokens->share;
    int64_t position = global_index(share, query);
    int64_t first = 0, keys = tokens->keys, queries = share->total;
    if (tokens->packed) {
        const cpu_packing *packing = &tokens->packing;
        int64_t sequence = sequence_at(packing, true, position);
        if (sequence == NO_SEQUENCE)
            return none;
        position -= packing->queries.starts[sequence];
        queries = packed_length(&packing->queries, sequence);
        first = packing->keys.starts[sequence] - tokens->first_key;
        keys = packed_length(&packing->keys, sequence);
        if (first < 0 || first + keys > tokens->keys)
            return none;
    }
    return (query_keys){.first = first, .count = keys, .diagonal = position + keys - queries};
}

/* How many of a cache's first `count` positions are this rank's. */
static inline int64_t held_keys(const cpu_paging *paging, int64_t count) {
    int64_t in_last_page = max(count % paging->page_size - paging->first_slot, 0);
    return count / paging->page_size * paging->slot_count + min(in_last_page, paging->slot_count);
}

/* The position of one of them. */
static inline int64_t position_of_held(const cpu_paging *paging, int64_t key) {
    return key / paging->slot_count * paging->page_size + paging->first_slot +
           key % paging->slot_count;
}

/* Those of them that it sees. They begin with key 0 of its sequence. In a cache they are this
 * rank's, numbered without gaps. */
static inline span keys_of_query(const cpu_tokens *tokens, int64_t entry, int64_t query,
                                 bool causal) {
    query_keys keys = locate_keys(tokens, entry, query);
    if (tokens->paged)
        return (span){0, held_keys(&tokens->paging, keys.diagonal + 1)};
    return (span){keys.first, keys.first + (causal ? max(keys.diagonal + 1, 0) : keys.count)};
}

/* The row of a key that has one head, and is not in a cache. */
static inline int64_t key_row(const cpu_tokens *tokens, int64_t entry, int64_t key) {
    return entry * tokens->key_strides.batch + key * tokens->key_strides.token;
}

/* One task of a launch calls this. */
static inline void check_tokens(const cpu_tokens *tokens) {
    if (!tokens->packed)
        return;
    check_side(&tokens->packing, &tokens->packing.queries);
    check_side(&tokens->packing, &tokens->packing.keys);
}

#endif
