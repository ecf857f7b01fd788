/* Routing, and the operators that move rows between tokens and experts, as kernels see them.
 *
 * Passes give sorted rows the shape [..., K, D], so that they can be shared out like tokens. Each
 * rank's part is then in the order of that rank's own `moe_sort`, whose counts are partial sums.
 * Every operator that pairs such rows with tokens places its ports as the sort's tables lie.
 * graph/ops/moe_sharing.h has the other way to share the work out, by expert. */
#ifndef WEFT_GRAPH_OPS_MOE_H
#define WEFT_GRAPH_OPS_MOE_H

#include "graph/op.h"

/* `moe_route`. In the bias's place, `moe_route_backward` takes the chosen experts, and then the
 * gradient of their weights. */
enum { WEFT_ROUTE_LOGITS, WEFT_ROUTE_BIAS, WEFT_ROUTE_CHOSEN = WEFT_ROUTE_BIAS, WEFT_ROUTE_DY };
enum { WEFT_ROUTE_INDICES, WEFT_ROUTE_WEIGHTS };

typedef enum weft_route_score {
    WEFT_SOFTMAX_TOPK,
    WEFT_SIGMOID_TOPK,
    WEFT_TOPK_SOFTMAX,
} weft_route_score;

/* A NaN ranks above every number. A softmax of nothing but -inf is 0. */
typedef struct weft_routing {
    int64_t tokens, experts, top_k;
    int64_t groups, top_groups; /* Both 1 if no group can be excluded. */
    int64_t group_top;          /* At most a group's size. */
    weft_dtype dtype;
    weft_route_score score;
    bool has_bias, normalize;
    double scale;
} weft_routing;

weft_routing weft_call_routing(const weft_call *call);

/* `moe_permute`, and `moe_sort`, which has the indices alone and gives the tables of
 * graph/ops/grouped.h. An index outside [-1, experts) raises a fault and drops its slot. */
enum { WEFT_PERMUTE_X, WEFT_PERMUTE_INDICES };
enum { WEFT_PERMUTE_Y, WEFT_PERMUTE_COUNTS, WEFT_PERMUTE_ROWS };
enum {
    WEFT_SORT_SLOTS,
    WEFT_SORT_COUNTS = WEFT_PERMUTE_COUNTS,
    WEFT_SORT_ROWS = WEFT_PERMUTE_ROWS
};
/* With `ranks`, the slots table has `ranks * per_rank` entries for each token in place of K. No
 * token may then have more than `per_rank` slots among one rank's experts. */
enum { WEFT_SORT_EXPERTS, WEFT_SORT_GLOBAL, WEFT_SORT_RANKS, WEFT_SORT_PER_RANK };

typedef struct weft_sort {
    int64_t slots, rows; /* The lengths of the indices and of the slots table. */
    /* It sorts `experts` experts, from `first_expert` on, and drops the slots of the others. */
    int64_t experts, first_expert, all_experts;
    int indices_port;
    bool permutes;
} weft_sort;

weft_sort weft_call_sort(const weft_call *call);

/* Kernels always make both tables. Those that are no outputs go in scratch memory: first the slots
 * of a `moe_permute`, then the rows. */
typedef struct weft_sort_tables {
    bool rows_in_scratch;
    int64_t rows_offset, scratch_bytes;
} weft_sort_tables;

weft_sort_tables weft_call_sort_tables(const weft_call *call);

/* `moe_spread` visits each slot s whose row r = rows[s] is not -1. With v = x[s / top_k], or x[r]
 * if `by_row`:
 *
 *   y[r] = weights[s] * v
 *   dots[s] = v . partner[r] + dy[s / top_k] . bias[indices[s]]
 *
 * Other rows and dots are 0. Without `slots` the rows are the user's, and need not be a
 * permutation: one outside [-1, rows) raises a fault, y is in the order of the slots, and
 * ids[s] = max(r, 0) says where each row of y has to be added.
 *
 * With a `pairing` it also goes back through a gate. The partner then holds the gate's input, twice
 * as wide as x; the dots use the gate's result in its place; and y is the gradient of that input.
 * The formula is that of graph/ops/glu_backward.h, with the value. */
enum {
    WEFT_SPREAD_X,
    WEFT_SPREAD_ROWS,
    WEFT_SPREAD_WEIGHTS, /* This and the rest are optional. */
    WEFT_SPREAD_SLOTS,
    WEFT_SPREAD_PARTNER,
    WEFT_SPREAD_DY, /* These three come together. */
    WEFT_SPREAD_BIAS,
    WEFT_SPREAD_INDICES,
};
enum { WEFT_SPREAD_Y, WEFT_SPREAD_DOTS, WEFT_SPREAD_IDS };
enum { WEFT_SPREAD_BY_ROW, WEFT_SPREAD_PAIRING, WEFT_SPREAD_FORMULA };

/* `moe_unpermute`, and `moe_combine`, whose weights are optional. A row outside [-1, rows) raises
 * a fault. */
enum { WEFT_COMBINE_X, WEFT_COMBINE_ROWS, WEFT_COMBINE_WEIGHTS };

/* The sizes of those three, and of the second step of `moe_permute`. */
typedef struct weft_row_move {
    int64_t tokens, top_k, rows, width;
    int64_t bias_width, first_expert; /* The expert of the bias's first row. */
    int64_t filled_rows;              /* Of y's rows that no slot names, those below this get 0. */
    weft_dtype dtype;
    bool by_row;
    weft_pairing pairing;
    const weft_expr *formula;
} weft_row_move;

weft_row_move weft_call_row_move(const weft_call *call);

#endif
