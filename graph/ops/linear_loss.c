/* `linear_cross_entropy`: an output projection and its loss, with no tensor of logits. */
#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/cross_entropy.h"

#include <math.h>

enum { X = WEFT_LINEAR_LOSS_X, W = WEFT_LINEAR_LOSS_W, BIAS = WEFT_LINEAR_LOSS_BIAS };
enum { DX = WEFT_LINEAR_LOSS_DX, DW = WEFT_LINEAR_LOSS_DW, DBIAS = WEFT_LINEAR_LOSS_DBIAS };

weft_status weft_infer_projection(const weft_node *node, const weft_type *in, weft_type *logits) {
    weft_node product = weft_node_of(&weft_op_linear);
    weft_type factors[WEFT_MAX_INPUTS] = {in[X], in[W], in[BIAS]};
    weft_type scored[WEFT_MAX_INPUTS] = {[WEFT_LOSS_TARGETS] = in[WEFT_LOSS_TARGETS],
                                         [WEFT_LOSS_MASK] = in[WEFT_LOSS_MASK],
                                         [WEFT_LOSS_CLASS_WEIGHTS] = in[WEFT_LOSS_CLASS_WEIGHTS]};
    WEFT_RETURN_IF(product.op->infer(&product, factors, &scored[WEFT_LOSS_LOGITS]));
    *logits = scored[WEFT_LOSS_LOGITS];
    weft_type losses[WEFT_MAX_OUTPUTS];
    return weft_op_cross_entropy.infer(node, scored, losses);
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type logits;
    WEFT_RETURN_IF(weft_infer_projection(node, in, &logits));
    int64_t reduction = node->attrs[WEFT_LOSS_REDUCTION].integer;
    out[WEFT_LOSS_LOSS] = out[WEFT_LOSS_WEIGHT] =
        weft_leading(&logits, reduction == WEFT_REDUCE_NONE ? logits.rank - 1 : 0, WEFT_F32);
    WEFT_EXPECT(reduction != WEFT_REDUCE_MEAN, WEFT_E_INVALID,
                "a mean must be written as the ratio of a sum and its weight");
    WEFT_EXPECT(reduction == WEFT_REDUCE_SUM ||
                    !(node->out[DX] || node->out[DW] || node->out[DBIAS]),
                WEFT_E_UNSUPPORTED, "only a sum has gradients");
    out[DX] = weft_leading(&in[X], in[X].rank, WEFT_F32);
    out[DW] = weft_leading(&in[W], 2, WEFT_F32);
    out[DBIAS] = weft_leading(&in[W], 1, WEFT_F32);
    return WEFT_OK;
}

/* The forward node has each chunk's logits at hand, which saves a fourth product. */
static void gradient(weft_gradient *g) {
    static const int inputs[] = {[DX] = X, [DW] = W, [DBIAS] = BIAS};
    for (int port = DX; port <= DBIAS; port++) {
        if (!g->wanted[inputs[port]])
            continue;
        weft_value unit = weft_graph_want(g->graph, g->index, port);
        g->dx[inputs[port]] =
            WEFT_APPLY(g->graph, "mul", WEFT_IN("a", unit), WEFT_IN("b", g->dy[WEFT_LOSS_LOSS]));
    }
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    const weft_value *out = call->node->out;
    int64_t products = 1 + !!out[DX] + !!out[DW], passes = 1 + (out[DX] || out[DW] || out[DBIAS]);
    int64_t each = 2 * products * weft_width(&call->in[X]) + 4 * passes;
    return (weft_cost){weft_rows(&call->in[X]) * weft_rows(&call->in[W]) * each,
                       weft_call_bytes(call)};
}

typedef struct oracle {
    const weft_buffers *buffers;
    weft_loss loss;
    int64_t width;
    double scale;
    bool has_bias;
    double *x, *w, *logits;
    double *sums[WEFT_MAX_OUTPUTS]; /* Per output that is wanted. */
} oracle;

/* Fills in a token's logits, and returns their log-sum-exp. */
static double project(const oracle *o, int64_t token) {
    double top = -INFINITY, total = 0;
    for (int64_t c = 0; c < o->loss.classes; c++) {
        double sum = o->has_bias ? weft_load(o->loss.dtype, o->buffers->in[BIAS], c) : 0;
        for (int64_t i = 0; i < o->width; i++)
            sum += o->x[token * o->width + i] * o->w[c * o->width + i];
        o->logits[c] = o->scale * sum;
        top = fmax(top, o->logits[c]);
    }
    for (int64_t c = 0; c < o->loss.classes; c++)
        total += exp(o->logits[c] - top);
    return top + log(total);
}

static void add_token(const oracle *o, int64_t token, int64_t target) {
    double lse = project(o, token), weight = weft_class_weight(&o->loss, o->buffers, target);
    int64_t at = o->loss.reduction == WEFT_REDUCE_NONE ? token : 0;
    o->sums[WEFT_LOSS_LOSS][at] += weight * (lse - o->logits[target]);
    if (o->sums[WEFT_LOSS_WEIGHT])
        o->sums[WEFT_LOSS_WEIGHT][at] += weight;
    for (int64_t c = 0; c < o->loss.classes; c++) {
        double slope = o->scale * weight * (exp(o->logits[c] - lse) - (c == target));
        for (int64_t i = 0; i < o->width && o->sums[DX]; i++)
            o->sums[DX][token * o->width + i] += slope * o->w[c * o->width + i];
        for (int64_t i = 0; i < o->width && o->sums[DW]; i++)
            o->sums[DW][c * o->width + i] += slope * o->x[token * o->width + i];
        if (o->sums[DBIAS])
            o->sums[DBIAS][c] += slope;
    }
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    oracle o = {.buffers = buffers,
                .loss = weft_call_loss(call),
                .width = weft_width(&call->in[X]),
                .scale = call->node->attrs[WEFT_LINEAR_LOSS_SCALE].real,
                .has_bias = call->node->in[BIAS] != WEFT_NO_VALUE};
    WEFT_ALLOC(o.x, (size_t)weft_elements(&call->in[X]));
    WEFT_ALLOC(o.w, (size_t)weft_elements(&call->in[W]));
    WEFT_ALLOC(o.logits, (size_t)o.loss.classes);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (port == WEFT_LOSS_LOSS || call->node->out[port])
            WEFT_ALLOC(o.sums[port], (size_t)weft_elements(&call->out[port]));
    weft_load_row(o.x, o.loss.dtype, buffers->in[X], 0, weft_elements(&call->in[X]));
    weft_load_row(o.w, o.loss.dtype, buffers->in[W], 0, weft_elements(&call->in[W]));
    for (int64_t token = 0; token < o.loss.tokens; token++) {
        int64_t target = weft_live_target(&o.loss, buffers, token);
        if (target >= 0)
            add_token(&o, token, target);
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        for (int64_t i = 0; o.sums[port] && i < weft_elements(&call->out[port]); i++)
            weft_store(WEFT_F32, buffers->out[port], i, o.sums[port][i]);
done:
    free(o.x);
    free(o.w);
    free(o.logits);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        free(o.sums[port]);
    return status;
}

const weft_op weft_op_linear_cross_entropy = {
    .name = "linear_cross_entropy",
    .inputs = {WEFT_LOSS_INPUTS("x"),
               {.name = "w", .feature_axes = WEFT_WHOLE},
               {.name = "bias", .optional = true, .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "loss"},
                {.name = "weight", .no_gradient = true},
                {.name = "dx", .feature_axes = 1, .no_gradient = true},
                {.name = "dw", .feature_axes = WEFT_WHOLE, .no_gradient = true},
                {.name = "dbias", .feature_axes = WEFT_WHOLE, .no_gradient = true}},
    .attrs = {WEFT_LOSS_ATTRS, {.name = "scale", .kind = WEFT_ATTR_FLOAT, .fallback = 1}},
    .internal = true,
    .infer = infer,
    .gradient = gradient,
    .cost = cost,
    .reference = reference,
    .explain_fault = weft_explain_target,
};
