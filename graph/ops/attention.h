/* Attention, its KV cache and its merges, as kernels see them. */
#ifndef WEFT_GRAPH_OPS_ATTENTION_H
#define WEFT_GRAPH_OPS_ATTENTION_H

#include "graph/op.h"

/* `attention`: q [B,Sq,H,D], k [B,Sk,Hkv,D], v [B,Sk,Hkv,Dv], key_mask? bool [B,Sk]. */
enum { WEFT_ATTENTION_Q, WEFT_ATTENTION_K, WEFT_ATTENTION_V, WEFT_ATTENTION_KEY_MASK };

/* `paged_attention`: q, then caches [pages,Hkv,page_size,D or Dv] as k and v, then these, both i32:
 * page_table [B,P] and positions [B,Sq]. Key j of sequence b is in page page_table[b][j/page_size],
 * slot j%page_size. A query sees the keys up to its own position; one at a negative position is
 * padding and sees none. */
enum { WEFT_PAGED_TABLE = WEFT_ATTENTION_V + 1, WEFT_PAGED_POSITIONS };

/* out [B,Sq,H,Dv]; lse? f32 [B,Sq,H]; `attention` only: max_logit? f32 [H]. A row that sees no key
 * has out 0 and lse -inf. What the key mask hides, even NaN, has no effect. */
enum { WEFT_ATTENTION_OUT, WEFT_ATTENTION_LSE, WEFT_ATTENTION_MAX_LOGIT };

/* One rank's view of a paged cache: of each page's `page_size` slots it holds `slot_count` (maybe
 * none) from `first_slot`, so its tensor is [pages,Hkv,slot_count,D]. Positions are thus dealt out
 * block-cyclically. Slots that were never written hold zeros. A position past the table, or a page
 * outside the cache, raises a fault with that position and is not used. */
typedef struct weft_paging {
    int64_t pages, table_width;
    int64_t page_size, first_slot, slot_count;
} weft_paging;

typedef struct weft_attention {
    int64_t batch, queries, heads, kv_heads, key_width, value_width; /* `queries` on this rank. */
    weft_dtype dtype;
    weft_dtype out_dtype; /* f32 for a partial result, else `dtype`. */
    double scale;
    /* Key j is visible if d - left <= j <= d + right, where -1 lifts a limit. Causal is right = 0.
     * Both are below 2^30. */
    int64_t left, right;
    bool has_key_mask, wants_lse, wants_max_logit;

    bool paged; /* Then d is read from the positions, and `paging` is set. */
    weft_paging paging;

    /* Otherwise every rank has all `keys`, and d = weft_share_position(&share, i) + diagonal. */
    int64_t keys, diagonal;
    weft_share share;
} weft_attention;

/* For both `attention` and `paged_attention`. */
weft_attention weft_call_attention(const weft_call *call);

/* `cache_append` writes x [B,S,Hkv,D] to its positions in the cache, in place, skipping negative
 * positions and other ranks' slots. */
enum { WEFT_APPEND_CACHE, WEFT_APPEND_X, WEFT_APPEND_TABLE, WEFT_APPEND_POSITIONS };

weft_paging weft_call_paging(const weft_call *call, int cache_port, int table_port);

/* `attention_merge` has these inputs, and the outputs out and lse? of attention. */
enum { WEFT_MERGE_OUT_A, WEFT_MERGE_LSE_A, WEFT_MERGE_OUT_B, WEFT_MERGE_LSE_B };

/* `merge_parts` merges N parts: f32 outs [N,...,Dv] and lses [N,...], to out (a float) and lse?. */
enum { WEFT_PARTS_OUT, WEFT_PARTS_LSE };
enum { WEFT_PARTS_DTYPE }; /* Its attribute. */

#endif
