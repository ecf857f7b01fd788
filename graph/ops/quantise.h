/* The operators that bring attention's operands to 8 bits; docs/fp8.md gives the recipes. */
#ifndef WEFT_GRAPH_OPS_QUANTISE_H
#define WEFT_GRAPH_OPS_QUANTISE_H

#include "base/amax_history.h"
#include "graph/ops/tokens.h"

/* `amax`, `quantise` and `quantise_blocks` read a float x, which starts with the token axes of the
 * attribute `layout`. Optional inputs hide some tokens: one side's arrays of a weft_packing, and a
 * key mask. What a hidden token holds has no effect, and it becomes zeros. An infinity counts for
 * no maximum and becomes NaN, as NaN does, so that saturating cannot hide an overflow.
 *
 * `amax` gives an f32[WEFT_SCALE_COUNT]: its optional last input, or zeros, with the largest |x|
 * in each entry that has its bit in the attribute `entries`.
 *
 * `quantise` gives the codes of x times the f32 inverse of an `entry` of its last input: f8e5m2 for
 * WEFT_SCALE_DOUT, and otherwise f8e4m3.
 *
 * `quantise_blocks` gives e4m3 codes times their block's power of two, in `dtype`. A block is up to
 * WEFT_MX_BLOCK channels of a head. With `along_tokens` it is one channel of as many tokens, from a
 * multiple of that position in their sequence; it also ends where a run of the rank's share does.
 */
enum {
    WEFT_QUANTISE_X,
    WEFT_QUANTISE_LENGTHS,
    WEFT_QUANTISE_STARTS,
    WEFT_QUANTISE_MASK,
    WEFT_QUANTISE_VECTOR
};
enum {
    WEFT_QUANTISE_LAYOUT,
    WEFT_QUANTISE_ENTRIES,
    WEFT_QUANTISE_ENTRY,
    WEFT_QUANTISE_DTYPE,
    WEFT_QUANTISE_ALONG_TOKENS
};
enum { WEFT_MX_BLOCK = 32 };

/* One rank's x. Token t of entry b is row b * strides.batch + t * strides.token, and b * tokens + t
 * in the mask. */
typedef struct weft_quantised_rows {
    int64_t batch, tokens;
    weft_token_strides strides;
    weft_share share;
    int64_t row_elements, width; /* Of a token, and of one of its heads. */
    bool packed, masked;
    int64_t sequences;
} weft_quantised_rows;

weft_quantised_rows weft_call_quantised_rows(const weft_call *call);

/* `delay_amax` has a state [entries, WEFT_AMAX_HISTORY], newest first, for the entries of an amax
 * from its attribute on. It records them, and gives the amax with the largest of the earlier runs
 * in their place, unless that is 0. */
enum { WEFT_DELAY_HISTORY, WEFT_DELAY_AMAX }; /* Inputs, and outputs. */
enum { WEFT_DELAY_FIRST };

/* A bit for each entry that it has a history of. */
static inline int weft_delayed_entries(const weft_call *call) {
    return ((1 << call->in[WEFT_DELAY_HISTORY].dims[0]) - 1)
           << call->node->attrs[WEFT_DELAY_FIRST].integer;
}

/* `fp8_scales` makes attention's input `scales` of an amax: each entry over its format's largest
 * value, but a normal f32, and 1 for 0. WEFT_SCALE_DS holds the amax of dlse. Its scale is the
 * least power of two that fits this bound on ds: that amax, plus the attribute `terms` times the
 * amaxes of dout and v. */
enum { WEFT_SCALES_TERMS };

#endif
