/* `rope`: rotary position embedding. */
#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/rowwise.h"

#include <math.h>

enum { BASE, START, ROTARY_DIM, INTERLEAVED, SCALE, INVERSE };

static int64_t rotary_width(const weft_node *node, const weft_type *x) {
    return node->attrs[ROTARY_DIM].given ? node->attrs[ROTARY_DIM].integer
                                         : weft_width(x) - node->attrs[START].integer;
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *x = &in[WEFT_ROPE_X], *positions = &in[WEFT_ROPE_POSITIONS];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_ROPE_X, 2, WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_index(node, in, WEFT_ROPE_POSITIONS));
    weft_type tokens = weft_leading(x, x->rank - 2, positions->dtype), joint = tokens;
    WEFT_RETURN_IF(weft_status_wrap(weft_broadcast(&joint, positions), "input \"positions\""));
    WEFT_EXPECT(weft_same_shape(&joint, &tokens), WEFT_E_SHAPE,
                "input \"positions\" is %s, but must broadcast to %s",
                weft_name_type(positions).text, weft_name_type(&tokens).text);
    int64_t start = node->attrs[START].integer, width = weft_width(x);
    WEFT_EXPECT(start >= 0 && start <= width, WEFT_E_SHAPE,
                "attribute \"start\" is %lld, outside the %lld channels", (long long)start,
                (long long)width);
    int64_t rotary = rotary_width(node, x);
    WEFT_EXPECT(rotary >= 0 && rotary % 2 == 0 && rotary <= width - start, WEFT_E_SHAPE,
                "attribute \"rotary_dim\" is %lld, but must be even and at most %lld",
                (long long)rotary, (long long)(width - start));
    WEFT_EXPECT(node->attrs[BASE].real > 0, WEFT_E_INVALID, "attribute \"base\" must be positive");
    out[0] = *x;
    return weft_check_type(node, in, WEFT_ROPE_INV_FREQ, weft_vector(WEFT_F32, rotary / 2));
}

weft_rope weft_call_rope(const weft_call *call) {
    const weft_type *x = &call->in[WEFT_ROPE_X], *positions = &call->in[WEFT_ROPE_POSITIONS];
    const weft_attr *attrs = call->node->attrs;
    weft_type tokens = weft_leading(x, x->rank - 2, x->dtype);
    weft_rope rope = {.tokens = weft_elements(&tokens),
                      .heads = x->dims[x->rank - 2],
                      .width = weft_width(x),
                      .start = attrs[START].integer,
                      .pairs = rotary_width(call->node, x) / 2,
                      .dtype = x->dtype,
                      .position_dtype = positions->dtype,
                      .interleaved = attrs[INTERLEAVED].integer,
                      .has_inv_freq = call->in[WEFT_ROPE_INV_FREQ].dtype != WEFT_DTYPE_NONE,
                      .inverse = attrs[INVERSE].integer,
                      .base = attrs[BASE].real,
                      .scale = attrs[SCALE].real};
    for (int axis = 0; axis < tokens.rank; axis++)
        rope.dims[axis] = tokens.dims[axis];
    weft_broadcast_strides(positions, &tokens, rope.strides);
    rope.rank = weft_merge_axes(tokens.rank, rope.dims, (int64_t *[]){rope.strides}, 1);
    return rope;
}

double weft_rope_frequency(const weft_rope *rope, int64_t pair) {
    return pow(rope->base, -(double)pair / (double)rope->pairs);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){3 * weft_elements(&call->out[0]), weft_call_bytes(call)};
}

static void turn_head(const weft_rope *rope, const weft_buffers *buffers, int64_t first,
                      double position) {
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        double angle = position * (rope->has_inv_freq
                                       ? weft_load(WEFT_F32, buffers->in[WEFT_ROPE_INV_FREQ], pair)
                                       : weft_rope_frequency(rope, pair));
        int64_t i = first + (rope->interleaved ? 2 * pair : pair);
        int64_t j = i + (rope->interleaved ? 1 : rope->pairs);
        double a = weft_load(rope->dtype, buffers->in[WEFT_ROPE_X], i);
        double b = weft_load(rope->dtype, buffers->in[WEFT_ROPE_X], j);
        weft_store(rope->dtype, buffers->out[0], i,
                   rope->scale * (a * cos(angle) - b * sin(angle)));
        weft_store(rope->dtype, buffers->out[0], j,
                   rope->scale * (b * cos(angle) + a * sin(angle)));
    }
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_rope rope = weft_call_rope(call);
    weft_convert(rope.dtype, buffers->out[0], rope.dtype, buffers->in[WEFT_ROPE_X], 1,
                 weft_elements(&call->out[0]));
    for (int64_t token = 0; token < rope.tokens; token++) {
        double position = weft_load(rope.position_dtype, buffers->in[WEFT_ROPE_POSITIONS],
                                    weft_strided_offset(token, rope.rank, rope.dims, rope.strides));
        for (int64_t head = 0; head < rope.heads; head++)
            turn_head(&rope, buffers, (token * rope.heads + head) * rope.width + rope.start,
                      rope.inverse ? -position : position);
    }
    return WEFT_OK;
}

static void gradient(weft_gradient *gradient) {
    weft_node node = gradient->node;
    node.label = node.made_by = NULL;
    node.in[WEFT_ROPE_X] = gradient->dy[0];
    node.attrs[INVERSE] = weft_attr_of(!node.attrs[INVERSE].integer);
    gradient->dx[WEFT_ROPE_X] = weft_graph_add_node(gradient->graph, node);
}

const weft_op weft_op_rope = {
    .name = "rope",
    .inputs =
        {{.name = "x", .feature_axes = 2},
         {.name = "positions"},
         {.name = "inv_freq", .optional = true, .feature_axes = WEFT_WHOLE, .no_gradient = true}},
    .outputs = {{.name = "y", .feature_axes = 2}},
    .attrs =
        {
            [BASE] = {.name = "base", .kind = WEFT_ATTR_FLOAT, .fallback = 10000},
            [START] = {.name = "start", .kind = WEFT_ATTR_INT},
            [ROTARY_DIM] = {.name = "rotary_dim", .kind = WEFT_ATTR_INT, .derived = true},
            [INTERLEAVED] = {.name = "interleaved", .kind = WEFT_ATTR_FLAG},
            [SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .fallback = 1},
            [INVERSE] = {.name = "inverse", .kind = WEFT_ATTR_FLAG, .internal = true},
        },
    .infer = infer,
    .gradient = gradient,
    .cost = cost,
    .reference = reference,
};
