/* `indexer`, which picks each query's keys, as kernels see it. */
#ifndef WEFT_GRAPH_OPS_INDEXER_H
#define WEFT_GRAPH_OPS_INDEXER_H

#include "graph/ops/tokens.h"

/* q [Tq,H,D], k [Tk,1,D] or a cache [pages,1,page_size,D], weights [Tq,H], and a key mask as in
 * attention. `indexer_backward` is never paged; it also has the indices that the indexer gave, and
 * the f32 gradient of their scores, which may be NaN in unused slots. */
enum {
    WEFT_INDEXER_Q,
    WEFT_INDEXER_K,
    WEFT_INDEXER_WEIGHTS,
    WEFT_INDEXER_KEY_MASK,
    WEFT_INDEXER_PACKING,
    WEFT_INDEXER_PAGING = WEFT_INDEXER_PACKING + 4,
    WEFT_INDEXER_CHOSEN = WEFT_INDEXER_PAGING + 2,
    WEFT_INDEXER_DSCORES,
};

/* indices i32 and scores? f32, both [Tq,top_k]. The winners come in ascending order, followed by -1
 * with a score of -inf. Of equal scores the lower index wins, -0 equals +0, and NaN beats all. */
enum { WEFT_INDEXER_INDICES, WEFT_INDEXER_SCORES };

/* Of `indexer_backward`. dk is f32; it and dweights are optional. Every element is written. */
enum { WEFT_INDEXER_DQ, WEFT_INDEXER_DK, WEFT_INDEXER_DWEIGHTS };

/* `merge_choices` is internal. Its inputs are the indexer's two outputs over N disjoint sets of
 * keys, stacked to [N,...,top_k], and its outputs are the indexer's over all those keys. */
enum { WEFT_CHOICES_INDICES, WEFT_CHOICES_SCORES };

/* Over a cache that is dealt out, a rank chooses among its own keys and gives their positions. */
typedef struct weft_indexer {
    weft_tokens tokens;
    int64_t heads, width, top_k;
    int64_t key_capacity; /* The most keys that a query can have on this rank. */
    weft_dtype dtype;
    double scale;
    bool causal, has_key_mask;
} weft_indexer;

weft_indexer weft_call_indexer(const weft_call *call);

/* The most slots that a query can use. */
static inline int64_t weft_indexer_slots(const weft_indexer *indexer) {
    return weft_min(indexer->top_k, indexer->key_capacity);
}

#endif
