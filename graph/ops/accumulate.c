/* `accumulate`: folds one step's f32 result into a running one, wherever the two lie. It is never
 * fused, because a chain of them as one formula would keep every step's result alive. */
#include "graph/ops/accumulate.h"

#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/sharding.h"

#include <math.h>

enum { TOTAL, PART };
enum { DTYPE, MAXIMUM };

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_EXPECT(!node->in[PART] || weft_same_placement(in[TOTAL].placement, in[PART].placement),
                WEFT_E_INVALID, "its inputs lie in different places");
    out[0] = weft_leading(&in[TOTAL], in[TOTAL].rank, (weft_dtype)node->attrs[DTYPE].integer);
    return weft_check_type(node, in, PART, in[TOTAL]);
}

static bool flat_map(const weft_type *in, weft_map *map) {
    map->rank = 1;
    map->dims[0] = weft_elements(&in[TOTAL]);
    map->operand_count = in[PART].dtype ? 2 : 1;
    for (int port = 0; port < map->operand_count; port++)
        map->operands[port] = (struct weft_map_operand){port, in[port].dtype, 0, {1}};
    return true;
}

static int formula(const weft_node *node, weft_expr *expr, const int *operands) {
    if (!node->in[PART])
        return operands[TOTAL];
    return weft_expr_binary(expr, node->attrs[MAXIMUM].integer ? WEFT_TERM_MAX : WEFT_TERM_ADD,
                            operands[TOTAL], operands[PART]);
}

static double value(const weft_node *node, const double *operands) {
    if (!node->in[PART])
        return operands[TOTAL];
    return node->attrs[MAXIMUM].integer ? fmax(operands[TOTAL], operands[PART])
                                        : operands[TOTAL] + operands[PART];
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, value);
}

const weft_op weft_op_accumulate = {
    .name = "accumulate",
    .inputs = {[TOTAL] = {.name = "total"}, [PART] = {.name = "part", .optional = true}},
    .outputs = {{.name = "y"}},
    .attrs = {[DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE},
              [MAXIMUM] = {.name = "maximum", .kind = WEFT_ATTR_FLAG}},
    .internal = true,
    .infer = infer,
    .shard = weft_shard_as_placed,
    .formula = formula,
    .custom_map = flat_map,
    .reference = reference,
};

weft_value weft_graph_accumulate(weft_graph *graph, weft_value total, weft_value part,
                                 weft_dtype dtype) {
    weft_node node = weft_node_of(&weft_op_accumulate);
    node.in[TOTAL] = total ? total : part;
    node.in[PART] = total ? part : WEFT_NO_VALUE;
    const weft_type *type = weft_type_of(graph, node.in[TOTAL]);
    if (!node.in[TOTAL] || (!node.in[PART] && type->dtype == dtype))
        return node.in[TOTAL];
    bool maximum = type->placement.spread == WEFT_PARTIAL_MAX;
    node.attrs[DTYPE] = weft_attr_of(dtype);
    node.attrs[MAXIMUM] = (weft_attr){.given = maximum, .integer = maximum};
    return weft_graph_add_node(graph, node);
}
