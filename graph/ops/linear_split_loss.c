/* `linear_cross_entropy` with a weight that is split by class: `linear_class_statistics` before the
 * ranks combine their statistics, and `linear_class_gradient` after. */
#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/cross_entropy.h"
#include "graph/sharding.h"

#include <math.h>

enum { X = WEFT_LINEAR_LOSS_X, W = WEFT_LINEAR_LOSS_W, BIAS = WEFT_LINEAR_LOSS_BIAS };
enum { TOP = WEFT_LINEAR_LOSS_TOP, TOTAL = WEFT_LINEAR_LOSS_TOTAL, KEPT = WEFT_LINEAR_LOSS_LOGITS };
enum { DX = WEFT_CLASS_DX, DW = WEFT_CLASS_DW, DBIAS = WEFT_CLASS_DBIAS };

static bool wants_dx(const weft_node *node) {
    return node->attrs[WEFT_LINEAR_LOSS_WANTS_DX].integer;
}

static weft_status infer_statistics(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type *logits = &out[WEFT_CLASS_LOGITS];
    WEFT_RETURN_IF(weft_infer_projection(node, in, logits));
    for (int port = 0; port <= WEFT_CLASS_WEIGHT; port++)
        out[port] = weft_leading(logits, logits->rank - 1, WEFT_F32);
    return WEFT_OK;
}

static weft_status infer_gradient(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type logits;
    WEFT_RETURN_IF(weft_infer_projection(node, in, &logits));
    for (int port = TOP; port <= TOTAL; port++)
        WEFT_RETURN_IF(
            weft_check_type(node, in, port, weft_leading(&logits, logits.rank - 1, WEFT_F32)));
    out[DX] =
        wants_dx(node) ? weft_leading(&in[X], in[X].rank, WEFT_F32) : weft_vector(WEFT_F32, 0);
    out[DW] = weft_leading(&in[W], 2, WEFT_F32);
    out[DBIAS] = weft_leading(&in[W], 1, WEFT_F32);
    return weft_check_type(node, in, KEPT, logits);
}

static void shard_statistics(weft_sharding *sharding) {
    sharding->want[W] = sharding->want[BIAS] = weft_by_class(0);
    sharding->result[WEFT_CLASS_LOGITS] = weft_by_class(sharding->in[X].rank - 1);
    weft_place_statistics(sharding);
}

static void shard_gradient(weft_sharding *sharding) {
    sharding->want[W] = sharding->want[BIAS] = weft_by_class(0);
    sharding->want[KEPT] = weft_by_class(sharding->in[X].rank - 1);
    sharding->result[DX].spread = WEFT_PARTIAL_SUM;
    sharding->result[DW] = sharding->result[DBIAS] = weft_by_class(0);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    const weft_node *node = call->node;
    int64_t products = node->op == &weft_op_linear_class_statistics
                           ? 1
                           : !node->in[KEPT] + wants_dx(node) + !!node->out[DW];
    int64_t each = 2 * products * weft_width(&call->in[X]) + 4;
    return (weft_cost){weft_rows(&call->in[X]) * weft_rows(&call->in[W]) * each,
                       weft_call_bytes(call)};
}

/* The references never round a logit, so they make it again even if it was kept. */
static double logit(const weft_call *call, const weft_buffers *buffers, int64_t token, int64_t c) {
    weft_dtype dtype = call->in[X].dtype;
    int64_t width = weft_width(&call->in[X]);
    double sum = call->node->in[BIAS] ? weft_load(dtype, buffers->in[BIAS], c) : 0;
    for (int64_t i = 0; i < width; i++)
        sum += weft_load(dtype, buffers->in[X], token * width + i) *
               weft_load(dtype, buffers->in[W], c * width + i);
    return call->node->attrs[WEFT_LINEAR_LOSS_SCALE].real * sum;
}

static weft_status statistics_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_loss loss = weft_call_loss(call);
    double *logits = NULL;
    WEFT_ALLOC(logits, (size_t)loss.classes);
    for (int64_t token = 0; token < loss.tokens; token++) {
        for (int64_t c = 0; c < loss.classes; c++) {
            logits[c] = logit(call, buffers, token, c);
            if (call->node->out[WEFT_CLASS_LOGITS])
                weft_store(loss.dtype, buffers->out[WEFT_CLASS_LOGITS], token * loss.classes + c,
                           logits[c]);
        }
        weft_store_statistics(&loss, buffers, token, weft_live_target(&loss, buffers, token),
                              logits);
    }
done:
    free(logits);
    return status;
}

/* `sums` has those of the outputs that are wanted. */
static void add_token(const weft_call *call, const weft_buffers *buffers, int64_t token,
                      double *const *sums) {
    weft_loss loss = weft_call_loss(call);
    int64_t target = weft_live_target(&loss, buffers, token), width = weft_width(&call->in[X]);
    if (target < 0)
        return;
    double lse = weft_load(WEFT_F32, buffers->in[TOP], token) +
                 log(weft_load(WEFT_F32, buffers->in[TOTAL], token));
    double factor =
        call->node->attrs[WEFT_LINEAR_LOSS_SCALE].real * weft_class_weight(&loss, buffers, target);
    for (int64_t c = 0; c < loss.classes; c++) {
        double slope =
            factor * (exp(logit(call, buffers, token, c) - lse) - (loss.first_class + c == target));
        for (int64_t i = 0; i < width && sums[DX]; i++)
            sums[DX][token * width + i] +=
                slope * weft_load(loss.dtype, buffers->in[W], c * width + i);
        for (int64_t i = 0; i < width && sums[DW]; i++)
            sums[DW][c * width + i] +=
                slope * weft_load(loss.dtype, buffers->in[X], token * width + i);
        if (sums[DBIAS])
            sums[DBIAS][c] += slope;
    }
}

static weft_status gradient_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    double *sums[DBIAS + 1] = {0};
    for (int port = DX; port <= DBIAS; port++)
        if (port == DX ? wants_dx(call->node) : call->node->out[port] != WEFT_NO_VALUE)
            WEFT_ALLOC(sums[port], (size_t)weft_elements(&call->out[port]));
    for (int64_t token = 0; token < weft_rows(&call->in[X]); token++)
        add_token(call, buffers, token, sums);
    for (int port = DX; port <= DBIAS; port++)
        if (sums[port])
            weft_store_output(call, buffers, port, sums[port]);
done:
    for (int port = DX; port <= DBIAS; port++)
        free(sums[port]);
    return status;
}

#define PROJECTION_INPUTS                   \
    WEFT_LOSS_INPUTS("x"), {.name = "w"}, { \
        .name = "bias", .optional = true    \
    }
#define PROJECTION_RULES                                                 \
    .attrs = {WEFT_LOSS_ATTRS,                                           \
              {.name = "scale", .kind = WEFT_ATTR_FLOAT, .fallback = 1}, \
              {.name = "rounds", .kind = WEFT_ATTR_FLAG},                \
              {.name = "wants_dx", .kind = WEFT_ATTR_FLAG}},             \
    .internal = true, .cost = cost, .explain_fault = weft_explain_target

const weft_op weft_op_linear_class_statistics = {
    .name = "linear_class_statistics",
    .inputs = {PROJECTION_INPUTS},
    .outputs = {WEFT_CLASS_OUTPUTS, {.name = "logits"}},
    .infer = infer_statistics,
    .shard = shard_statistics,
    .reference = statistics_reference,
    PROJECTION_RULES,
};

const weft_op weft_op_linear_class_gradient = {
    .name = "linear_class_gradient",
    .inputs = {PROJECTION_INPUTS,
               {.name = "top"},
               {.name = "total"},
               {.name = "logits", .optional = true}},
    .outputs = {{.name = "dx"}, {.name = "dw"}, {.name = "dbias"}},
    .infer = infer_gradient,
    .shard = shard_gradient,
    .reference = gradient_reference,
    PROJECTION_RULES,
};
