/* Sharding rules that several operators share. */
#ifndef WEFT_GRAPH_SHARDING_H
#define WEFT_GRAPH_SHARDING_H

#include "graph/op.h"

/* The default rule: the first input that is split along a token axis sets that axis for all ports.
 * Inputs that broadcast along it are replicated; outputs that lack it are partial sums. */
void weft_shard_tokens(weft_sharding *sharding);

/* Inputs stay where they are, and outputs lie as the first does. */
void weft_shard_as_placed(weft_sharding *sharding);

/* For operators that work along `axis`: all ports follow an input that is split along another. */
void weft_shard_across(weft_sharding *sharding, int axis);

/* How the rows of a vocabulary's weight lie, and the columns of its logits. */
static inline weft_placement weft_by_class(int axis) {
    return (weft_placement){WEFT_SPLIT, axis, WEFT_ALIGNED};
}

static inline bool weft_lies_by_class(const weft_type *type, int axis) {
    return weft_same_placement(type->placement, weft_by_class(axis));
}

/* For a linear operator. If all inputs are partial sums, so is the result, and this returns true.
 * A chain of such operators is then reduced once. */
bool weft_shard_terms(weft_sharding *sharding);

#endif
