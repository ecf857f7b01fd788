/* The nodes that change where a value lies. */
#ifndef WEFT_GRAPH_OPS_COLLECTIVE_H
#define WEFT_GRAPH_OPS_COLLECTIVE_H

#include "graph/op.h"

/* `value` with that placement, through a new node if need be. */
weft_value weft_graph_place(weft_graph *graph, weft_value value, weft_placement placement);

/* Every rank's part of a partial value, stacked along a new first axis. A rank receives only
 * the parts of the elements that it holds in `home`, which is replicated or split. */
weft_value weft_graph_stack_parts(weft_graph *graph, weft_value value, int ranks,
                                  weft_placement home);

/* Rules for operators that only move a value, to their node's `target`. */
void weft_shard_to_target(weft_sharding *sharding);
weft_cost weft_no_cost(const weft_call *call, const void *const *in);

/* What this rank sends in a collective, if gathers and reductions are carried out as rings. */
int64_t weft_call_sent_bytes(const weft_call *call);

#endif
