/* `rms_norm`, and `layer_norm`, which centres its rows first. */
#include "graph/ops/checks.h"
#include "graph/ops/rowwise.h"

#include <math.h>

enum { EPS, WEIGHT_OFFSET };

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_NORM_X, 1, WEFT_MAX_RANK));
    WEFT_EXPECT(node->attrs[EPS].real >= 0, WEFT_E_INVALID, "attribute \"eps\" is negative");
    out[0] = in[WEFT_NORM_X];
    weft_type row = weft_vector(out[0].dtype, weft_width(&out[0]));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_NORM_WEIGHT, row));
    return weft_check_type(node, in, WEFT_NORM_BIAS, row);
}

weft_norm weft_call_norm(const weft_call *call) {
    const weft_type *x = &call->in[WEFT_NORM_X];
    return (weft_norm){.rows = weft_rows(x),
                       .width = weft_width(x),
                       .dtype = x->dtype,
                       .centred = call->node->op == &weft_op_layer_norm,
                       .has_bias = call->in[WEFT_NORM_BIAS].dtype != WEFT_DTYPE_NONE,
                       .eps = call->node->attrs[EPS].real,
                       .weight_offset = call->node->attrs[WEIGHT_OFFSET].real};
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){4 * weft_elements(&call->out[0]), weft_call_bytes(call)};
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_norm norm = weft_call_norm(call);
    const void *x = buffers->in[WEFT_NORM_X];
    for (int64_t at = 0; at < norm.rows * norm.width; at += norm.width) {
        double mean = 0, square = 0;
        for (int64_t i = 0; norm.centred && i < norm.width; i++)
            mean += weft_load(norm.dtype, x, at + i) / (double)norm.width;
        for (int64_t i = 0; i < norm.width; i++)
            square += pow(weft_load(norm.dtype, x, at + i) - mean, 2) / (double)norm.width;
        for (int64_t i = 0; i < norm.width; i++) {
            double y = (weft_load(norm.dtype, x, at + i) - mean) / sqrt(square + norm.eps);
            y *= weft_load(norm.dtype, buffers->in[WEFT_NORM_WEIGHT], i) + norm.weight_offset;
            y += norm.has_bias ? weft_load(norm.dtype, buffers->in[WEFT_NORM_BIAS], i) : 0;
            weft_store(norm.dtype, buffers->out[0], at + i, y);
        }
    }
    return WEFT_OK;
}

#define NORM_INPUTS                                  \
    {.name = "x", .feature_axes = 1}, {              \
        .name = "weight", .feature_axes = WEFT_WHOLE \
    }
#define NORM_RULES                                                                   \
    .outputs = {{.name = "y", .feature_axes = 1}},                                   \
    .attrs = {[EPS] = {.name = "eps", .kind = WEFT_ATTR_FLOAT, .fallback = 1e-5},    \
              [WEIGHT_OFFSET] = {.name = "weight_offset", .kind = WEFT_ATTR_FLOAT}}, \
    .infer = infer, .cost = cost, .reference = reference

const weft_op weft_op_rms_norm = {.name = "rms_norm", .inputs = {NORM_INPUTS}, NORM_RULES};

const weft_op weft_op_layer_norm = {
    .name = "layer_norm",
    .inputs = {NORM_INPUTS, {.name = "bias", .optional = true, .feature_axes = WEFT_WHOLE}},
    NORM_RULES,
};
