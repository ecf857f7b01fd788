/* `activation`, and `glu`, which gates half of its channels by an activation of the others. */
#include "graph/gradient.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/glu_backward.h"

#include <math.h>

/* The first three are in both lists. */
enum { SILU, GELU, GELU_TANH, RELU, SIGMOID, CLAMPED = RELU };
static const char *const functions[] = {"silu", "gelu", "gelu_tanh", "relu", "sigmoid", NULL};
static const char *const gates[] = {"silu", "gelu", "gelu_tanh", "clamped", NULL};
enum { FUNCTION, INTERLEAVED, ALPHA, LIMIT };

static int with_constant(weft_expr *expr, weft_term_kind kind, int a, double constant) {
    return weft_expr_binary(expr, kind, a, weft_expr_constant(expr, constant));
}

static int times_sigmoid(weft_expr *expr, int x, int of) {
    return weft_expr_binary(expr, WEFT_TERM_MUL, x, weft_expr_unary(expr, WEFT_TERM_SIGMOID, of));
}

static int activation_formula(const weft_node *node, weft_expr *expr, const int *operands) {
    int x = operands[0];
    switch (node->attrs[FUNCTION].integer) {
    case SILU:
        return times_sigmoid(expr, x, x);
    case GELU: {
        int error =
            weft_expr_unary(expr, WEFT_TERM_ERF, with_constant(expr, WEFT_TERM_MUL, x, M_SQRT1_2));
        int half = with_constant(expr, WEFT_TERM_MUL, x, 0.5);
        return weft_expr_binary(expr, WEFT_TERM_MUL, half,
                                with_constant(expr, WEFT_TERM_ADD, error, 1));
    }
    case GELU_TANH: { /* (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing for negative u. */
        double factor = 2 * sqrt(M_2_PI);
        int square = weft_expr_binary(expr, WEFT_TERM_MUL, x, x);
        int cubic = with_constant(expr, WEFT_TERM_MUL, square, factor * 0.044715);
        int slope = with_constant(expr, WEFT_TERM_ADD, cubic, factor);
        return times_sigmoid(expr, x, weft_expr_binary(expr, WEFT_TERM_MUL, x, slope));
    }
    case RELU:
        return with_constant(expr, WEFT_TERM_MAX, x, 0);
    default:
        return weft_expr_unary(expr, WEFT_TERM_SIGMOID, x);
    }
}

static double activation_value(const weft_node *node, const double *operands) {
    double x = operands[0];
    switch (node->attrs[FUNCTION].integer) {
    case SILU:
        return x / (1 + exp(-x));
    case GELU:
        return x * (1 + erf(x / sqrt(2))) / 2;
    case GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case RELU:
        return x < 0 ? 0 : x;
    default:
        return 1 / (1 + exp(-x));
    }
}

static weft_status infer_activation(const weft_node *node, const weft_type *in, weft_type *out) {
    out[0] = in[0];
    return weft_check_float(node, in, 0, 0, WEFT_MAX_RANK);
}

/* The formula's max would pass a gradient at 0, where relu has none by custom. */
static void activation_gradient(weft_gradient *gradient) {
    if (gradient->node.attrs[FUNCTION].integer != RELU) {
        weft_formula_gradient(gradient);
        return;
    }
    weft_formula f = {.graph = gradient->graph};
    int y = weft_formula_read(&f, gradient->node.out[0]),
        dy = weft_formula_read(&f, gradient->dy[0]);
    int positive = weft_expr_binary(&f.expr, WEFT_TERM_LESS, weft_expr_constant(&f.expr, 0), y);
    gradient->dx[0] = weft_formula_map(&f, weft_expr_binary(&f.expr, WEFT_TERM_MUL, dy, positive),
                                       weft_type_of(f.graph, gradient->dy[0])->dtype);
}

static weft_status activation_reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, activation_value);
}

const weft_op weft_op_activation = {
    .name = "activation",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs = {[FUNCTION] = {.name = "function",
                            .kind = WEFT_ATTR_CHOICE,
                            .required = true,
                            .choices = functions}},
    .infer = infer_activation,
    .gradient = activation_gradient,
    .formula = activation_formula,
    .reference = activation_reference,
};

static weft_status infer_glu(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, 0, 1, WEFT_MAX_RANK));
    WEFT_EXPECT(weft_width(&in[0]) % 2 == 0, WEFT_E_SHAPE,
                "input \"x\" is %s, but its last axis must be even", weft_name_type(&in[0]).text);
    out[0] = in[0];
    out[0].dims[in[0].rank - 1] /= 2;
    return WEFT_OK;
}

static weft_pairing glu_pairing(const weft_node *node) {
    return node->attrs[INTERLEAVED].integer ? WEFT_INTERLEAVED : WEFT_HALVES;
}

static int glu_formula(const weft_node *node, weft_expr *expr, const int *operands) {
    if (node->attrs[FUNCTION].integer != CLAMPED)
        return weft_expr_binary(expr, WEFT_TERM_MUL, activation_formula(node, expr, operands),
                                operands[1]);
    double limit = node->attrs[LIMIT].real;
    int gate = with_constant(expr, WEFT_TERM_MIN, operands[0], limit);
    int up = with_constant(expr, WEFT_TERM_MAX, operands[1], -limit);
    up = with_constant(expr, WEFT_TERM_MIN, up, limit);
    gate = times_sigmoid(expr, gate,
                         with_constant(expr, WEFT_TERM_MUL, gate, node->attrs[ALPHA].real));
    return weft_expr_binary(expr, WEFT_TERM_MUL, gate, with_constant(expr, WEFT_TERM_ADD, up, 1));
}

static double glu_value(const weft_node *node, const double *operands) {
    double gate = operands[0], up = operands[1], limit = node->attrs[LIMIT].real;
    if (node->attrs[FUNCTION].integer != CLAMPED)
        return activation_value(node, operands) * up;
    gate = gate > limit ? limit : gate;
    up = up < -limit ? -limit : up;
    up = up > limit ? limit : up;
    return gate / (1 + exp(-node->attrs[ALPHA].real * gate)) * (up + 1);
}

static void glu_gradient(weft_gradient *gradient) {
    weft_expr gate = {0};
    int pair[2] = {weft_expr_input(&gate, WEFT_GLU_GATE)};
    pair[1] = weft_expr_input(&gate, WEFT_GLU_UP);
    weft_expr_finish(&gate, glu_formula(&gradient->node, &gate, pair));
    gradient->dx[0] = weft_graph_glu_backward(gradient->graph, gradient->node.in[0],
                                              gradient->dy[0], &gate, glu_pairing(&gradient->node));
}

static weft_status glu_reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, glu_value);
}

const weft_op weft_op_glu = {
    .name = "glu",
    .inputs = {{.name = "x", .feature_axes = 1}},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .attrs =
        {
            [FUNCTION] = {.name = "activation", .kind = WEFT_ATTR_CHOICE, .choices = gates},
            [INTERLEAVED] = {.name = "interleaved", .kind = WEFT_ATTR_FLAG},
            [ALPHA] = {.name = "alpha", .kind = WEFT_ATTR_FLOAT, .fallback = 1.702},
            [LIMIT] = {.name = "limit", .kind = WEFT_ATTR_FLOAT, .fallback = 7},
        },
    .infer = infer_glu,
    .gradient = glu_gradient,
    .formula = glu_formula,
    .pairing = glu_pairing,
    .reference = glu_reference,
};
