/* Expert parallelism: the sharding rules of nodes that work only with their rank's experts.
 *
 * Such a node reads all tokens. What it gives by token is a partial sum in f32, and what it gives
 * by expert is split like the weights. The nodes come in two forms:
 *
 * - Around a `moe_sort` with `ranks`. Its slots are [..., ranks * per_rank], split along that axis,
 *   as are all sorted rows. Its counts are split by expert. Its rows are a partial maximum: a slot
 *   has a row on its expert's rank, and -1 on the others.
 * - `grouped_matmul` and its sums, over the global rows and counts. A rank skips foreign rows. */
#ifndef WEFT_GRAPH_OPS_MOE_SHARING_H
#define WEFT_GRAPH_OPS_MOE_SHARING_H

#include "graph/graph.h"

static inline weft_placement weft_by_expert(void) {
    return (weft_placement){WEFT_SPLIT, 0, WEFT_CONTIGUOUS};
}

/* Sorts, and the nodes of the second form, may have no weight among their inputs. So the
 * context-parallel pass tells them, by making weft_by_expert their `target`. */
static inline bool weft_keeps_to_own_experts(const weft_node *node) {
    return node->target.spread == WEFT_SPLIT;
}

/* Whether this is the `rows` of a sort that keeps to its rank's experts. */
static inline bool weft_lists_own_rows(const weft_type *rows) {
    return rows->placement.spread == WEFT_PARTIAL_MAX;
}

/* One rank's run of the experts. */
typedef struct weft_held_experts {
    int64_t first, count, total;
} weft_held_experts;

/* From a global type whose first axis has the experts. */
weft_held_experts weft_call_held_experts(const weft_call *call, const weft_type *by_expert);

/* The rule of the first form; false if input `rows` is no such table. The sets have a bit for each
 * port that holds sorted rows. */
bool weft_shard_own_rows(weft_sharding *sharding, int rows, unsigned sorted_inputs,
                         unsigned sorted_outputs);

/* The rule of the second form; false if the node works with all experts. */
bool weft_shard_own_groups(weft_sharding *sharding);

/* A `shard_rewrite`: sums the ranks' results where the tokens came from, and rounds them once. */
void weft_return_to_tokens(weft_graph *graph, weft_node node, int ranks, weft_placement unused);

#endif
