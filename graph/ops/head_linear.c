/* `head_linear`: each head times its own rows of one stored matrix. Absorbed latent attention uses
 * it to read the keys' and the values' up-projections out of their joint weight, with no copy. */
#include "graph/ops/checks.h"
#include "graph/ops/moe_node.h"

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *x = &in[WEFT_GROUPED_X], *w = &in[WEFT_GROUPED_W];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_GROUPED_X, 2, WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_GROUPED_W, 2, 2));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_GROUPED_W, weft_leading(w, 2, x->dtype)));
    long long heads = x->dims[x->rank - 2], block = w->dims[0] / weft_max(heads, 1);
    WEFT_EXPECT(heads * block == w->dims[0], WEFT_E_SHAPE,
                "input \"w\" is %s, but must have as many rows for each of %lld heads",
                weft_name_type(w).text, heads);
    const weft_attr *given = &node->attrs[WEFT_HEAD_ROWS];
    long long first = node->attrs[WEFT_HEAD_FIRST_ROW].integer;
    WEFT_EXPECT(first >= 0 && first <= block, WEFT_E_SHAPE,
                "attribute \"first_row\" is %lld, but a head has %lld rows", first, block);
    long long rows = given->given ? given->integer : block - first;
    WEFT_EXPECT(rows >= 0 && rows <= block - first, WEFT_E_SHAPE,
                "attribute \"rows\" is %lld, but a head has %lld from row %lld on", rows,
                block - first, first);
    bool transposed = node->attrs[WEFT_HEAD_TRANSPOSED].integer;
    weft_type due = out[0] = *x;
    due.dims[x->rank - 1] = transposed ? rows : w->dims[1];
    out[0].dims[x->rank - 1] = transposed ? w->dims[1] : rows;
    return weft_check_type(node, in, WEFT_GROUPED_X, due);
}

const weft_op weft_op_head_linear = {
    .name = "head_linear",
    .inputs = {{.name = "x", .feature_axes = 2}, {.name = "w", .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "y", .feature_axes = 2}},
    .attrs = {[WEFT_HEAD_TRANSPOSED] = {.name = "transposed", .kind = WEFT_ATTR_FLAG},
              [WEFT_HEAD_FIRST_ROW] = {.name = "first_row", .kind = WEFT_ATTR_INT},
              [WEFT_HEAD_ROWS] = {.name = "rows", .kind = WEFT_ATTR_INT, .derived = true}},
    .infer = infer,
    .gradient = weft_grouped_gradient,
    .cost = weft_grouped_cost,
    .reference = weft_grouped_reference,
};
