#include "graph/ops/cross_entropy.h"

#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/collective.h"
#include "graph/sharding.h"

#include <math.h>

enum { IGNORE_INDEX = WEFT_LOSS_IGNORE_INDEX, REDUCTION = WEFT_LOSS_REDUCTION };
const char *const weft_reduction_names[] = {"mean", "sum", "none", NULL};

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *logits = &in[WEFT_LOSS_LOGITS];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_LOSS_LOGITS, 1, WEFT_MAX_RANK));
    WEFT_RETURN_IF(weft_check_index(node, in, WEFT_LOSS_TARGETS));
    int axes = logits->rank - 1;
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_LOSS_TARGETS,
                                   weft_leading(logits, axes, in[WEFT_LOSS_TARGETS].dtype)));
    WEFT_RETURN_IF(
        weft_check_type(node, in, WEFT_LOSS_MASK, weft_leading(logits, axes, WEFT_BOOL)));
    bool per_token = node->attrs[REDUCTION].integer == WEFT_REDUCE_NONE;
    out[WEFT_LOSS_LOSS] = weft_leading(logits, per_token ? axes : 0, WEFT_F32);
    out[WEFT_LOSS_WEIGHT] = out[WEFT_LOSS_LOSS];
    return weft_check_type(node, in, WEFT_LOSS_CLASS_WEIGHTS,
                           weft_vector(WEFT_F32, weft_width(logits)));
}

/* A mean is the global sum over the global weight, never a mean of the ranks' means. */
static void shard_mean(weft_graph *graph, weft_node node, int ranks, weft_placement home) {
    (void)home;
    (void)ranks;
    if (node.attrs[REDUCTION].integer != WEFT_REDUCE_MEAN)
        return;
    node.attrs[REDUCTION] = weft_attr_of(WEFT_REDUCE_SUM);
    weft_value sum = weft_graph_add_node(graph, node);
    weft_value weight = weft_graph_result(graph, sum, "weight");
    weft_node mean = weft_node_of(&weft_op_ratio);
    mean.in[0] = weft_graph_place(graph, sum, (weft_placement){0});
    mean.in[1] = weft_graph_place(graph, weight, (weft_placement){0});
    weft_graph_replace(graph, node.out[WEFT_LOSS_LOSS], weft_graph_add_node(graph, mean));
    if (node.out[WEFT_LOSS_WEIGHT])
        weft_graph_replace(graph, node.out[WEFT_LOSS_WEIGHT], mean.in[1]);
}

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type forward[WEFT_MAX_OUTPUTS] = {0};
    WEFT_RETURN_IF(infer(node, in, forward));
    WEFT_EXPECT(node->attrs[REDUCTION].integer != WEFT_REDUCE_MEAN, WEFT_E_INVALID,
                "a mean's seed must be divided by its weight, and given as a sum's");
    out[0] = in[WEFT_LOSS_LOGITS];
    for (int port = WEFT_LOSS_TOP; port <= WEFT_LOSS_TOTAL; port++)
        WEFT_RETURN_IF(weft_check_type(node, in, port, weft_leading(out, out->rank - 1, WEFT_F32)));
    return weft_check_type(node, in, WEFT_LOSS_SEED, forward[WEFT_LOSS_LOSS]);
}

static void shard_backward(weft_sharding *sharding) {
    if (sharding->node->in[WEFT_LOSS_TOP])
        sharding->want[WEFT_LOSS_LOGITS] = sharding->result[0] =
            weft_by_class(sharding->out[0].rank - 1);
    else
        weft_shard_tokens(sharding);
}

static void gradient(weft_gradient *g) {
    if (!g->dy[WEFT_LOSS_LOSS])
        return;
    weft_node node = weft_node_of(&weft_op_cross_entropy_backward);
    for (int port = 0; port < WEFT_LOSS_SEED; port++)
        node.in[port] = g->node.in[port];
    node.in[WEFT_LOSS_SEED] = g->dy[WEFT_LOSS_LOSS];
    node.attrs[IGNORE_INDEX] = g->node.attrs[IGNORE_INDEX];
    node.attrs[REDUCTION] = g->node.attrs[REDUCTION];
    if (node.attrs[REDUCTION].integer == WEFT_REDUCE_MEAN) {
        /* shard_mean makes this the weight of all ranks' tokens. */
        weft_node share = weft_node_of(&weft_op_ratio);
        share.in[0] = g->dy[WEFT_LOSS_LOSS];
        share.in[1] = weft_graph_want(g->graph, g->index, WEFT_LOSS_WEIGHT);
        node.in[WEFT_LOSS_SEED] = weft_graph_add_node(g->graph, share);
        node.attrs[REDUCTION] = weft_attr_of(WEFT_REDUCE_SUM);
    }
    g->dx[WEFT_LOSS_LOGITS] = weft_graph_add_node(g->graph, node);
}

static weft_share own_classes(const weft_call *call) {
    const weft_attr *attrs = call->node->attrs;
    const weft_type *logits = &call->in[WEFT_LOSS_LOGITS];
    if (weft_op_input(call->node->op, "w") >= 0)
        return weft_call_share(call, WEFT_LINEAR_LOSS_W, 0);
    if (!attrs[WEFT_LOSS_VOCABULARY].given)
        return weft_call_share(call, WEFT_LOSS_LOGITS, logits->rank - 1);
    return (weft_share){.total = attrs[WEFT_LOSS_VOCABULARY].integer,
                        .start = {attrs[WEFT_LOSS_FIRST_CLASS].integer},
                        .count = {weft_width(logits)}};
}

weft_loss weft_call_loss(const weft_call *call) {
    const weft_type *logits = &call->in[WEFT_LOSS_LOGITS];
    weft_share classes = own_classes(call);
    return (weft_loss){.tokens = weft_rows(logits),
                       .classes = weft_share_size(&classes),
                       .first_class = classes.start[0],
                       .vocabulary = classes.total,
                       .ignore_index = call->node->attrs[IGNORE_INDEX].integer,
                       .dtype = logits->dtype,
                       .target_dtype = call->in[WEFT_LOSS_TARGETS].dtype,
                       .reduction = (weft_reduction)call->node->attrs[REDUCTION].integer,
                       .has_mask = call->node->in[WEFT_LOSS_MASK] != WEFT_NO_VALUE,
                       .has_class_weights =
                           call->node->in[WEFT_LOSS_CLASS_WEIGHTS] != WEFT_NO_VALUE,
                       .wants_weight = call->node->out[WEFT_LOSS_WEIGHT] != WEFT_NO_VALUE};
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){4 * weft_elements(&call->in[WEFT_LOSS_LOGITS]), weft_call_bytes(call)};
}

typedef struct scored {
    double loss, weight;
} scored;

int64_t weft_live_target(const weft_loss *loss, const weft_buffers *buffers, int64_t token) {
    int64_t target = weft_load_int(loss->target_dtype, buffers->in[WEFT_LOSS_TARGETS], token);
    if (target == loss->ignore_index ||
        (loss->has_mask && !weft_load_int(WEFT_BOOL, buffers->in[WEFT_LOSS_MASK], token)))
        return -1;
    if (target >= 0 && target < loss->vocabulary)
        return target;
    *buffers->fault = (weft_fault){1, target};
    return -1;
}

double weft_class_weight(const weft_loss *loss, const weft_buffers *buffers, int64_t target) {
    return loss->has_class_weights
               ? weft_load(WEFT_F32, buffers->in[WEFT_LOSS_CLASS_WEIGHTS], target)
               : 1;
}

static double logit(const weft_loss *loss, const weft_buffers *buffers, int64_t token, int64_t c) {
    return weft_load(loss->dtype, buffers->in[WEFT_LOSS_LOGITS], token * loss->classes + c);
}

static double log_sum_exp(const weft_loss *loss, const weft_buffers *buffers, int64_t token) {
    double top = -INFINITY, total = 0;
    for (int64_t c = 0; c < loss->classes; c++)
        top = fmax(top, logit(loss, buffers, token, c));
    for (int64_t c = 0; c < loss->classes; c++)
        total += exp(logit(loss, buffers, token, c) - top);
    return top + log(total);
}

static scored score_token(const weft_loss *loss, const weft_buffers *buffers, int64_t token) {
    int64_t target = weft_live_target(loss, buffers, token);
    if (target < 0)
        return (scored){0};
    double weight = weft_class_weight(loss, buffers, target);
    return (scored){
        weight * (log_sum_exp(loss, buffers, token) - logit(loss, buffers, token, target)), weight};
}

static void store_score(const weft_loss *loss, const weft_buffers *buffers, int64_t at,
                        scored score) {
    weft_store(WEFT_F32, buffers->out[WEFT_LOSS_LOSS], at, score.loss);
    if (loss->wants_weight)
        weft_store(WEFT_F32, buffers->out[WEFT_LOSS_WEIGHT], at, score.weight);
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_loss loss = weft_call_loss(call);
    scored total = {0};
    for (int64_t token = 0; token < loss.tokens; token++) {
        scored one = score_token(&loss, buffers, token);
        total.loss += one.loss;
        total.weight += one.weight;
        if (loss.reduction == WEFT_REDUCE_NONE)
            store_score(&loss, buffers, token, one);
    }
    if (loss.reduction == WEFT_REDUCE_MEAN)
        total.loss = total.weight == 0 ? 0 : total.loss / total.weight;
    if (loss.reduction != WEFT_REDUCE_NONE)
        store_score(&loss, buffers, 0, total);
    return WEFT_OK;
}

static weft_status backward_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_loss loss = weft_call_loss(call);
    for (int64_t token = 0; token < loss.tokens; token++) {
        int64_t target = weft_live_target(&loss, buffers, token), row = token * loss.classes;
        if (target < 0) {
            for (int64_t c = 0; c < loss.classes; c++)
                weft_store(loss.dtype, buffers->out[0], row + c, 0);
            continue;
        }
        double lse = call->node->in[WEFT_LOSS_TOP]
                         ? weft_load(WEFT_F32, buffers->in[WEFT_LOSS_TOP], token) +
                               log(weft_load(WEFT_F32, buffers->in[WEFT_LOSS_TOTAL], token))
                         : log_sum_exp(&loss, buffers, token);
        double factor = weft_class_weight(&loss, buffers, target) *
                        weft_load(WEFT_F32, buffers->in[WEFT_LOSS_SEED],
                                  loss.reduction == WEFT_REDUCE_NONE ? token : 0);
        for (int64_t c = 0; c < loss.classes; c++)
            weft_store(loss.dtype, buffers->out[0], row + c,
                       factor * (exp(logit(&loss, buffers, token, c) - lse) -
                                 (loss.first_class + c == target)));
    }
    return WEFT_OK;
}

weft_status weft_explain_target(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE, "input \"targets\" holds %lld, outside the %lld classes",
                     (long long)index, (long long)weft_call_loss(call).vocabulary);
}

static weft_index_range index_range(const weft_call *call) {
    return (weft_index_range){.limit = weft_call_loss(call).vocabulary};
}

#define LOSS_RULES .cost = cost, .explain_fault = weft_explain_target

const weft_op weft_op_cross_entropy = {
    .name = "cross_entropy",
    .inputs = {WEFT_LOSS_INPUTS("logits")},
    .outputs = {{.name = "loss"}, {.name = "weight", .no_gradient = true}},
    .attrs = {WEFT_LOSS_ATTRS},
    .infer = infer,
    .shard_rewrite = shard_mean,
    .gradient = gradient,
    .reference = reference,
    LOSS_RULES,
    .index_range = index_range,
};

const weft_op weft_op_cross_entropy_backward = {
    .name = "cross_entropy_backward",
    .inputs = {WEFT_LOSS_INPUTS("logits"),
               {.name = "seed"},
               {.name = "top", .optional = true},
               {.name = "total", .optional = true}},
    .outputs = {{.name = "dlogits", .feature_axes = 1}},
    .attrs = {WEFT_LOSS_ATTRS, WEFT_LOSS_PART_ATTRS},
    .internal = true,
    .infer = infer_backward,
    .shard = shard_backward,
    .reference = backward_reference,
    LOSS_RULES,
};
