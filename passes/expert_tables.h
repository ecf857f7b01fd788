/* What fuse-moe and local-experts both put in the place of a `moe_permute`. */
#ifndef WEFT_PASSES_EXPERT_TABLES_H
#define WEFT_PASSES_EXPERT_TABLES_H

#include "graph/ops/moe_node.h"
#include "passes/pass.h"

/* The outputs of a `moe_sort`. */
typedef struct weft_expert_tables {
    weft_value slots, counts, rows;
} weft_expert_tables;

/* Whether `node` is a `moe_permute` whose rows can have the shape [..., K, D]. */
bool weft_is_local_permute(const weft_graph *graph, const weft_node *node);

/* The tables for the indices of `permute`: each rank's own, of its tokens or, if the experts are
 * shared, of its experts. They are made only if the graph lacks them. */
weft_expert_tables weft_graph_expert_tables(weft_graph *graph, weft_node permute,
                                            const weft_pass_target *target);

/* The same for the global ones. */
weft_expert_tables weft_graph_global_tables(weft_graph *graph, weft_node permute,
                                            const weft_pass_target *target);

/* The `expert_matmul` that does a `grouped_matmul`'s work on x, in the order of those tables. */
weft_node weft_expert_product(const weft_graph *graph, const weft_node *product, weft_value x,
                              weft_expert_tables tables);

#endif
