/* `fused_elementwise`: any chain of elementwise operators as one formula. */
#include "graph/ops/elementwise.h"

#include "graph/graph.h"
#include "graph/map.h"
#include "graph/sharding.h"

bool weft_is_constant(const weft_graph *graph, weft_value value, double *number) {
    const weft_node *node = weft_producer(graph, value);
    if (!node || node->op != &weft_op_constant)
        return false;
    *number =
        weft_round_to(weft_type_of(graph, value)->dtype, node->attrs[WEFT_CONSTANT_VALUE].real);
    return true;
}

bool weft_is_pointwise(const weft_graph *graph, const weft_node *node) {
    if (!node->op->formula || node->op->pairing || node->op->updates_state)
        return false;
    if (!node->op->custom_map)
        return true;
    weft_type in[WEFT_MAX_INPUTS];
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        in[port] = *weft_type_of(graph, node->in[port]);
    weft_map unused = {0};
    return !node->op->custom_map(in, &unused);
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    out[0].dtype = (weft_dtype)node->attrs[WEFT_FUSED_DTYPE].integer;
    for (int port = 0; port < WEFT_MAX_FUSED_INPUTS; port++)
        WEFT_RETURN_IF(weft_broadcast(&out[0], &in[port]));
    return WEFT_OK;
}

static bool adds_partial_sums(const weft_sharding *sharding) {
    const weft_expr *expr = sharding->node->attrs[WEFT_FUSED_FORMULA].expr;
    const weft_placement partial = {.spread = WEFT_PARTIAL_SUM};
    for (int i = 0; i < expr->count; i++) {
        const weft_term *term = &expr->terms[i];
        if (term->kind != WEFT_TERM_ADD &&
            (term->kind != WEFT_TERM_INPUT ||
             !weft_same_placement(sharding->in[term->a].placement, partial)))
            return false;
    }
    return sharding->out[0].dtype == WEFT_F32;
}

/* Each rank adds its own parts first, so a weight with several uses has its gradient reduced once.
 */
static void shard(weft_sharding *sharding) {
    if (!adds_partial_sums(sharding)) {
        weft_shard_tokens(sharding);
        return;
    }
    for (int port = 0; port < WEFT_MAX_FUSED_INPUTS; port++)
        sharding->want[port] = sharding->in[port].placement;
    sharding->result[0].spread = WEFT_PARTIAL_SUM;
}

static int formula(const weft_node *node, weft_expr *expr, const int *operands) {
    return weft_expr_inline(expr, node->attrs[WEFT_FUSED_FORMULA].expr, operands);
}

static double value(const weft_node *node, const double *operands) {
    return weft_expr_evaluate(node->attrs[WEFT_FUSED_FORMULA].expr, operands);
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, value);
}

#define OPERAND(index) {.name = "x" #index, .optional = true}

const weft_op weft_op_fused_elementwise = {
    .name = "fused_elementwise",
    .inputs = {OPERAND(0), OPERAND(1), OPERAND(2), OPERAND(3), OPERAND(4), OPERAND(5), OPERAND(6),
               OPERAND(7)},
    .outputs = {{.name = "y"}},
    .attrs = {[WEFT_FUSED_FORMULA] = {.name = "formula", .kind = WEFT_ATTR_EXPR},
              [WEFT_FUSED_DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE}},
    .internal = true,
    .infer = infer,
    .shard = shard,

    .formula = formula,
    .reference = reference,
};
