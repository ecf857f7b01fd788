/* `rms_norm`; `layer_norm`, which centres its rows first; and the backward operator of both. */
#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/rowwise.h"
#include "graph/ops/sum.h"

#include <math.h>

enum { EPS, WEIGHT_OFFSET, CENTRED };

static weft_status infer_rows(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_NORM_X, 1, WEFT_MAX_RANK));
    WEFT_EXPECT(node->attrs[EPS].real >= 0, WEFT_E_INVALID, "attribute \"eps\" is negative");
    out[0] = in[WEFT_NORM_X];
    return weft_check_type(node, in, WEFT_NORM_WEIGHT,
                           weft_vector(out[0].dtype, weft_width(&out[0])));
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_rows(node, in, out));
    return weft_check_type(node, in, WEFT_NORM_BIAS, in[WEFT_NORM_WEIGHT]);
}

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_rows(node, in, out));
    weft_type statistic = weft_leading(&out[0], out[0].rank, WEFT_F32);
    statistic.dims[statistic.rank - 1] = 1;
    out[WEFT_NORM_SCALE] = out[WEFT_NORM_MEAN] = statistic;
    return weft_check_type(node, in, WEFT_NORM_DY, in[WEFT_NORM_X]);
}

/* dy (x - mean) scale, from the operands dy, x, scale and, if centred, mean. */
static weft_expr weight_term(bool centred) {
    weft_expr expr = {0};
    int x = weft_expr_input(&expr, 1);
    if (centred)
        x = weft_expr_binary(&expr, WEFT_TERM_SUB, x, weft_expr_input(&expr, 3));
    x = weft_expr_binary(&expr, WEFT_TERM_MUL, x, weft_expr_input(&expr, 2));
    weft_expr_binary(&expr, WEFT_TERM_MUL, x, weft_expr_input(&expr, 0));
    return expr;
}

static void gradient(weft_gradient *g) {
    weft_graph *graph = g->graph;
    bool centred = g->node.op == &weft_op_layer_norm;
    weft_value x = g->node.in[WEFT_NORM_X], dy = g->dy[0];
    weft_type row = *weft_type_of(graph, g->node.in[WEFT_NORM_WEIGHT]);
    if (g->wanted[WEFT_NORM_BIAS])
        g->dx[WEFT_NORM_BIAS] = weft_graph_sum_to(graph, (weft_summand){.operands = {dy}}, row);
    if (!g->wanted[WEFT_NORM_X] && !g->wanted[WEFT_NORM_WEIGHT])
        return;

    weft_node node = weft_node_of(&weft_op_norm_backward);
    node.in[WEFT_NORM_X] = x;
    node.in[WEFT_NORM_WEIGHT] = g->node.in[WEFT_NORM_WEIGHT];
    node.in[WEFT_NORM_DY] = dy;
    node.attrs[EPS] = g->node.attrs[EPS];
    node.attrs[WEIGHT_OFFSET] = g->node.attrs[WEIGHT_OFFSET];
    node.attrs[CENTRED] = (weft_attr){.given = centred, .integer = centred};
    size_t index = graph->nodes.count;
    weft_value dx = weft_graph_add_node(graph, node);
    if (g->wanted[WEFT_NORM_X])
        g->dx[WEFT_NORM_X] = dx;
    if (!g->wanted[WEFT_NORM_WEIGHT])
        return;
    weft_expr formula = weight_term(centred);
    weft_summand summand = {{dy, x, weft_graph_want(graph, index, WEFT_NORM_SCALE)}, &formula};
    if (centred)
        summand.operands[3] = weft_graph_want(graph, index, WEFT_NORM_MEAN);
    g->dx[WEFT_NORM_WEIGHT] = weft_graph_sum_to(graph, summand, row);
}

weft_norm weft_call_norm(const weft_call *call) {
    const weft_type *x = &call->in[WEFT_NORM_X];
    bool is_layer_norm = call->node->op == &weft_op_layer_norm;
    return (weft_norm){.rows = weft_rows(x),
                       .width = weft_width(x),
                       .dtype = x->dtype,
                       .centred = is_layer_norm || call->node->attrs[CENTRED].integer,
                       .has_bias = is_layer_norm && call->in[WEFT_NORM_BIAS].dtype,
                       .eps = call->node->attrs[EPS].real,
                       .weight_offset = call->node->attrs[WEIGHT_OFFSET].real};
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    int64_t per_element = call->node->op == &weft_op_norm_backward ? 10 : 4;
    return (weft_cost){per_element * weft_elements(&call->out[0]), weft_call_bytes(call)};
}

/* One row of x, with its statistics. */
typedef struct norm_row {
    const weft_norm *norm;
    const weft_buffers *buffers;
    int64_t start;
    double mean, scale;
} norm_row;

static double element(const norm_row *row, int port, int64_t i) {
    return weft_load(row->norm->dtype, row->buffers->in[port], row->start + i);
}

static double normalised(const norm_row *row, int64_t i) {
    return (element(row, WEFT_NORM_X, i) - row->mean) * row->scale;
}

static double gain(const norm_row *row, int64_t i) {
    return weft_load(row->norm->dtype, row->buffers->in[WEFT_NORM_WEIGHT], i) +
           row->norm->weight_offset;
}

static norm_row measure(const weft_norm *norm, const weft_buffers *buffers, int64_t index) {
    norm_row row = {.norm = norm, .buffers = buffers, .start = index * norm->width};
    double variance = 0;
    for (int64_t i = 0; norm->centred && i < norm->width; i++)
        row.mean += element(&row, WEFT_NORM_X, i) / (double)norm->width;
    for (int64_t i = 0; i < norm->width; i++)
        variance += pow(element(&row, WEFT_NORM_X, i) - row.mean, 2) / (double)norm->width;
    row.scale = 1 / sqrt(variance + norm->eps);
    return row;
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_norm norm = weft_call_norm(call);
    for (int64_t index = 0; index < norm.rows; index++) {
        norm_row row = measure(&norm, buffers, index);
        for (int64_t i = 0; i < norm.width; i++) {
            double y = normalised(&row, i) * gain(&row, i);
            y += norm.has_bias ? weft_load(norm.dtype, buffers->in[WEFT_NORM_BIAS], i) : 0;
            weft_store(norm.dtype, buffers->out[0], row.start + i, y);
        }
    }
    return WEFT_OK;
}

/* With n the normalised row and g = dy gain: dx = scale (g - n mean(g n) - mean(g) if centred). */
static weft_status backward_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_norm norm = weft_call_norm(call);
    for (int64_t index = 0; index < norm.rows; index++) {
        norm_row row = measure(&norm, buffers, index);
        double shift = 0, slope = 0;
        for (int64_t i = 0; i < norm.width; i++) {
            double share = element(&row, WEFT_NORM_DY, i) * gain(&row, i) / (double)norm.width;
            shift += norm.centred ? share : 0;
            slope += share * normalised(&row, i);
        }
        for (int64_t i = 0; i < norm.width; i++) {
            double g = element(&row, WEFT_NORM_DY, i) * gain(&row, i);
            weft_store(norm.dtype, buffers->out[WEFT_NORM_DX], row.start + i,
                       row.scale * (g - normalised(&row, i) * slope - shift));
        }
        if (call->out[WEFT_NORM_SCALE].dtype)
            weft_store(WEFT_F32, buffers->out[WEFT_NORM_SCALE], index, row.scale);
        if (call->out[WEFT_NORM_MEAN].dtype)
            weft_store(WEFT_F32, buffers->out[WEFT_NORM_MEAN], index, row.mean);
    }
    return WEFT_OK;
}

#define NORM_INPUTS                                  \
    {.name = "x", .feature_axes = 1}, {              \
        .name = "weight", .feature_axes = WEFT_WHOLE \
    }
#define NORM_ATTRS                                                                               \
    [EPS] = {.name = "eps", .kind = WEFT_ATTR_FLOAT, .fallback = 1e-5}, [WEIGHT_OFFSET] = {      \
                                                                            .name =              \
                                                                                "weight_offset", \
                                                                            .kind =              \
                                                                                WEFT_ATTR_FLOAT}
#define NORM_RULES                                                                        \
    .outputs = {{.name = "y", .feature_axes = 1}}, .attrs = {NORM_ATTRS}, .infer = infer, \
    .gradient = gradient, .cost = cost, .reference = reference

const weft_op weft_op_rms_norm = {.name = "rms_norm", .inputs = {NORM_INPUTS}, NORM_RULES};

const weft_op weft_op_layer_norm = {
    .name = "layer_norm",
    .inputs = {NORM_INPUTS, {.name = "bias", .optional = true, .feature_axes = WEFT_WHOLE}},
    NORM_RULES,
};

const weft_op weft_op_norm_backward = {
    .name = "norm_backward",
    .inputs = {NORM_INPUTS, {.name = "dy", .feature_axes = 1}},
    .outputs = {{.name = "dx", .feature_axes = 1},
                {.name = "scale", .feature_axes = 1},
                {.name = "mean", .feature_axes = 1}},
    .attrs = {NORM_ATTRS, [CENTRED] = {.name = "centred", .kind = WEFT_ATTR_FLAG}},
    .internal = true,
    .infer = infer_backward,
    .cost = cost,
    .reference = backward_reference,
};
