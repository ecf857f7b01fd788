/* `assign` and `add_to_state`: formulas whose result takes the place of a state. */
#include "graph/ops/state_updates.h"

#include "graph/gradient.h"
#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/checks.h"

enum { STATE, X, FACTOR, KEEP };
enum { SHARE };

static weft_status infer_assign(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, STATE, 0, WEFT_MAX_RANK));
    out[0] = in[STATE];
    return weft_check_type(node, in, X, in[STATE]);
}

static void shard_as_state(weft_sharding *sharding) {
    sharding->want[STATE] = sharding->want[X] = sharding->result[0] = sharding->in[STATE].placement;
}

static int assign_formula(const weft_node *node, weft_expr *expr, const int *operands) {
    (void)node, (void)expr;
    return operands[X];
}

static double assign_value(const weft_node *node, const double *operands) {
    (void)node;
    return operands[X];
}

static weft_status assign_reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, assign_value);
}

const weft_op weft_op_assign = {
    .name = "assign",
    .inputs = {{.name = "state"}, {.name = "x"}},
    .outputs = {{.name = "y"}},
    .updates_state = true,
    .infer = infer_assign,
    .shard = shard_as_state,
    .formula = assign_formula,
    .reference = assign_reference,
};

static weft_status infer_addition(const weft_node *node, const weft_type *in, weft_type *out) {
    out[0] = in[STATE];
    weft_type due = in[X];
    due.dtype = WEFT_F32;
    WEFT_RETURN_IF(weft_check_float(node, in, X, 1, WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_type(node, in, STATE, due));
    WEFT_RETURN_IF(weft_check_type(node, in, FACTOR, (weft_type){WEFT_F32}));
    return weft_check_type(node, in, KEEP, (weft_type){WEFT_F32});
}

/* To a state of terms each rank adds its own, so nothing is sent until that is read. */
static void shard_terms(weft_sharding *sharding) {
    shard_as_state(sharding);
    if (weft_is_partial(sharding->want[X]) &&
        !weft_same_placement(sharding->in[X].placement, sharding->in[STATE].placement))
        sharding->want[X] = (weft_placement){0};
}

/* What every rank has whole must count only once. */
static void share_whole_term(weft_graph *graph, weft_node node, int ranks, weft_placement home) {
    (void)home;
    if (weft_type_of(graph, node.in[X])->placement.spread == WEFT_REPLICATED)
        weft_producer(graph, node.out[0])->attrs[SHARE] =
            (weft_attr){.given = true, .real = 1.0 / ranks};
}

static int addition_formula(const weft_node *node, weft_expr *expr, const int *operands) {
    int factor = weft_expr_scale(expr, operands[FACTOR], node->attrs[SHARE].real);
    int kept = weft_expr_binary(expr, WEFT_TERM_RATIO, operands[STATE], operands[KEEP]);
    return weft_expr_binary(expr, WEFT_TERM_ADD, kept,
                            weft_expr_binary(expr, WEFT_TERM_MUL, operands[X], factor));
}

static double addition_value(const weft_node *node, const double *operands) {
    return (operands[KEEP] != 0 ? operands[STATE] : 0) +
           operands[X] * operands[FACTOR] * node->attrs[SHARE].real;
}

static weft_status addition_reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, addition_value);
}

const weft_op weft_op_add_to_state = {
    .name = "add_to_state",
    .inputs = {{.name = "state"}, {.name = "x"}, {.name = "factor"}, {.name = "keep"}},
    .outputs = {{.name = "y"}},
    .attrs = {[SHARE] = {.name = "share", .kind = WEFT_ATTR_FLOAT, .fallback = 1}},
    .internal = true,
    .updates_state = true,
    .infer = infer_addition,
    .shard = shard_terms,
    .shard_rewrite = share_whole_term,
    .formula = addition_formula,
    .reference = addition_reference,
};

weft_value weft_graph_add_to_state(weft_graph *graph, weft_value state, weft_value x,
                                   weft_value keep) {
    weft_node node = weft_node_of(&weft_op_add_to_state);
    weft_value one = WEFT_APPLY(graph, "constant", WEFT_INT("value", 1));
    node.in[STATE] = state;
    node.in[FACTOR] = one;
    node.in[KEEP] = keep ? keep : one;
    /* A product of its own would cost a pass, and make the ranks reduce their terms first. */
    const weft_node *maker = weft_producer(graph, x);
    if (maker && maker->op == &weft_op_mul && weft_type_of(graph, x)->dtype == WEFT_F32 &&
        weft_type_of(graph, maker->in[1])->rank == 0) {
        node.in[FACTOR] = maker->in[1];
        x = maker->in[0];
    }
    node.in[X] = weft_graph_reshape(graph, x, *weft_type_of(graph, state));
    return weft_graph_add_node(graph, node);
}
