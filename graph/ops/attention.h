/* Attention, its KV cache and its merges, as kernels see them. */
#ifndef WEFT_GRAPH_OPS_ATTENTION_H
#define WEFT_GRAPH_OPS_ATTENTION_H

#include "graph/op.h"

/* `attention`. docs/graphs.md gives the shapes and formulas; weft_attention says how to index them.
 */
enum {
    WEFT_ATTENTION_Q,
    WEFT_ATTENTION_K,
    WEFT_ATTENTION_V,
    WEFT_ATTENTION_KEY_MASK,
    WEFT_ATTENTION_BIAS,
    WEFT_ATTENTION_SINK,
    WEFT_ATTENTION_SLOPES,
    WEFT_ATTENTION_RNG,
    WEFT_ATTENTION_CU_Q,
    WEFT_ATTENTION_CU_Q_PADDED,
    WEFT_ATTENTION_CU_KV,
    WEFT_ATTENTION_CU_KV_PADDED,
    WEFT_ATTENTION_SCALES, /* See weft_fp8_products. */
};

/* `attention_backward` has attention's inputs, without a sink, and its attributes. Then come dout,
 * in `dout_dtype`, and the f32 lse and delta = dout . out - dlse. These two are those of the whole
 * softmax, even if the call has only some of its keys. A row whose lse is -inf, such as padding,
 * gives nothing and has dq 0, though its q and dout may be NaN. */
enum { WEFT_BACKWARD_DOUT = WEFT_ATTENTION_SCALES + 1, WEFT_BACKWARD_LSE, WEFT_BACKWARD_DELTA };

/* Its outputs have their inputs' shapes, and all but dq are optional. Every element is written,
 * with exactly 0 where nothing contributes. In the latent form dk includes dv. dbias is f32. */
enum { WEFT_BACKWARD_DQ, WEFT_BACKWARD_DK, WEFT_BACKWARD_DV, WEFT_BACKWARD_DBIAS };

/* `paged_attention`: q, then caches [pages,Hkv,page_size,D or Dv] as k and v, then these, both i32:
 * page_table [B,P] and positions [B,Sq]. Key j of sequence b is in page page_table[b][j/page_size],
 * slot j%page_size. A query sees the keys up to its own position; one at a negative position is
 * padding and sees none. The optional sink has the same port as in `attention`. */
enum { WEFT_PAGED_TABLE = WEFT_ATTENTION_V + 1, WEFT_PAGED_POSITIONS };
_Static_assert(WEFT_PAGED_POSITIONS + 1 == WEFT_ATTENTION_SINK, "the sink follows the positions");

/* out [B,Sq,H,Dv]; lse? f32 [B,Sq,H]; `attention` only: max_logit? f32 [H]. A row that sees no key
 * has out 0 and lse -inf. A sink changes that lse to its logit. What the key mask hides, even NaN,
 * has no effect. */
enum { WEFT_ATTENTION_OUT, WEFT_ATTENTION_LSE, WEFT_ATTENTION_MAX_LOGIT };

/* One rank's view of a paged cache: of each page's `page_size` slots it holds `slot_count` (maybe
 * none) from `first_slot`, so its tensor is [pages,Hkv,slot_count,D]. Positions are thus dealt out
 * block-cyclically. Slots that were never written hold zeros. A position past the table, or a page
 * outside the cache, raises a fault with that position and is not used. */
typedef struct weft_paging {
    int64_t pages, table_width;
    int64_t page_size, first_slot, slot_count;
} weft_paging;

/* Token t of sequence b is row b * batch + t * token of a tensor [rows,heads,width]. */
typedef struct weft_token_strides {
    int64_t batch, token;
} weft_token_strides;

/* The `thd` layout. The call then has a `batch` of 1, its `queries` and `keys` count packed rows,
 * and the shares give their global rows. Each side has two i32 [sequences + 1] arrays, in these
 * ports, defaults applied. Sequence b has lengths[b+1] - lengths[b] tokens from row starts[b] on;
 * positions i and j count from there, and d = i + Lk - Lq. Shared keys have no arrays: Lk is
 * key_share.total.
 *
 * Any other row is padding: it may hold NaN and is never seen, and as a query it has out 0 and lse
 * -inf, even with a sink. Both arrays must start at 0 and never fall, a sequence must end by
 * starts[b+1], which must not exceed the rows, and the bias must cover Lq and Lk. Otherwise a
 * kernel raises a fault with such a b, and stays within its tensors. */
typedef struct weft_packing {
    int64_t sequences;
    int query_lengths, query_starts, key_lengths, key_starts;
} weft_packing;

/* Element (b, h, i, j) is at b * batch_stride + h * head_stride + i * query_stride + j, where a
 * stride of 0 broadcasts. h counts this rank's heads and j is global. Unless the call is packed,
 * i is the query's index on this rank. */
typedef struct weft_bias {
    weft_dtype dtype; /* WEFT_DTYPE_NONE without a bias. It may hold -inf. */
    int64_t batch_stride, head_stride, query_stride;
    int64_t queries, keys; /* Its last two dims. */
} weft_bias;

/* What else is in the softmax's denominator: nothing, exp(0), or exp(sink[h]). */
typedef enum weft_softmax { WEFT_VANILLA, WEFT_OFF_BY_ONE, WEFT_LEARNABLE } weft_softmax;

/* How the products of a call are quantised. The pass `quantise-attention` has already done so to
 * q, k, v and dout, which have their ordinary layouts. Padding and hidden keys then hold zeros. A
 * kernel rounds only p and ds, to nearest even and saturating, as they enter a product:
 *
 * - p becomes e4m3(WEFT_P_SCALE p) / WEFT_P_SCALE. Dropout's gain is applied after the product.
 *   Backward, p is exp(z - lse). Forward, it is exp(z) / 2^n, where n is the row's largest logit so
 *   far times log2(e), rounded up to an integer. So p <= 1 and, but for underflow, a weight rounds
 *   alike whatever the order of the tiles, splits or ranks.
 * - The softmax's sum, lse, max_logit, dz and dbias take p as it was before that.
 * - ds is dz times the softcap's slope, without attention's `scale`. */
typedef enum weft_fp8_products {
    WEFT_UNQUANTISED,
    /* `current` and `delayed`. q, k and v are f8e4m3, and dout is f8e5m2. An element stands for
     * its code times its tensor's entry in the input `scales`, an f32[WEFT_SCALE_COUNT] on the
     * device. ds becomes e5m2(ds / its entry). In the latent form v's entry is k's. */
    WEFT_FP8_PER_TENSOR,
    /* `mxfp8`. q, k, v and dout hold their codes times their blocks' scales, exactly, in f16 or
     * bf16, and there is no input `scales`. ds is rounded to e4m3's four significant bits, as if
     * it had the best scale, and so neither saturates nor underflows. */
    WEFT_FP8_BLOCKS,
} weft_fp8_products;

enum { WEFT_SCALE_Q, WEFT_SCALE_K, WEFT_SCALE_V, WEFT_SCALE_DOUT, WEFT_SCALE_DS, WEFT_SCALE_COUNT };
enum { WEFT_P_SCALE = 256 };

typedef struct weft_attention {
    /* Counts are this rank's, and any may be 0. Head h reads KV head h / (heads / kv_heads).
     * Slopes, sinks and a bias hold this rank's heads. Dropout counts them as first_head + h of
     * all_heads. */
    int64_t batch, queries, heads, kv_heads, key_width, value_width;
    int64_t first_head, all_heads;
    weft_dtype dtype; /* Of q, k and v. */
    /* `dtype`, unless that has 8 bits: then f16 or bf16, which hold every code exactly. The results
     * and the bias have this dtype or f32. */
    weft_dtype wide_dtype;
    weft_dtype out_dtype; /* f32 for a partial result, or for quantised operands that were f32. */
    weft_fp8_products fp8;
    double scale;
    /* Key j is visible if d - left <= j <= d + right, where -1 lifts a limit. Causal is right = 0.
     * Both are below 2^30. */
    int64_t left, right;
    bool has_key_mask, wants_lse, wants_max_logit;

    bool paged; /* Then d is read from the positions, and `paging` is set. */
    weft_paging paging;

    /* Otherwise d = weft_share_position(&share, i) + diagonal. The call attends to the `keys` that
     * k, v and the key mask hold here, of which the n-th is j = weft_share_position(&key_share, n).
     * Masks, ALiBi, the bias and dropout use j. */
    int64_t keys, diagonal;
    weft_share share, key_share;

    /* The rest is zero in a paged call, but for `query_strides`, `latent` and `softmax`. A sink
     * counts only on the rank that holds each page's first slot. */
    weft_token_strides query_strides; /* Of q, out and lse. */
    weft_token_strides key_strides;   /* Of k and v. The key mask is always [batch,keys]. */
    bool shared_kv; /* Every sequence sees the same keys: their batch stride is 0. */
    bool latent;    /* There is no v: values are the first channels of the keys. */
    bool packed;
    weft_packing packing;

    double softcap; /* 0 for none. */
    weft_bias bias;
    bool has_slopes; /* f32: head h of sequence b has the one at b * slope_stride + h. */
    int64_t slope_stride;
    weft_softmax softmax;
    double dropout;          /* 0 for none. Kept weights are divided by 1 - dropout. */
    uint32_t drop_threshold; /* A weight is kept if its Philox word is at least this. */

    /* `attention_backward` only. What is not wanted has no dtype. */
    weft_dtype dout_dtype;
    weft_dtype dq_dtype, dbias_dtype;
} weft_attention;

/* For `attention`, `attention_backward` and `paged_attention`. */
weft_attention weft_call_attention(const weft_call *call);

/* The heads that read one KV head. */
static inline int64_t weft_attention_group(const weft_attention *attention) {
    return attention->heads / weft_max(attention->kv_heads, 1);
}

/* The attributes of `attention` and `attention_backward`. The last four are internal. */
enum {
    WEFT_ATTENTION_SCALE,
    WEFT_ATTENTION_WINDOW,
    WEFT_ATTENTION_V_DIM,
    WEFT_ATTENTION_CAUSAL,
    WEFT_ATTENTION_LAYOUT,
    WEFT_ATTENTION_SOFTMAX,
    WEFT_ATTENTION_FP8,
    WEFT_ATTENTION_SOFTCAP,
    WEFT_ATTENTION_DROPOUT,
    WEFT_ATTENTION_SHARED_KV,
    WEFT_ATTENTION_FP8_BACKWARD,
    WEFT_ATTENTION_QUANTISED_FROM, /* If given, the dtype that the operands had before. */
    WEFT_ATTENTION_PLACED,         /* The inputs are where a mode wants them. */
    WEFT_ATTENTION_F32_OUT,        /* For out, or dq. */
    WEFT_ATTENTION_F32_KEYS,       /* For dk and dv. */
};

/* The attribute `fp8`. */
typedef enum weft_fp8_recipe {
    WEFT_NO_FP8,
    WEFT_CURRENT,
    WEFT_DELAYED,
    WEFT_MXFP8
} weft_fp8_recipe;

/* The 16-bit float that stands in for the codes of a tensor that had this dtype. */
static inline weft_dtype weft_wide_dtype(weft_dtype original) {
    return original == WEFT_F16 ? WEFT_F16 : WEFT_BF16;
}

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
