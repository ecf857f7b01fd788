/* Attention over selected keys, and the loss that trains the selection, as kernels see them.
 * docs/sparse.md gives the formulas. */
#ifndef WEFT_GRAPH_OPS_SPARSE_H
#define WEFT_GRAPH_OPS_SPARSE_H

#include "graph/ops/tokens.h"

/* `sparse_attention` has the inputs up to the positions; with those and the page table, k and v are
 * caches. `sink_sparse_attention` is internal and adds sink_k [N,Hkv,D] and sink_v? [N,Hkv,Dv]:
 * keys that every query has in its softmax besides its slots. N may be 0. */
enum {
    WEFT_SPARSE_Q,
    WEFT_SPARSE_K,
    WEFT_SPARSE_V,
    WEFT_SPARSE_INDICES, /* i32 [Tq,slots] */
    WEFT_SPARSE_CU_Q,    /* The first of WEFT_PACKING_INPUTS. */
    WEFT_SPARSE_TABLE = WEFT_SPARSE_CU_Q + 4,
    WEFT_SPARSE_POSITIONS,
    WEFT_SPARSE_SINK_K,
    WEFT_SPARSE_SINK_V,
};

/* out [Tq,H,Dv]; lse? f32 [Tq,H]; with sinks, slots_lse? f32 [Tq,H], the lse of the slots alone. A
 * row without a key has out 0 and lse -inf. A packed pad row sees no sink and its indices are not
 * read. A paged query at a negative position has no slots, but does see the sinks. A key that no
 * used slot names may hold NaN. */
enum { WEFT_SPARSE_OUT, WEFT_SPARSE_LSE, WEFT_SPARSE_SLOTS_LSE };

/* `sparse_attention_backward` serves both, and is never paged. It adds dout in q's dtype, and the
 * f32 lse and delta = dout . out - dlse of the whole softmax. If slots_lse has a gradient, the two
 * come as well, and each used slot's dz gains dslots_lse * exp(z - slots_lse). A row whose lse is
 * -inf gives nothing and has dq 0, though its q, dout and dslots_lse may be NaN; so may the
 * dslots_lse of any row without a used slot. */
enum {
    WEFT_SPARSE_IN_SLOTS_LSE = WEFT_SPARSE_TABLE,
    WEFT_SPARSE_DSLOTS_LSE,
    WEFT_SPARSE_DOUT = WEFT_SPARSE_SINK_V + 1,
    WEFT_SPARSE_IN_LSE,
    WEFT_SPARSE_DELTA,
};

/* dq has q's dtype. The others are optional, f32 and sums over this rank's queries. Every element
 * is written, with exactly 0 where nothing contributes. Latent keys' gradients include dv. dsinks
 * is [N,Hkv,sink_width]: each row holds a sink's dk and then, if there is a sink_v, its dv. */
enum { WEFT_SPARSE_DQ, WEFT_SPARSE_DK, WEFT_SPARSE_DV, WEFT_SPARSE_DSINKS };

/* `indexer_kl_loss` has the f32 scores [Tq,slots] in the place of v, and is never paged. Its
 * outputs are the f32 loss [] of this rank's queries and dscores? f32 [Tq,slots], the gradient for
 * a seed of 1, which is exactly 0 in unused slots and pad rows. The backward pass only scales that.
 */
enum { WEFT_KL_SCORES = WEFT_SPARSE_V };
enum { WEFT_KL_LOSS, WEFT_KL_DSCORES };

/* A slot that holds j outside [-1, Lk) is not used, and raises the fault WEFT_INDEX_FAULT + j, with
 * or without `causal`. In a paged call Lk is what the table covers. The faults of weft_packing and
 * weft_paging keep their plain indices. */
#define WEFT_INDEX_FAULT ((int64_t)1 << 40)

/* Over a cache that is dealt out, the call gives one rank's part: a slot that names another rank's
 * key is unused, out is f32, and only the first rank has sinks. */
typedef struct weft_sparse {
    weft_tokens tokens;
    /* Any may be 0. Head h reads KV head h / (heads / kv_heads), of keys and sinks alike. */
    int64_t heads, kv_heads, key_width, value_width, slots;
    weft_dtype dtype, out_dtype;
    double scale;
    bool causal; /* A slot past the diagonal is unused. Always so in a paged call. */
    bool latent; /* There is no v: values are the first channels of the keys. */

    bool has_sinks;
    bool latent_sinks; /* There is no sink_v. */
    int64_t sinks;
    int64_t sink_width; /* Of dsinks. */
    double sink_scale;

    bool wants_lse, wants_slots_lse;

    /* `sparse_attention_backward` only. */
    bool has_dslots_lse, wants_dk, wants_dv, wants_dsinks;

    /* `indexer_kl_loss` only; its value_width is 0. The loss and dscores are multiplied by `coeff`
     * and, for a mean, divided by the real queries of all ranks, at least 1: batch * share.total,
     * or if packed the last entry of the query lengths. */
    double coeff;
    bool mean, wants_dscores;
} weft_sparse;

/* For all four operators. */
weft_sparse weft_call_sparse(const weft_call *call);

/* The heads that read one KV head. */
static inline int64_t weft_sparse_group(const weft_sparse *sparse) {
    return sparse->heads / weft_max(sparse->kv_heads, 1);
}

/* The attributes of all four. */
enum {
    WEFT_SPARSE_LAYOUT,
    WEFT_SPARSE_SCALE,
    WEFT_SPARSE_CAUSAL,
    WEFT_SPARSE_V_DIM,
    WEFT_SPARSE_IS_PART,
    WEFT_SPARSE_SINK_SCALE,
    WEFT_KL_COEFF = WEFT_SPARSE_CAUSAL,
    WEFT_KL_REDUCTION,
};

#endif
