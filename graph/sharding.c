#include "graph/sharding.h"

/* The axis of a port that lies `back` places before its feature axes, or a negative number. */
static int token_axis(const weft_port_info *port, const weft_type *type, int back) {
    return port->feature_axes == WEFT_WHOLE ? -1 : type->rank - port->feature_axes - back;
}

/* Whether some port has more than one token along an axis on which `length` is 1. */
static bool is_broadcast(const weft_sharding *sharding, int back, int64_t length) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        int axis = token_axis(&sharding->node->op->inputs[port], &sharding->in[port], back);
        if (axis >= 0 && sharding->in[port].dims[axis] != length && length == 1)
            return true;
    }
    return false;
}

static void split_all(weft_sharding *sharding, int back, int64_t length, weft_layout layout) {
    const weft_op *op = sharding->node->op;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        int axis = token_axis(&op->inputs[port], &sharding->in[port], back);
        if (axis >= 0 && sharding->in[port].dims[axis] == length)
            sharding->want[port] = (weft_placement){WEFT_SPLIT, axis, layout};
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        int axis = token_axis(&op->outputs[port], &sharding->out[port], back);
        sharding->result[port] = axis >= 0 ? (weft_placement){WEFT_SPLIT, axis, layout}
                                           : (weft_placement){.spread = WEFT_PARTIAL_SUM};
    }
}

/* Splits all ports as a split input is, if that is along a token axis. */
static bool follow(weft_sharding *sharding, int port) {
    const weft_type *type = &sharding->in[port];
    int back = token_axis(&sharding->node->op->inputs[port], type, 0) - type->placement.axis;
    int64_t length = type->dims[type->placement.axis];
    if (back <= 0 || is_broadcast(sharding, back, length))
        return false;
    split_all(sharding, back, length, type->placement.layout);
    return true;
}

void weft_shard_as_placed(weft_sharding *sharding) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        sharding->want[port] = sharding->in[port].placement;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        sharding->result[port] = sharding->in[0].placement;
}

void weft_shard_tokens(weft_sharding *sharding) {
    if (sharding->in[0].placement.spread == WEFT_REGIONAL) { /* Only a mode's own nodes see one. */
        weft_shard_as_placed(sharding);
        return;
    }
    /* Logits are larger than any factor or mask that they meet. */
    for (int port = 0; port < WEFT_MAX_INPUTS && sharding->node->op->formula; port++) {
        const weft_type *type = &sharding->in[port];
        if (type->rank > 1 && weft_lies_by_class(type, type->rank - 1) && follow(sharding, port))
            return;
    }
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (sharding->in[port].placement.spread == WEFT_SPLIT && follow(sharding, port))
            return;
}

bool weft_shard_terms(weft_sharding *sharding) {
    const weft_placement partial = {.spread = WEFT_PARTIAL_SUM};
    bool all_terms = sharding->out[0].dtype == WEFT_F32;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        all_terms &=
            !sharding->in[port].dtype || weft_same_placement(sharding->in[port].placement, partial);
    if (all_terms)
        weft_shard_as_placed(sharding);
    return all_terms;
}

void weft_shard_across(weft_sharding *sharding, int axis) {
    if (weft_shard_terms(sharding))
        return;
    for (int lead = 0; lead < WEFT_MAX_INPUTS; lead++) {
        weft_placement placement = sharding->in[lead].placement;
        if (placement.spread != WEFT_SPLIT || placement.axis == axis)
            continue;
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            sharding->want[port] = placement;
        sharding->result[0] = placement;
        return;
    }
}
