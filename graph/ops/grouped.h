/* Grouped products, as kernels see them: `grouped_matmul`, `expert_matmul`, `head_linear`, and
 * `grouped_weight_gradient`, which serves all three.
 *
 * A product has `rows` rows in `groups` groups, and each group has a matrix of its own. Experts
 * take consecutive rows, counts[g] each. Heads take every groups-th row: row r is head r % groups.
 *
 * Row r of an expert layer stands for slot s = slots[r], which is choice s % top_k of token
 * s / top_k. `slot_rows` is the inverse, with -1 for a dropped slot. Within an expert the slots
 * ascend, and a token may have several. Both tables come from `moe_sort`, so kernels trust them. */
#ifndef WEFT_GRAPH_OPS_GROUPED_H
#define WEFT_GRAPH_OPS_GROUPED_H

#include "graph/ops/linear.h"

/* `grouped_matmul` has the first four ports, and `head_linear` the first two. */
enum {
    WEFT_GROUPED_X,
    WEFT_GROUPED_W,         /* Of a weight gradient: the right operand. */
    WEFT_GROUPED_COUNTS,    /* i32 [groups]. */
    WEFT_GROUPED_BIAS,      /* [groups, features], in the job's dtype. */
    WEFT_GROUPED_SLOTS,     /* i32 [rows]; -1 past the counts. */
    WEFT_GROUPED_SLOT_ROWS, /* i32 [tokens, top_k]. */
    WEFT_GROUPED_WEIGHTS,   /* f32 [tokens, top_k], so it is indexed by slot. */
};
enum { WEFT_GROUPED_Y, WEFT_GROUPED_PRODUCTS };

/* With W the matrix of row r's group g, and all sums in f32:
 *
 *   p[r] = W x[gathers ? slots[r] / top_k : r] + bias[g]                     [features]
 *   y[r] = epilogue(p[r])                                                    [columns]
 *   or, if it combines:  y[n] = sum over token n's rows of weights[slots[r]] * p[r]
 *
 * The order of that sum is the kernel's choice, but may depend only on the tables. A token without
 * rows gets 0. Rows past the counts are 0 in both outputs, with no bias.
 *
 * The variants in use, each with either layout of w and with or without a bias:
 *   plain                           `grouped_matmul` and its dx
 *   by_head                         `head_linear` and its dx; never a bias
 *   gathers, paired                 a fused layer's first product; may keep the products
 *   combines, weighted              its second product
 *   gathers                         the second's dx
 *   combines                        the first's dx
 *
 * A weight gradient (`sums_rows`) has no w, bias or epilogue. Its output is dense, in f32:
 *
 *   y[g] = sum over g's rows of left[r]^T right[r]                           [features, depth]
 *
 * where left [.., features] is port X, and right [.., depth] is port W. One of them may be read by
 * token. A group without rows gets exact zeros, also if `rows` is 0. `grouped_bias_gradient`
 * is the same with a right operand of one column: weights[slots[r]], or 1.
 *
 * If ranks share the experts out, the groups are this rank's. Either the tables list only their
 * rows, or the counts are global, and the rows of the other groups are like those past the counts.
 *
 * Counts may come from the user. Kernels clamp each to [0, the rows that are left]. If that changes
 * one, they raise a fault whose index is the group. All but `head_linear` have the fault slot. */
typedef struct weft_grouped {
    int64_t groups, rows, depth, features;
    int64_t columns;       /* Half the features when paired, else all. */
    int64_t tokens, top_k; /* If it gathers or combines. */
    weft_dtype dtype;      /* Of all floats but `weights`, y, and w as stored. */
    weft_dtype out_dtype;  /* Of y: f32 for a weight gradient or a partial sum. */

    int64_t counted_groups, first_group; /* The length of the counts, and group 0's place in it. */
    int64_t likely_rows;                 /* What the groups get if all experts are equally busy. */
    bool skips_spare_rows;               /* No node reads the rows past the counts: leave them. */

    /* w is a matrix [groups * w_group_rows, w_columns]. Group g's part starts at its row
     * g * w_group_rows + w_first_row, and is [features, depth], or [depth, features] if transposed.
     * Only heads use less than all of a group's rows. */
    int64_t w_group_rows, w_first_row, w_columns;
    bool w_transposed;

    bool by_head; /* There are no counts. */
    bool has_bias;
    bool gathers;  /* Port X has a row for each token. */
    bool combines; /* So has y. Never with `gathers` or a pairing. */
    bool weighted; /* Otherwise the weights are 1. Only if it combines, or for a bias. */
    bool sums_rows;
    bool gathers_right; /* Of a weight gradient: port W has a row for each token. */

    weft_pairing pairing;
    weft_expr epilogue;  /* Over WEFT_EPILOGUE_PRODUCT and _UP. Unless paired, just the product. */
    bool keeps_products; /* Also stores p, [rows, features], for a backward pass. Only if paired. */
} weft_grouped;

weft_grouped weft_call_grouped(const weft_call *call);

#endif
