/* `linear`; `fused_linear`, which applies a formula to each product before storing it; and
 * `linear_weight_gradient`, which is dy^T x. */
#include "graph/ops/linear.h"

#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/sum.h"
#include "graph/sharding.h"

static weft_status infer_linear(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *x = &in[WEFT_LINEAR_X];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_LINEAR_X, 1, WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_LINEAR_W, 2, 2));
    int feature_axis = node->attrs[WEFT_LINEAR_TRANSPOSED].integer != 0;
    int64_t features = in[WEFT_LINEAR_W].dims[feature_axis];
    weft_type w = {.dtype = x->dtype, .rank = 2, .dims = {weft_width(x), weft_width(x)}};
    w.dims[feature_axis] = features;
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_LINEAR_W, w));
    out[0] = *x;
    out[0].dims[x->rank - 1] = features;
    return weft_check_type(node, in, WEFT_LINEAR_BIAS, weft_vector(x->dtype, features));
}

bool weft_fits_epilogue(const weft_type *extra, const weft_type *y) {
    weft_type joint = *y;
    weft_status status = weft_broadcast(&joint, extra);
    bool broadcasts = !status && weft_same_shape(&joint, y);
    weft_status_free(status);
    return broadcasts && weft_is_float(extra->dtype) &&
           (weft_rows(extra) == 1 || weft_rows(extra) == weft_rows(y));
}

static weft_status infer_fused(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_linear(node, in, out));
    out[0].dtype = (weft_dtype)node->attrs[WEFT_LINEAR_DTYPE].integer;
    if (node->attrs[WEFT_LINEAR_PAIRING].integer != WEFT_UNPAIRED) {
        WEFT_EXPECT(!node->attrs[WEFT_LINEAR_TRANSPOSED].integer, WEFT_E_UNSUPPORTED,
                    "transposed weights cannot be paired");
        out[0].dims[out[0].rank - 1] /= 2;
    }
    for (int port = WEFT_LINEAR_EXTRA; port < WEFT_LINEAR_EXTRA + WEFT_MAX_EXTRAS; port++)
        WEFT_EXPECT(!in[port].dtype || weft_fits_epilogue(&in[port], &out[0]), WEFT_E_SHAPE,
                    "the epilogue cannot read %s", weft_name_type(&in[port]).text);
    return WEFT_OK;
}

static weft_status infer_weight_gradient(const weft_node *node, const weft_type *in,
                                         weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, 0, 1, WEFT_MAX_RANK));
    weft_type x = in[0];
    x.dims[x.rank - 1] = weft_width(&in[1]);
    out[0] =
        (weft_type){.dtype = WEFT_F32, .rank = 2, .dims = {weft_width(&in[0]), weft_width(&in[1])}};
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_LINEAR_ADDEND, out[0]));
    return weft_check_type(node, in, 1, x);
}

/* Whether the ranks' results, each over some of the depth, add up to the node's. */
static bool is_bare_product(const weft_sharding *sharding) {
    const weft_node *node = sharding->node;
    return node->op == &weft_op_fused_linear && sharding->out[0].dtype == WEFT_F32 &&
           node->attrs[WEFT_LINEAR_EPILOGUE].expr->count == 1 && !node->in[WEFT_LINEAR_BIAS] &&
           !node->in[WEFT_LINEAR_EXTRA];
}

/* A weight that is split by rows stays where it is, and meets all tokens. */
static void shard(weft_sharding *sharding) {
    const weft_attr *attrs = sharding->node->attrs;
    const weft_type *in = sharding->in, *y = &sharding->out[0];
    bool transposed = attrs[WEFT_LINEAR_TRANSPOSED].integer;
    if (!weft_lies_by_class(&in[WEFT_LINEAR_W], 0) ||
        attrs[WEFT_LINEAR_PAIRING].integer != WEFT_UNPAIRED ||
        (transposed && !is_bare_product(sharding))) {
        weft_shard_tokens(sharding);
        return;
    }
    sharding->want[WEFT_LINEAR_W] = weft_by_class(0);
    if (transposed) {
        sharding->want[WEFT_LINEAR_X] = weft_by_class(y->rank - 1);
        sharding->result[0].spread = WEFT_PARTIAL_SUM;
        return;
    }
    for (int port = WEFT_LINEAR_BIAS; port < WEFT_LINEAR_EXTRA + WEFT_MAX_EXTRAS; port++)
        if (in[port].rank > 0 && weft_width(&in[port]) == weft_width(y))
            sharding->want[port] = weft_by_class(in[port].rank - 1);
    sharding->result[0] = weft_by_class(y->rank - 1);
}

static void shard_weight_gradient(weft_sharding *sharding) {
    const weft_type *dy = &sharding->in[0];
    if (!weft_lies_by_class(dy, dy->rank - 1)) {
        weft_shard_tokens(sharding);
        return;
    }
    sharding->want[0] = dy->placement;
    sharding->result[0] = weft_by_class(0);
}

static void gradient(weft_gradient *g) {
    weft_value x = g->node.in[WEFT_LINEAR_X], dy = g->dy[0];
    if (g->wanted[WEFT_LINEAR_X]) {
        weft_node node = weft_node_of(&weft_op_linear);
        node.in[WEFT_LINEAR_X] = dy;
        node.in[WEFT_LINEAR_W] = g->node.in[WEFT_LINEAR_W];
        node.attrs[WEFT_LINEAR_TRANSPOSED] =
            weft_attr_of(!g->node.attrs[WEFT_LINEAR_TRANSPOSED].integer);
        g->dx[WEFT_LINEAR_X] = weft_graph_add_node(g->graph, node);
    }
    if (g->wanted[WEFT_LINEAR_W]) {
        bool transposed = g->node.attrs[WEFT_LINEAR_TRANSPOSED].integer;
        weft_node node = weft_node_of(&weft_op_linear_weight_gradient);
        node.in[transposed] = dy;
        node.in[!transposed] = x;
        g->dx[WEFT_LINEAR_W] = weft_graph_add_node(g->graph, node);
    }
    if (g->wanted[WEFT_LINEAR_BIAS])
        g->dx[WEFT_LINEAR_BIAS] =
            weft_graph_sum_to(g->graph, (weft_summand){.operands = {dy}},
                              *weft_type_of(g->graph, g->node.in[WEFT_LINEAR_BIAS]));
}

weft_matmul weft_call_matmul(const weft_call *call) {
    const weft_type *x = &call->in[WEFT_LINEAR_X];
    bool over_tokens = call->node->op == &weft_op_linear_weight_gradient;
    bool w_transposed = over_tokens || call->node->attrs[WEFT_LINEAR_TRANSPOSED].integer;
    const weft_type *w = &call->in[WEFT_LINEAR_W];
    weft_matmul matmul = {.rows = over_tokens ? weft_width(x) : weft_rows(x),
                          .depth = over_tokens ? weft_rows(x) : weft_width(x),
                          .features = w_transposed ? weft_width(w) : weft_rows(w),
                          .columns = weft_width(&call->out[0]),
                          .dtype = x->dtype,
                          .out_dtype = call->out[0].dtype,
                          .w_transposed = w_transposed,
                          .x_transposed = over_tokens,
                          .has_bias = !over_tokens && call->in[WEFT_LINEAR_BIAS].dtype,
                          .has_addend = over_tokens && call->in[WEFT_LINEAR_ADDEND].dtype};
    if (call->node->op != &weft_op_fused_linear) {
        weft_expr_input(&matmul.epilogue, WEFT_EPILOGUE_PRODUCT);
        return matmul;
    }
    matmul.epilogue = *call->node->attrs[WEFT_LINEAR_EPILOGUE].expr;
    matmul.pairing = (weft_pairing)call->node->attrs[WEFT_LINEAR_PAIRING].integer;
    for (int k = 0; k < WEFT_MAX_EXTRAS && call->in[WEFT_LINEAR_EXTRA + k].dtype; k++) {
        const weft_type *extra = &call->in[WEFT_LINEAR_EXTRA + k];
        matmul.extras[matmul.extra_count++] = (struct weft_matmul_extra){
            .dtype = extra->dtype,
            .row_stride = weft_rows(extra) == matmul.rows ? weft_width(extra) : 0,
            .column_stride = weft_width(extra) == matmul.columns};
    }
    return matmul;
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    weft_matmul m = weft_call_matmul(call);
    return (weft_cost){2 * m.rows * m.depth * m.features, weft_call_bytes(call)};
}

static double finish(const weft_matmul *m, const weft_buffers *buffers, const double *products,
                     int64_t row, int64_t column) {
    double operands[WEFT_EPILOGUE_EXTRA + WEFT_MAX_EXTRAS] = {products[column]};
    if (m->pairing != WEFT_UNPAIRED) {
        bool halves = m->pairing == WEFT_HALVES;
        operands[WEFT_EPILOGUE_PRODUCT] = products[halves ? column : 2 * column];
        operands[WEFT_EPILOGUE_UP] = products[halves ? m->columns + column : 2 * column + 1];
    }
    for (int k = 0; k < m->extra_count; k++)
        operands[WEFT_EPILOGUE_EXTRA + k] =
            weft_load(m->extras[k].dtype, buffers->in[WEFT_LINEAR_EXTRA + k],
                      row * m->extras[k].row_stride + column * m->extras[k].column_stride);
    return weft_expr_evaluate(&m->epilogue, operands);
}

/* Copies a matrix, or its transpose, into [rows, depth]. Widening to f32 is exact. */
static void widen(float *to, weft_dtype dtype, const void *from, int64_t rows, int64_t depth,
                  bool transposed) {
    for (int64_t row = 0; row < rows && depth > 0; row++) {
        int64_t start = (transposed ? row : row * depth) * (int64_t)weft_dtype_size(dtype);
        weft_convert(WEFT_F32, to + row * depth, dtype, (const char *)from + start,
                     transposed ? rows : 1, depth);
    }
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_matmul m = weft_call_matmul(call);
    float *x = NULL, *w = NULL;
    double *products = NULL;
    WEFT_ALLOC(x, (size_t)(m.rows * m.depth));
    WEFT_ALLOC(w, (size_t)(m.features * m.depth));
    WEFT_ALLOC(products, (size_t)m.features);
    widen(x, m.dtype, buffers->in[WEFT_LINEAR_X], m.rows, m.depth, m.x_transposed);
    widen(w, m.dtype, buffers->in[WEFT_LINEAR_W], m.features, m.depth, m.w_transposed);
    for (int64_t row = 0; row < m.rows; row++) {
        for (int64_t f = 0; f < m.features; f++) {
            double sum = m.has_bias ? weft_load(m.dtype, buffers->in[WEFT_LINEAR_BIAS], f) : 0;
            if (m.has_addend)
                sum = weft_load(WEFT_F32, buffers->in[WEFT_LINEAR_ADDEND], row * m.features + f);
            for (int64_t i = 0; i < m.depth; i++)
                sum += (double)x[row * m.depth + i] * w[f * m.depth + i];
            products[f] = sum;
        }
        for (int64_t column = 0; column < m.columns; column++)
            weft_store(m.out_dtype, buffers->out[0], row * m.columns + column,
                       finish(&m, buffers, products, row, column));
    }
done:
    free(x);
    free(w);
    free(products);
    return status;
}

#define PRODUCT_INPUTS                                                             \
    {.name = "x", .feature_axes = 1}, {.name = "w", .feature_axes = WEFT_WHOLE}, { \
        .name = "bias", .optional = true, .feature_axes = WEFT_WHOLE               \
    }
#define EXTRA(index) {.name = "extra" #index, .optional = true, .feature_axes = 1}
#define TRANSPOSED \
    [WEFT_LINEAR_TRANSPOSED] = {.name = "transposed", .kind = WEFT_ATTR_FLAG, .internal = true}

const weft_op weft_op_linear = {
    .name = "linear",
    .inputs = {PRODUCT_INPUTS},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .attrs = {TRANSPOSED},
    .infer = infer_linear,
    .shard = shard,
    .gradient = gradient,
    .cost = cost,
    .reference = reference,
};

static const char *const pairings[] = {"none", "halves", "interleaved", NULL};

const weft_op weft_op_fused_linear = {
    .name = "fused_linear",
    .inputs = {PRODUCT_INPUTS, EXTRA(0), EXTRA(1), EXTRA(2), EXTRA(3)},
    .outputs = {{.name = "y", .feature_axes = 1}},
    .attrs =
        {
            TRANSPOSED,
            [WEFT_LINEAR_EPILOGUE] = {.name = "epilogue", .kind = WEFT_ATTR_EXPR},
            [WEFT_LINEAR_PAIRING] = {.name = "pairing",
                                     .kind = WEFT_ATTR_CHOICE,
                                     .choices = pairings},
            [WEFT_LINEAR_DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE},
        },
    .internal = true,
    .infer = infer_fused,
    .shard = shard,
    .cost = cost,
    .reference = reference,
};

const weft_op weft_op_linear_weight_gradient = {
    .name = "linear_weight_gradient",
    .inputs = {{.name = "dy", .feature_axes = 1},
               {.name = "x", .feature_axes = 1},
               {.name = "addend", .optional = true, .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "dw", .feature_axes = WEFT_WHOLE}},
    .internal = true,
    .infer = infer_weight_gradient,
    .shard = shard_weight_gradient,
    .cost = cost,
    .reference = reference,
};
