/* Binary operators with broadcasting, and the scalar constant. */
#include "graph/gradient.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/elementwise.h"
#include "graph/sharding.h"

static weft_status infer_binary(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, 0, 0, WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_type(node, in, 1, weft_leading(&in[1], in[1].rank, in[0].dtype)));
    out[0] = in[0];
    return weft_broadcast(&out[0], &in[1]);
}

/* Defines NAME_formula and NAME_reference from a term and a float64 expression of x[0] and x[1]. */
#define BINARY_RULES(name, term, value)                                                       \
    static int name##_formula(const weft_node *node, weft_expr *expr, const int *operands) {  \
        (void)node;                                                                           \
        return weft_expr_binary(expr, term, operands[0], operands[1]);                        \
    }                                                                                         \
    static double name##_value(const weft_node *node, const double *x) {                      \
        (void)node;                                                                           \
        return (value);                                                                       \
    }                                                                                         \
    static weft_status name##_reference(const weft_call *call, const weft_buffers *buffers) { \
        return weft_map_reference(call, buffers, name##_value);                               \
    }

#define BINARY_ENTRY(op)                                                               \
    .name = #op, .inputs = {{.name = "a"}, {.name = "b"}}, .outputs = {{.name = "y"}}, \
    .infer = infer_binary, .gradient = weft_formula_gradient, .formula = op##_formula, \
    .reference = op##_reference

BINARY_RULES(add, WEFT_TERM_ADD, x[0] + x[1])
BINARY_RULES(sub, WEFT_TERM_SUB, x[0] - x[1])
BINARY_RULES(mul, WEFT_TERM_MUL, x[0] * x[1])
BINARY_RULES(ratio, WEFT_TERM_RATIO, x[1] == 0 ? 0 : x[0] / x[1])

static void shard_add(weft_sharding *sharding) {
    if (!weft_shard_terms(sharding))
        weft_shard_tokens(sharding);
}

const weft_op weft_op_add = {BINARY_ENTRY(add), .shard = shard_add};
const weft_op weft_op_sub = {BINARY_ENTRY(sub)};
const weft_op weft_op_mul = {BINARY_ENTRY(mul)};
/* A mean from its global sum and weight. */
const weft_op weft_op_ratio = {BINARY_ENTRY(ratio), .internal = true};

static weft_status infer_constant(const weft_node *node, const weft_type *in, weft_type *out) {
    (void)in;
    out[0].dtype = (weft_dtype)node->attrs[WEFT_CONSTANT_DTYPE].integer;
    return WEFT_OK;
}

static int constant_formula(const weft_node *node, weft_expr *expr, const int *operands) {
    (void)operands;
    return weft_expr_round(expr, weft_expr_constant(expr, node->attrs[WEFT_CONSTANT_VALUE].real),
                           (weft_dtype)node->attrs[WEFT_CONSTANT_DTYPE].integer);
}

static weft_status constant_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_store(call->out[0].dtype, buffers->out[0], 0, call->node->attrs[WEFT_CONSTANT_VALUE].real);
    return WEFT_OK;
}

const weft_op weft_op_constant = {
    .name = "constant",
    .outputs = {{.name = "y"}},
    .attrs = {[WEFT_CONSTANT_VALUE] = {.name = "value", .kind = WEFT_ATTR_FLOAT, .required = true},
              [WEFT_CONSTANT_DTYPE] = {.name = "dtype",
                                       .kind = WEFT_ATTR_DTYPE,
                                       .fallback = WEFT_F32}},
    .infer = infer_constant,
    .formula = constant_formula,
    .reference = constant_reference,
};
