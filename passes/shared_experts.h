/* Which expert layers the ranks share out by expert, instead of by token. */
#ifndef WEFT_PASSES_SHARED_EXPERTS_H
#define WEFT_PASSES_SHARED_EXPERTS_H

#include "passes/pass.h"

/* Whether that goes for the `grouped_matmul` nodes with these counts: the target asks for it, or
 * one of them has a weight that is shared as experts. */
bool weft_shares_experts(const weft_graph *graph, const weft_pass_target *target,
                         weft_value counts);

/* Marks the weights of those layers as shared, and tells the nodes that cannot see it. It is part
 * of context-parallel, so that no rollback can bring the weights back together. */
void weft_share_out_experts(weft_graph *graph, const weft_pass_target *target);

#endif
