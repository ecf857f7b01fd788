#include "graph/ops/sum.h"

#include "graph/gradient.h"
#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/zeros.h"

/* The last two are sets of axes. A reduced axis that is not dropped stays, with size 1. */
enum { FORMULA, REDUCED, DROPPED };

/* `reduce_sum` is the public form, whose attributes say the same in other ways. */
enum { SQUARES, AXES, KEEP_DIMS };

static bool has_axis(const weft_node *node, int set, const weft_type *joint, int axis) {
    if (node->op == &weft_op_sum)
        return node->attrs[set].integer >> axis & 1;
    const weft_attr *axes = &node->attrs[AXES];
    bool reduced = !axes->given;
    for (int64_t i = 0; i < axes->integer; i++)
        reduced |= weft_axis_of(joint, axes->list[i]) == axis;
    return reduced && (set == REDUCED || !node->attrs[KEEP_DIMS].integer);
}

static weft_type reduced_type(const weft_node *node, const weft_type *joint, bool drops) {
    weft_type type = {.dtype = WEFT_F32};
    for (int axis = 0; axis < joint->rank; axis++)
        if (!drops || !has_axis(node, DROPPED, joint, axis))
            type.dims[type.rank++] = has_axis(node, REDUCED, joint, axis) ? 1 : joint->dims[axis];
    return type;
}

static weft_status join_shapes(const weft_type *in, weft_type *joint) {
    *joint = (weft_type){.dtype = WEFT_F32};
    for (int port = 0; port < WEFT_MAX_SUMMANDS; port++)
        WEFT_RETURN_IF(weft_broadcast(joint, &in[port]));
    return WEFT_OK;
}

/* For operands that have passed the shape rule. */
static weft_type joint_shape(const weft_type *in) {
    weft_type joint;
    weft_status_free(join_shapes(in, &joint));
    return joint;
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    for (int port = 0; port < WEFT_MAX_SUMMANDS && in[port].dtype; port++)
        if (!weft_is_fp8(in[port].dtype))
            WEFT_RETURN_IF(weft_check_float(node, in, port, 0, WEFT_MAX_RANK));
    weft_type joint;
    WEFT_RETURN_IF(join_shapes(in, &joint));
    int64_t reduced = node->attrs[REDUCED].integer, dropped = node->attrs[DROPPED].integer;
    WEFT_EXPECT(reduced >> joint.rank == 0 && (dropped & ~reduced) == 0, WEFT_E_SHAPE,
                "it names axes that %s lacks, or drops one that it keeps",
                weft_name_type(&joint).text);
    out[0] = reduced_type(node, &joint, true);
    return WEFT_OK;
}

static void split_along(weft_sharding *sharding, const weft_type *joint, int axis,
                        weft_layout layout) {
    for (int port = 0; port < WEFT_MAX_SUMMANDS; port++) {
        int own = axis - (joint->rank - sharding->in[port].rank);
        if (own >= 0 && sharding->in[port].dims[own] == joint->dims[axis])
            sharding->want[port] =
                (weft_placement){.spread = WEFT_SPLIT, .axis = own, .layout = layout};
    }
    int kept = 0;
    for (int before = 0; before < axis; before++)
        kept += !has_axis(sharding->node, DROPPED, joint, before);
    sharding->result[0] =
        has_axis(sharding->node, REDUCED, joint, axis)
            ? (weft_placement){.spread = WEFT_PARTIAL_SUM}
            : (weft_placement){.spread = WEFT_SPLIT, .axis = kept, .layout = layout};
}

static void shard(weft_sharding *sharding) {
    weft_type joint = joint_shape(sharding->in);
    for (int port = 0; port < WEFT_MAX_SUMMANDS; port++) {
        const weft_type *x = &sharding->in[port];
        int axis = x->placement.axis + joint.rank - x->rank;
        if (x->placement.spread == WEFT_SPLIT && x->dims[x->placement.axis] == joint.dims[axis]) {
            split_along(sharding, &joint, axis, x->placement.layout);
            return;
        }
    }
}

static void merge_walk(weft_sum_walk *walk, int operand_count) {
    int64_t *strides[WEFT_MAX_SUMMANDS];
    for (int k = 0; k < operand_count; k++)
        strides[k] = walk->strides[k];
    walk->rank = weft_merge_axes(walk->rank, walk->dims, strides, operand_count);
}

static weft_expr product_of(int operand_count) {
    weft_expr expr = {0};
    int product = weft_expr_input(&expr, 0);
    for (int k = 1; k < operand_count; k++)
        product = weft_expr_binary(&expr, WEFT_TERM_MUL, product, weft_expr_input(&expr, k));
    return expr;
}

weft_sum weft_call_sum(const weft_call *call) {
    weft_sum sum = {.kept.count = 1, .reduced.count = 1};
    weft_type joint = joint_shape(call->in);
    int64_t strides[WEFT_MAX_SUMMANDS][WEFT_MAX_RANK];
    for (int k = 0; k < WEFT_MAX_SUMMANDS && call->in[k].dtype; k++, sum.operand_count++) {
        sum.dtypes[k] = call->in[k].dtype;
        weft_broadcast_strides(&call->in[k], &joint, strides[k]);
    }
    for (int axis = 0; axis < joint.rank; axis++) {
        bool reduced = has_axis(call->node, REDUCED, &joint, axis);
        weft_sum_walk *walk = reduced ? &sum.reduced : &sum.kept;
        for (int k = 0; k < sum.operand_count; k++)
            walk->strides[k][walk->rank] = strides[k][axis];
        walk->dims[walk->rank++] = joint.dims[axis];
        walk->count *= joint.dims[axis];
        sum.along_rows = joint.dims[axis] == 1 ? sum.along_rows : reduced;
    }
    const weft_expr *formula = call->node->attrs[FORMULA].expr;
    sum.formula = formula ? *formula : product_of(sum.operand_count);
    if (call->node->op == &weft_op_reduce_sum && call->node->attrs[SQUARES].integer)
        weft_expr_binary(&sum.formula, WEFT_TERM_MUL, 0, 0);
    merge_walk(&sum.kept, sum.operand_count);
    merge_walk(&sum.reduced, sum.operand_count);
    return sum;
}

weft_sum weft_sum_of_parts(int64_t parts, int64_t count) {
    return (weft_sum){
        .formula = product_of(1),
        .operand_count = 1,
        .dtypes = {WEFT_F32},
        .kept = {.rank = 1, .count = count, .dims = {count}, .strides = {{1}}},
        .reduced = {.rank = 1, .count = parts, .dims = {parts}, .strides = {{count}}}};
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    weft_sum sum = weft_call_sum(call);
    return (weft_cost){sum.operand_count * sum.kept.count * sum.reduced.count,
                       weft_call_bytes(call)};
}

static int64_t walk_offset(const weft_sum_walk *walk, int operand, int64_t index) {
    return weft_strided_offset(index, walk->rank, walk->dims, walk->strides[operand]);
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_sum sum = weft_call_sum(call);
    for (int64_t i = 0; i < sum.kept.count; i++) {
        double total = 0, operands[WEFT_MAX_SUMMANDS] = {0};
        for (int64_t j = 0; j < sum.reduced.count; j++) {
            for (int k = 0; k < sum.operand_count; k++)
                operands[k] =
                    weft_load(sum.dtypes[k], buffers->in[k],
                              walk_offset(&sum.kept, k, i) + walk_offset(&sum.reduced, k, j));
            total += weft_expr_evaluate(&sum.formula, operands);
        }
        weft_store(WEFT_F32, buffers->out[0], i, total);
    }
    return WEFT_OK;
}

const weft_op weft_op_sum = {
    .name = "sum",
    .inputs = {{.name = "x0"},
               {.name = "x1", .optional = true},
               {.name = "x2", .optional = true},
               {.name = "x3", .optional = true}},
    .outputs = {{.name = "y"}},
    .attrs = {[FORMULA] = {.name = "formula", .kind = WEFT_ATTR_EXPR},
              [REDUCED] = {.name = "reduced", .kind = WEFT_ATTR_INT},
              [DROPPED] = {.name = "dropped", .kind = WEFT_ATTR_INT}},
    .internal = true,
    .infer = infer,
    .shard = shard,
    .cost = cost,
    .reference = reference,
};

static weft_status infer_public(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, 0, 0, WEFT_MAX_RANK));
    for (int64_t i = 0; i < node->attrs[AXES].integer; i++)
        WEFT_RETURN_IF(weft_check_axis(in, node->attrs[AXES].list[i]));
    out[0] = reduced_type(node, in, true);
    return WEFT_OK;
}

/* A rank needs only its share of a vector's terms, which is also what `adamw` needs. */
static void shard_public(weft_sharding *sharding) {
    const weft_type *x = &sharding->in[0];
    if (x->rank == 1 && weft_same_placement(x->placement, (weft_placement){WEFT_PARTIAL_SUM}))
        split_along(sharding, x, 0, WEFT_CONTIGUOUS);
    else
        shard(sharding);
}

static void gradient(weft_gradient *g) {
    weft_graph *graph = g->graph;
    weft_value x = g->node.in[0];
    weft_type type = *weft_type_of(graph, x);
    weft_formula f = {.graph = graph};
    int dy = weft_formula_read(
        &f, weft_graph_reshape(graph, g->dy[0], reduced_type(&g->node, &type, false)));
    int dx = g->node.attrs[SQUARES].integer
                 ? weft_expr_binary(&f.expr, WEFT_TERM_MUL, weft_expr_scale(&f.expr, dy, 2),
                                    weft_formula_read(&f, x))
                 : weft_expr_binary(&f.expr, WEFT_TERM_ADD, dy,
                                    weft_formula_read(&f, weft_graph_zeros(graph, x, type.dtype)));
    g->dx[0] = weft_formula_map(&f, dx, type.dtype);
}

const weft_op weft_op_reduce_sum = {
    .name = "reduce_sum",
    .inputs = {{.name = "x"}},
    .outputs = {{.name = "y"}},
    .attrs = {[SQUARES] = {.name = "squares", .kind = WEFT_ATTR_FLAG},
              [AXES] = {.name = "axes", .kind = WEFT_ATTR_INTS, .derived = true},
              [KEEP_DIMS] = {.name = "keep_dims", .kind = WEFT_ATTR_FLAG}},
    .infer = infer_public,
    .shard = shard_public,
    .gradient = gradient,
    .cost = cost,
    .reference = reference,
};

static weft_value add_sum(weft_graph *graph, weft_summand summand, unsigned reduced,
                          unsigned dropped) {
    weft_node node = weft_node_of(&weft_op_sum);
    for (int k = 0; k < WEFT_MAX_SUMMANDS; k++)
        node.in[k] = summand.operands[k];
    if (summand.formula)
        node.attrs[FORMULA] = weft_graph_keep_formula(graph, summand.formula);
    node.attrs[REDUCED] = weft_attr_of(reduced);
    node.attrs[DROPPED] = weft_attr_of(dropped);
    return weft_graph_add_node(graph, node);
}

weft_value weft_graph_sum(weft_graph *graph, weft_summand summand, unsigned axes) {
    return add_sum(graph, summand, axes, axes);
}

weft_value weft_graph_sum_to(weft_graph *graph, weft_summand summand, weft_type shape) {
    weft_type in[WEFT_MAX_SUMMANDS], joint;
    for (int k = 0; k < WEFT_MAX_SUMMANDS; k++)
        in[k] = *weft_type_of(graph, summand.operands[k]);
    if (!weft_graph_note(graph, join_shapes(in, &joint)))
        return WEFT_NO_VALUE;
    int leading = (int)weft_max(joint.rank - shape.rank, 0);
    unsigned dropped = (1U << leading) - 1, reduced = dropped;
    for (int axis = leading; axis < joint.rank; axis++)
        reduced |= (unsigned)(joint.dims[axis] != shape.dims[axis - leading]) << axis;
    return add_sum(graph, summand, reduced, dropped);
}
