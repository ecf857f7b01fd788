#include "graph/ops/zeros.h"

#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/sharding.h"

#include <string.h>

/* Without an axis, `zeros` has the dims of its input. */
enum { AXIS = WEFT_PAD_AXIS, LENGTH = WEFT_PAD_LENGTH, DTYPE };

static weft_status infer_resized(const weft_node *node, const weft_type *in, weft_type *out) {
    out[0] = in[0];
    if (!node->attrs[AXIS].given)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_check_axis(&in[0], node->attrs[AXIS].integer));
    out[0].dims[weft_axis_of(&in[0], node->attrs[AXIS].integer)] = node->attrs[LENGTH].integer;
    return WEFT_OK;
}

static weft_status infer_zeros(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_resized(node, in, out));
    out[0].dtype = (weft_dtype)node->attrs[DTYPE].integer;
    return WEFT_OK;
}

static void shard(weft_sharding *sharding) {
    const weft_attr *axis = &sharding->node->attrs[AXIS];
    weft_shard_across(sharding, axis->given ? weft_axis_of(sharding->in, axis->integer) : -1);
    sharding->want[0] = sharding->in[0].placement; /* It is not read, so it need not move. */
}

static bool reads_nothing(const weft_type *in, weft_map *map) {
    (void)in, (void)map;
    return true;
}

static int formula(const weft_node *node, weft_expr *expr, const int *operands) {
    (void)node, (void)operands;
    return weft_expr_constant(expr, 0);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){.bytes = weft_type_bytes(&call->out[0])};
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    memset(buffers->out[0], 0, (size_t)weft_type_bytes(&call->out[0]));
    return WEFT_OK;
}

const weft_op weft_op_zeros = {
    .name = "zeros",
    .inputs = {{.name = "like", .no_gradient = true}},
    .outputs = {{.name = "y"}},
    .attrs = {[AXIS] = {.name = "axis", .kind = WEFT_ATTR_INT, .derived = true},
              [LENGTH] = {.name = "length", .kind = WEFT_ATTR_INT},
              [DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE, .required = true}},
    .internal = true,
    .infer = infer_zeros,
    .shard = shard,
    .formula = formula,
    .custom_map = reads_nothing,
    .cost = cost,
    .reference = reference,
};

const weft_op weft_op_pad = {
    .name = "pad",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs = {[AXIS] = {.name = "axis", .kind = WEFT_ATTR_INT, .required = true},
              [LENGTH] = {.name = "length", .kind = WEFT_ATTR_INT},
              [WEFT_PAD_START] = {.name = "start", .kind = WEFT_ATTR_INT}},
    .internal = true,
    .infer = infer_resized,
};

weft_value weft_graph_zeros(weft_graph *graph, weft_value like, weft_dtype dtype) {
    return WEFT_APPLY(graph, "zeros", WEFT_IN("like", like),
                      WEFT_TEXT("dtype", weft_dtype_name(dtype)));
}

weft_value weft_graph_zeros_beside(weft_graph *graph, weft_value like, int axis, int64_t length) {
    return WEFT_APPLY(graph, "zeros", WEFT_IN("like", like), WEFT_INT("axis", axis),
                      WEFT_INT("length", length),
                      WEFT_TEXT("dtype", weft_dtype_name(weft_type_of(graph, like)->dtype)));
}
