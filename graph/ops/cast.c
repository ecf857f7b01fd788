/* `cast`: to another float dtype, with one scale or one per block of elements. */
#include "graph/gradient.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/elementwise.h"
#include "graph/sharding.h"

enum { X, SCALE };
enum { DTYPE };

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *x = &in[X], *scale = &in[SCALE];
    WEFT_EXPECT(weft_is_float(x->dtype) || weft_is_fp8(x->dtype), WEFT_E_SHAPE,
                "input \"x\" is %s, but must be a float or f8e4m3 or f8e5m2",
                weft_name_type(x).text);
    out[0] = weft_leading(x, x->rank, (weft_dtype)node->attrs[DTYPE].integer);
    weft_type due = weft_leading(x, scale->rank ? x->rank : 0, WEFT_F32);
    if (due.rank > 0) {
        int64_t blocks = weft_width(scale), width = weft_width(x);
        WEFT_EXPECT(blocks ? width % blocks == 0 : width == 0, WEFT_E_SHAPE,
                    "input \"scale\" is %s, whose last axis does not divide that of %s",
                    weft_name_type(scale).text, weft_name_type(x).text);
        due.dims[due.rank - 1] = blocks;
    }
    return weft_check_type(node, in, SCALE, due);
}

/* Only blocks keep a row together. */
static void shard(weft_sharding *sharding) {
    const weft_type *x = &sharding->in[X];
    if (sharding->in[SCALE].rank == 0 && weft_lies_by_class(x, x->rank - 1))
        sharding->want[X] = sharding->result[0] = x->placement;
    else
        weft_shard_tokens(sharding);
}

static bool block_map(const weft_type *in, weft_map *map) {
    if (in[SCALE].rank == 0)
        return false;
    int64_t block = weft_width(&in[X]) / weft_max(weft_width(&in[SCALE]), 1);
    map->rank = 2;
    map->dims[0] = weft_elements(&in[SCALE]);
    map->dims[1] = block;
    map->operand_count = 2;
    map->operands[0] = (struct weft_map_operand){X, in[X].dtype, 0, {block, 1}};
    map->operands[1] = (struct weft_map_operand){SCALE, WEFT_F32, 0, {1, 0}};
    return true;
}

/* The rounding is explicit so that it still happens in the middle of a fusion. */
static int formula(const weft_node *node, weft_expr *expr, const int *operands) {
    int scaled = node->in[SCALE]
                     ? weft_expr_binary(expr, WEFT_TERM_MUL, operands[X], operands[SCALE])
                     : operands[X];
    return weft_expr_round(expr, scaled, (weft_dtype)node->attrs[DTYPE].integer);
}

static double value(const weft_node *node, const double *operands) {
    return node->in[SCALE] ? operands[X] * operands[SCALE] : operands[X];
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, value);
}

static void gradient(weft_gradient *gradient) {
    weft_graph *graph = gradient->graph;
    const weft_value *in = gradient->node.in;
    const char *dtype = weft_dtype_name(weft_type_of(graph, in[X])->dtype);
    gradient->dx[X] = WEFT_APPLY(graph, "cast", WEFT_IN("x", gradient->dy[0]),
                                 WEFT_IN("scale", in[SCALE]), WEFT_TEXT("dtype", dtype));
}

/* A 16-bit input may come unrounded out of a fusion, so only a cast of f32 to f32 does nothing. */
static bool is_identity(const weft_node *node, const weft_type *x, const weft_type *y) {
    return !node->in[SCALE] && x->dtype == WEFT_F32 && y->dtype == WEFT_F32;
}

const weft_op weft_op_cast = {
    .name = "cast",
    .inputs =
        {[X] = {.name = "x", .feature_axes = 1},
         [SCALE] = {.name = "scale", .optional = true, .feature_axes = 1, .no_gradient = true}},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .attrs = {[DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE, .required = true}},
    .infer = infer,
    .shard = shard,
    .gradient = gradient,
    .formula = formula,
    .custom_map = block_map,
    .reference = reference,
    .is_identity = is_identity,
};
