#include "graph/ops/glu_backward.h"

#include "graph/derivative.h"
#include "graph/graph.h"
#include "graph/ops/checks.h"

#include <assert.h>
#include <math.h>

enum { X = WEFT_GLU_BACKWARD_X, DY = WEFT_GLU_BACKWARD_DY };
enum { FORMULA, INTERLEAVED };

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, DY, 1, WEFT_MAX_RANK));
    out[0] = in[DY];
    out[0].dims[out[0].rank - 1] *= 2;
    return weft_check_type(node, in, X, out[0]);
}

weft_attr weft_gate_gradient_formula(weft_graph *graph, const weft_expr *gate, bool with_value) {
    weft_expr formula = {0};
    int terms[WEFT_GLU_OPERANDS];
    for (int operand = 0; operand < WEFT_GLU_VALUE_MASK + with_value; operand++)
        terms[operand] = weft_expr_input(&formula, operand);
    int y = weft_expr_inline(&formula, gate, terms), parts[2];
    for (int side = 0; side < 2; side++) {
        int slope = weft_expr_derive(&formula, y, terms[WEFT_GLU_GATE + side], terms[WEFT_GLU_DY]);
        parts[side] =
            weft_expr_binary(&formula, WEFT_TERM_MASK, slope, terms[WEFT_GLU_GATE_MASK + side]);
    }
    int sum = weft_expr_binary(&formula, WEFT_TERM_ADD, parts[0], parts[1]);
    if (with_value)
        weft_expr_binary(&formula, WEFT_TERM_ADD, sum,
                         weft_expr_binary(&formula, WEFT_TERM_MASK, y, terms[WEFT_GLU_VALUE_MASK]));
    assert(!formula.overflowed);
    return weft_graph_keep_formula(graph, &formula);
}

weft_value weft_graph_glu_backward(weft_graph *graph, weft_value x, weft_value dy,
                                   const weft_expr *gate, weft_pairing pairing) {
    weft_node node = {.op = &weft_op_glu_backward, .in = {[X] = x, [DY] = dy}};
    node.attrs[FORMULA] = weft_gate_gradient_formula(graph, gate, false);
    node.attrs[INTERLEAVED] = weft_attr_of(pairing == WEFT_INTERLEAVED);
    return weft_graph_add_node(graph, node);
}

weft_glu_backward weft_call_glu_backward(const weft_call *call) {
    return (weft_glu_backward){.rows = weft_rows(&call->in[DY]),
                               .width = weft_width(&call->in[DY]),
                               .dtype = call->in[DY].dtype,
                               .interleaved = call->node->attrs[INTERLEAVED].integer,
                               .formula = call->node->attrs[FORMULA].expr};
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_glu_backward job = weft_call_glu_backward(call);
    for (int64_t i = 0; i < job.rows * job.width; i++) {
        int64_t gate = job.interleaved ? 2 * i : i + i / job.width * job.width;
        int64_t at[] = {gate, gate + (job.interleaved ? 1 : job.width)};
        for (int side = 0; side < 2; side++) {
            double operands[WEFT_GLU_OPERANDS] = {
                [WEFT_GLU_GATE] = weft_load(job.dtype, buffers->in[X], at[0]),
                [WEFT_GLU_UP] = weft_load(job.dtype, buffers->in[X], at[1]),
                [WEFT_GLU_DY] = weft_load(job.dtype, buffers->in[DY], i)};
            operands[WEFT_GLU_UP_MASK - side] = -INFINITY;
            weft_store(job.dtype, buffers->out[0], at[side],
                       weft_expr_evaluate(job.formula, operands));
        }
    }
    return WEFT_OK;
}

const weft_op weft_op_glu_backward = {
    .name = "glu_backward",
    .inputs = {[X] = {.name = "x", .feature_axes = 1}, [DY] = {.name = "dy", .feature_axes = 1}},
    .outputs = {{.name = "dx", .feature_axes = 1}},
    .attrs = {[FORMULA] = {.name = "formula", .kind = WEFT_ATTR_EXPR, .required = true},
              [INTERLEAVED] = {.name = "interleaved", .kind = WEFT_ATTR_FLAG}},
    .internal = true,
    .infer = infer,
    .reference = reference,
};
