/* What the operators of an expert layer share with each other and with the passes. */
#ifndef WEFT_GRAPH_OPS_MOE_NODE_H
#define WEFT_GRAPH_OPS_MOE_NODE_H

#include "graph/graph.h"
#include "graph/ops/grouped.h"
#include "graph/ops/moe.h"

/* The attributes of `expert_matmul`. `grouped_matmul` has the first. */
enum {
    WEFT_GROUPED_LAYOUT, /* 1 for "io". */
    WEFT_GROUPED_GATHERS,
    WEFT_GROUPED_COMBINES,
    WEFT_GROUPED_PAIRING,
    WEFT_GROUPED_EPILOGUE,
};

/* Those of `grouped_weight_gradient`. `grouped_bias_gradient` has only `gathers`. */
enum { WEFT_GROUPED_GATHERS_RIGHT = WEFT_GROUPED_LAYOUT };

/* Those of `head_linear`. */
enum { WEFT_HEAD_TRANSPOSED = WEFT_GROUPED_LAYOUT, WEFT_HEAD_FIRST_ROW, WEFT_HEAD_ROWS };

/* The choices of a weft_pairing attribute. */
extern const char *const weft_pairing_names[];

/* Checks that `port` is an i32 [..., K] whose slots i32 can number. */
weft_status weft_check_slots(const weft_node *node, const weft_type *in, int port);

/* For a table [..., K]: the type [..., width] of its tokens, or [..., K, width] of its rows. */
weft_status weft_type_by_table(const weft_type *table, bool by_token, weft_dtype dtype,
                               int64_t width, weft_type *out);

/* Checks that `port` has that type, at any width. */
weft_status weft_check_by_table(const weft_node *node, const weft_type *in, int port,
                                const weft_type *table, bool by_token, weft_dtype dtype);

/* A sharding rule: ports with token axes lie as input `table` does, and whole outputs are then
 * partial sums. Returns whether the tokens are split. */
bool weft_shard_by_table(weft_sharding *sharding, int table);

/* For each value, whether it is in the order of a rank's own `moe_sort`, and so depends on how the
 * tokens are shared out. Free the array. */
weft_status weft_find_sorted_values(const weft_graph *graph, bool **out);

/* The gradient rule of the three products. */
void weft_grouped_gradient(weft_gradient *gradient);

weft_cost weft_grouped_cost(const weft_call *call, const void *const *in);
weft_status weft_grouped_reference(const weft_call *call, const weft_buffers *buffers);
weft_status weft_grouped_sums_reference(const weft_call *call, const weft_buffers *buffers);

#endif
