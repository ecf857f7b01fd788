/* Cross entropy over logits that are split by class: `class_statistics`, which takes each rank's
 * part, and `rescale_total`, which makes those parts addable. */
#include "graph/graph.h"
#include "graph/map.h"
#include "graph/ops/checks.h"
#include "graph/ops/cross_entropy.h"
#include "graph/sharding.h"

#include <math.h>

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *logits = &in[WEFT_LOSS_LOGITS];
    WEFT_RETURN_IF(weft_op_cross_entropy.infer(node, in, out));
    for (int port = 0; port <= WEFT_CLASS_WEIGHT; port++)
        out[port] = weft_leading(logits, logits->rank - 1, WEFT_F32);
    return WEFT_OK;
}

void weft_place_statistics(weft_sharding *sharding) {
    sharding->result[WEFT_CLASS_TOP].spread = WEFT_PARTIAL_MAX;
    sharding->result[WEFT_CLASS_TOTAL].spread = WEFT_PARTIAL_SOFTMAX;
    sharding->result[WEFT_CLASS_PICKED].spread = WEFT_PARTIAL_SUM;
}

static void shard(weft_sharding *sharding) {
    sharding->want[WEFT_LOSS_LOGITS] = weft_by_class(sharding->in[WEFT_LOSS_LOGITS].rank - 1);
    weft_place_statistics(sharding);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    return weft_op_cross_entropy.cost(call, in);
}

void weft_store_statistics(const weft_loss *loss, const weft_buffers *buffers, int64_t token,
                           int64_t target, const double *logits) {
    double results[WEFT_CLASS_WEIGHT + 1] = {[WEFT_CLASS_TOTAL] = 1};
    if (target >= 0) {
        double top = -INFINITY, total = 0;
        int64_t column = target - loss->first_class;
        for (int64_t c = 0; c < loss->classes; c++)
            top = fmax(top, logits[c]);
        top = weft_round_to(WEFT_F32, top);
        for (int64_t c = 0; c < loss->classes; c++)
            total += exp(logits[c] - (top == -INFINITY ? 0 : top));
        results[WEFT_CLASS_TOP] = top;
        results[WEFT_CLASS_TOTAL] = total;
        results[WEFT_CLASS_PICKED] = column >= 0 && column < loss->classes ? logits[column] : 0;
        results[WEFT_CLASS_WEIGHT] = weft_class_weight(loss, buffers, target);
    }
    for (int port = 0; port <= WEFT_CLASS_WEIGHT; port++)
        if (buffers->out[port])
            weft_store(WEFT_F32, buffers->out[port], token, results[port]);
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_loss loss = weft_call_loss(call);
    double *logits = NULL;
    WEFT_ALLOC(logits, (size_t)loss.classes);
    for (int64_t token = 0; token < loss.tokens; token++) {
        weft_load_row(logits, loss.dtype, buffers->in[WEFT_LOSS_LOGITS], token, loss.classes);
        weft_store_statistics(&loss, buffers, token, weft_live_target(&loss, buffers, token),
                              logits);
    }
done:
    free(logits);
    return status;
}

const weft_op weft_op_class_statistics = {
    .name = "class_statistics",
    .inputs = {WEFT_LOSS_INPUTS("logits")},
    .outputs = {WEFT_CLASS_OUTPUTS},
    .attrs = {WEFT_LOSS_ATTRS, WEFT_LOSS_PART_ATTRS},
    .internal = true,
    .infer = infer,
    .shard = shard,
    .cost = cost,
    .reference = reference,
    .explain_fault = weft_explain_target,
};

/* The last two are one value: as this rank has it, and as all ranks' maximum. */
enum { TOTAL, OWN_TOP, TOP };

static weft_status infer_rescale(const weft_node *node, const weft_type *in, weft_type *out) {
    out[0] = weft_leading(&in[TOTAL], in[TOTAL].rank, WEFT_F32);
    for (int port = TOTAL; port <= TOP; port++)
        WEFT_RETURN_IF(weft_check_type(node, in, port, out[0]));
    return WEFT_OK;
}

static void shard_rescale(weft_sharding *sharding) {
    sharding->want[TOTAL].spread = WEFT_PARTIAL_SOFTMAX;
    sharding->want[OWN_TOP].spread = WEFT_PARTIAL_MAX;
    sharding->result[0].spread = WEFT_PARTIAL_SUM;
}

/* A map of its own keeps it out of fusions, which would not take partial inputs. */
static bool rescale_map(const weft_type *in, weft_map *map) {
    (void)in;
    map->operand_count = TOP + 1;
    for (int port = TOTAL; port <= TOP; port++)
        map->operands[port] = (struct weft_map_operand){port, WEFT_F32, 0, {1}};
    return true;
}

static int rescale_formula(const weft_node *node, weft_expr *expr, const int *operands) {
    (void)node;
    int lag = weft_expr_binary(expr, WEFT_TERM_SUB, operands[OWN_TOP], operands[TOP]);
    return weft_expr_binary(expr, WEFT_TERM_MUL, operands[TOTAL],
                            weft_expr_unary(expr, WEFT_TERM_EXP, lag));
}

static double rescale_value(const weft_node *node, const double *operands) {
    (void)node;
    return operands[TOTAL] * exp(operands[OWN_TOP] - operands[TOP]);
}

static weft_status rescale_reference(const weft_call *call, const weft_buffers *buffers) {
    return weft_map_reference(call, buffers, rescale_value);
}

const weft_op weft_op_rescale_total = {
    .name = "rescale_total",
    .inputs = {{.name = "total"}, {.name = "own_top"}, {.name = "top"}},
    .outputs = {{.name = "y"}},
    .internal = true,
    .infer = infer_rescale,
    .shard = shard_rescale,
    .formula = rescale_formula,
    .custom_map = rescale_map,
    .reference = rescale_reference,
};
