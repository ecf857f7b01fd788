/* `place_like`: x, with its tokens on the ranks that have them in `like`, or on all without it.
 * It takes a partial sum back to the tokens' owners, where readers would have it reduced whole. */
#include "graph/op.h"

enum { X, LIKE };

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    (void)node;
    out[0] = in[X];
    return WEFT_OK;
}

static void shard(weft_sharding *sharding) {
    const weft_type *x = &sharding->in[X], *like = &sharding->in[LIKE];
    weft_placement home = like->placement;
    sharding->want[LIKE] = home;
    if (home.spread == WEFT_SPLIT && home.axis < x->rank - 1 &&
        x->dims[home.axis] == like->dims[home.axis])
        sharding->want[X] = sharding->result[0] = home;
}

const weft_op weft_op_place_like = {
    .name = "place_like",
    .inputs = {{.name = "x"}, {.name = "like", .optional = true, .no_gradient = true}},
    .outputs = {{.name = "y"}},
    .internal = true,
    .is_view = true,
    .infer = infer,
    .shard = shard,
};
