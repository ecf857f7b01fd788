/* Operators that rearrange elements of any dtype: identity, reshape, slice and concat. */
#include "graph/gradient.h"
#include "graph/ops/checks.h"
#include "graph/sharding.h"

#include <string.h>

static bool keeps_shape(const weft_node *node, const weft_type *x, const weft_type *y) {
    (void)node;
    return weft_same_shape(x, y);
}

static weft_status infer_identity(const weft_node *node, const weft_type *in, weft_type *out) {
    (void)node;
    out[0] = in[0];
    return WEFT_OK;
}

static void view_gradient(weft_gradient *gradient) {
    gradient->dx[0] = weft_graph_reshape(gradient->graph, gradient->dy[0],
                                         *weft_type_of(gradient->graph, gradient->node.in[0]));
}

const weft_op weft_op_identity = {
    .name = "identity",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .is_view = true,
    .infer = infer_identity,
    .gradient = view_gradient,
    .is_identity = keeps_shape,
};

const weft_op weft_op_stop_gradient = {
    .name = "stop_gradient",
    .inputs = {{.name = "x", .no_gradient = true}},
    .outputs = {{.name = "y"}},
    .is_view = true,
    .infer = infer_identity,
};

static int64_t nonzero_product(const weft_type *type) {
    int64_t product = 1;
    for (int axis = 0; axis < type->rank; axis++)
        product *= weft_max(type->dims[axis], 1);
    return product;
}

static weft_status infer_reshape(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_attr *shape = &node->attrs[0];
    weft_type y = {.dtype = in[0].dtype, .rank = (int)shape->integer}, asked = y;
    int wildcard = -1;
    for (int axis = 0; axis < y.rank; axis++) {
        asked.dims[axis] = shape->list[axis];
        y.dims[axis] = shape->list[axis] == -1 ? 1 : shape->list[axis];
        WEFT_EXPECT(shape->list[axis] != -1 || wildcard < 0, WEFT_E_SHAPE,
                    "attribute \"shape\" has more than one -1");
        wildcard = shape->list[axis] == -1 ? axis : wildcard;
    }
    WEFT_RETURN_IF(weft_type_check_size(&y));
    /* Empty axes cancel, so that a graph for S tokens also serves none. */
    if (wildcard >= 0)
        y.dims[wildcard] = (weft_elements(&y) ? weft_elements(&in[0]) : nonzero_product(&in[0])) /
                           nonzero_product(&y);
    WEFT_EXPECT(weft_elements(&y) == weft_elements(&in[0]), WEFT_E_SHAPE,
                "attribute \"shape\": cannot make %s into %s", weft_name_type(&in[0]).text,
                weft_name_type(&asked).text);
    out[0] = y;
    return WEFT_OK;
}

/* The split survives if the output has the same axis at the same place in memory. */
static void shard_reshape(weft_sharding *sharding) {
    const weft_type *x = &sharding->in[0], *y = &sharding->out[0];
    weft_placement split = x->placement;
    if (weft_shard_terms(sharding))
        return;
    for (int axis = 0; axis < y->rank && split.spread == WEFT_SPLIT; axis++)
        if (y->dims[axis] == x->dims[split.axis] &&
            weft_dims_product(y, 0, axis) == weft_dims_product(x, 0, split.axis)) {
            sharding->want[0] = split;
            sharding->result[0] = (weft_placement){WEFT_SPLIT, axis, split.layout};
            /* Among axes of size 1, prefer the one that was split before. */
            if (axis == split.axis)
                return;
        }
}

const weft_op weft_op_reshape = {
    .name = "reshape",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs = {{.name = "shape", .kind = WEFT_ATTR_SHAPE, .required = true}},
    .is_view = true,
    .infer = infer_reshape,
    .shard = shard_reshape,
    .gradient = view_gradient,
    .is_identity = keeps_shape,
};

enum { AXIS, START, END };

static int axis_of(const weft_node *node, const weft_type *in) {
    return weft_axis_of(&in[0], node->attrs[AXIS].integer);
}

static void shard_across_axis(weft_sharding *sharding) {
    weft_shard_across(sharding, axis_of(sharding->node, sharding->in));
}

static int64_t clip(int64_t bound, int64_t length) {
    return bound < 0 ? weft_max(bound + length, 0) : weft_min(bound, length);
}

static weft_status infer_slice(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_axis(&in[0], node->attrs[AXIS].integer));
    int axis = axis_of(node, in);
    int64_t length = in[0].dims[axis];
    int64_t end = node->attrs[END].given ? clip(node->attrs[END].integer, length) : length;
    out[0] = in[0];
    out[0].dims[axis] = weft_max(end - clip(node->attrs[START].integer, length), 0);
    return WEFT_OK;
}

/* Copies `count` indices of the node's axis, from `from` in input `port` to `to` in the output. */
static weft_piece piece_along_axis(const weft_call *call, int port, int64_t to, int64_t from,
                                   int64_t count) {
    int axis = axis_of(call->node, call->in);
    int64_t step = weft_step_bytes(&call->out[0], axis);
    return (weft_piece){port,
                        {.to_offset = to * step,
                         .from_offset = from * step,
                         .to_pitch = call->out[0].dims[axis] * step,
                         .from_pitch = call->in[port].dims[axis] * step,
                         .rows = weft_dims_product(&call->out[0], 0, axis),
                         .row_bytes = count * step}};
}

static int64_t slice_start(const weft_call *call) {
    return clip(call->node->attrs[START].integer, call->in[0].dims[axis_of(call->node, call->in)]);
}

static weft_status slice_pieces(const weft_call *call, weft_pieces *pieces) {
    int64_t count = call->out[0].dims[axis_of(call->node, call->in)];
    return WEFT_PUSH(pieces, piece_along_axis(call, 0, 0, slice_start(call), count));
}

/* Fills each index of the output's axis from the inputs laid end to end, `skip` indices in. */
static void copy_along_axis(const weft_call *call, const weft_buffers *buffers, int64_t skip) {
    int axis = axis_of(call->node, call->in);
    int64_t step = weft_step_bytes(&call->out[0], axis), first = call->in[0].dims[axis];
    char *to = buffers->out[0];
    for (int64_t row = 0; row < weft_dims_product(&call->out[0], 0, axis); row++)
        for (int64_t i = skip; i < skip + call->out[0].dims[axis]; i++, to += step) {
            int port = i >= first;
            int64_t from = row * call->in[port].dims[axis] + (port ? i - first : i);
            memcpy(to, (const char *)buffers->in[port] + from * step, (size_t)step);
        }
}

static weft_status slice_reference(const weft_call *call, const weft_buffers *buffers) {
    copy_along_axis(call, buffers, slice_start(call));
    return WEFT_OK;
}

static void slice_gradient(weft_gradient *gradient) {
    const weft_type *x = weft_type_of(gradient->graph, gradient->node.in[0]);
    int axis = axis_of(&gradient->node, x);
    int64_t length = x->dims[axis], start = clip(gradient->node.attrs[START].integer, length);
    gradient->dx[0] =
        WEFT_APPLY(gradient->graph, "pad", WEFT_IN("x", gradient->dy[0]), WEFT_INT("axis", axis),
                   WEFT_INT("start", start), WEFT_INT("length", length));
}

const weft_op weft_op_slice = {
    .name = "slice",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs =
        {
            [AXIS] = {.name = "axis", .kind = WEFT_ATTR_INT, .fallback = -1},
            [START] = {.name = "start", .kind = WEFT_ATTR_INT},
            [END] = {.name = "end", .kind = WEFT_ATTR_INT, .derived = true},
        },
    .infer = infer_slice,
    .shard = shard_across_axis,
    .gradient = slice_gradient,
    .pieces = slice_pieces,
    .reference = slice_reference,
    .is_identity = keeps_shape,
};

static weft_status infer_concat(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_axis(&in[0], node->attrs[AXIS].integer));
    int axis = axis_of(node, in);
    weft_type due = in[0];
    if (in[1].rank == due.rank)
        due.dims[axis] = in[1].dims[axis];
    out[0] = in[0];
    out[0].dims[axis] += due.dims[axis];
    return weft_check_type(node, in, 1, due);
}

static weft_status concat_pieces(const weft_call *call, weft_pieces *pieces) {
    int axis = axis_of(call->node, call->in);
    int64_t first = call->in[0].dims[axis];
    WEFT_RETURN_IF(WEFT_PUSH(pieces, piece_along_axis(call, 0, 0, 0, first)));
    return WEFT_PUSH(pieces, piece_along_axis(call, 1, first, 0, call->in[1].dims[axis]));
}

static weft_status concat_reference(const weft_call *call, const weft_buffers *buffers) {
    copy_along_axis(call, buffers, 0);
    return WEFT_OK;
}

static void concat_gradient(weft_gradient *gradient) {
    const weft_type *a = weft_type_of(gradient->graph, gradient->node.in[0]);
    int axis = axis_of(&gradient->node, a);
    int64_t seam = a->dims[axis];
    for (int port = 0; port < 2; port++)
        gradient->dx[port] =
            WEFT_APPLY(gradient->graph, "slice", WEFT_IN("x", gradient->dy[0]),
                       WEFT_INT("axis", axis), WEFT_INT(port ? "start" : "end", seam));
}

const weft_op weft_op_concat = {
    .name = "concat",
    .inputs = {{.name = "a"}, {.name = "b"}},
    .outputs = {{.name = "y"}},
    .attrs = {[AXIS] = {.name = "axis", .kind = WEFT_ATTR_INT, .fallback = -1}},
    .infer = infer_concat,
    .shard = shard_across_axis,
    .gradient = concat_gradient,
    .pieces = concat_pieces,
    .reference = concat_reference,
};
