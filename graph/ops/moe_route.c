/* `moe_route`, which chooses each token's experts and weighs them, and its gradient. */
#include "graph/ops/checks.h"
#include "graph/ops/moe_node.h"

#include <math.h>

enum { TOP_K, SCORE, GROUPS, TOP_GROUPS, GROUP_TOP, NORMALIZE, SCALE };
static const char *const scores[] = {"softmax_topk", "sigmoid", "topk_softmax", NULL};

static int64_t top_groups(const weft_node *node) {
    return node->attrs[node->attrs[TOP_GROUPS].given ? TOP_GROUPS : GROUPS].integer;
}

static weft_status check_choice(const weft_node *node, int64_t experts) {
    long long groups = node->attrs[GROUPS].integer, kept = top_groups(node);
    long long top_k = node->attrs[TOP_K].integer;
    WEFT_EXPECT(experts <= INT32_MAX, WEFT_E_RANGE, "%lld experts are too many",
                (long long)experts);
    WEFT_EXPECT(groups >= 1 && experts % groups == 0, WEFT_E_SHAPE,
                "attribute \"groups\" is %lld, but must divide the %lld experts", groups,
                (long long)experts);
    WEFT_EXPECT(kept >= 1 && kept <= groups, WEFT_E_INVALID,
                "attribute \"top_groups\" is %lld, but must be from 1 to %lld", kept, groups);
    WEFT_EXPECT(node->attrs[GROUP_TOP].integer >= 1, WEFT_E_INVALID,
                "attribute \"group_top\" must be at least 1");
    WEFT_EXPECT(top_k >= 0 && top_k <= experts / groups * kept, WEFT_E_SHAPE,
                "attribute \"top_k\" is %lld, but %lld experts are eligible", top_k,
                experts / groups * kept);
    return WEFT_OK;
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *logits = &in[WEFT_ROUTE_LOGITS];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_ROUTE_LOGITS, 1, WEFT_MAX_RANK));
    WEFT_RETURN_IF(check_choice(node, weft_width(logits)));
    for (int port = WEFT_ROUTE_INDICES; port <= WEFT_ROUTE_WEIGHTS; port++) {
        out[port] = weft_leading(logits, logits->rank, port ? WEFT_F32 : WEFT_I32);
        out[port].dims[logits->rank - 1] = node->attrs[TOP_K].integer;
    }
    return weft_check_type(node, in, WEFT_ROUTE_BIAS, weft_vector(WEFT_F32, weft_width(logits)));
}

static weft_status infer_backward(const weft_node *node, const weft_type *in, weft_type *out) {
    weft_type forward[WEFT_MAX_INPUTS] = {in[WEFT_ROUTE_LOGITS]}, chosen[WEFT_MAX_OUTPUTS];
    WEFT_RETURN_IF(infer(node, forward, chosen));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_ROUTE_CHOSEN, chosen[WEFT_ROUTE_INDICES]));
    out[0] = in[WEFT_ROUTE_LOGITS];
    return weft_check_type(node, in, WEFT_ROUTE_DY, chosen[WEFT_ROUTE_WEIGHTS]);
}

weft_routing weft_call_routing(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *logits = &call->in[WEFT_ROUTE_LOGITS];
    bool excludes = top_groups(node) < node->attrs[GROUPS].integer;
    int64_t groups = excludes ? node->attrs[GROUPS].integer : 1;
    return (weft_routing){
        .tokens = weft_rows(logits),
        .experts = weft_width(logits),
        .top_k = node->attrs[TOP_K].integer,
        .groups = groups,
        .top_groups = excludes ? top_groups(node) : 1,
        .group_top = weft_min(node->attrs[GROUP_TOP].integer, weft_width(logits) / groups),
        .dtype = logits->dtype,
        .score = (weft_route_score)node->attrs[SCORE].integer,
        .has_bias = node->op == &weft_op_moe_route && call->in[WEFT_ROUTE_BIAS].dtype,
        .normalize = node->attrs[NORMALIZE].integer,
        .scale = node->attrs[SCALE].real};
}

static void gradient(weft_gradient *g) {
    weft_node node = {.op = &weft_op_moe_route_backward,
                      .in = {[WEFT_ROUTE_LOGITS] = g->node.in[WEFT_ROUTE_LOGITS],
                             [WEFT_ROUTE_CHOSEN] = g->node.out[WEFT_ROUTE_INDICES],
                             [WEFT_ROUTE_DY] = g->dy[WEFT_ROUTE_WEIGHTS]}};
    for (int attr = TOP_K; attr <= SCALE; attr++)
        node.attrs[attr] = g->node.attrs[attr];
    g->dx[WEFT_ROUTE_LOGITS] = weft_graph_add_node(g->graph, node);
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    weft_routing job = weft_call_routing(call);
    int64_t rounds = call->node->op == &weft_op_moe_route ? job.top_k : 1;
    return (weft_cost){job.tokens * job.experts * (4 + rounds), weft_call_bytes(call)};
}

static void softmax(double *x, int64_t count) {
    double top = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        top = fmax(top, x[i]);
    for (int64_t i = 0; i < count; i++)
        total += x[i] = exp(x[i] - (top == -INFINITY ? 0 : top));
    for (int64_t i = 0; i < count && total != 0; i++)
        x[i] /= total;
}

static void score_experts(const weft_routing *job, const void *logits, int64_t token, double *s) {
    for (int64_t e = 0; e < job->experts; e++) {
        s[e] = weft_load(job->dtype, logits, token * job->experts + e);
        s[e] = job->score == WEFT_SIGMOID_TOPK ? 1 / (1 + exp(-s[e])) : s[e];
    }
    if (job->score == WEFT_SOFTMAX_TOPK)
        softmax(s, job->experts);
}

/* The chosen experts' scores, before they are normalised. Returns what they are divided by. */
static double score_chosen(const weft_routing *job, const double *s, const int32_t *chosen,
                           double *w) {
    double total = 0;
    for (int64_t t = 0; t < job->top_k; t++)
        w[t] = s[chosen[t]];
    if (job->score == WEFT_TOPK_SOFTMAX)
        softmax(w, job->top_k);
    for (int64_t t = 0; t < job->top_k; t++)
        total += w[t];
    return job->normalize ? total + 1e-20 : 1;
}

/* Whether x[i] is among the `top` best of `count` values. */
static bool is_among_best(const double *x, int64_t count, int64_t i, int64_t top) {
    for (int64_t j = 0; j < count && top > 0; j++) {
        bool ties = x[j] == x[i] || (isnan(x[j]) && isnan(x[i]));
        top -= ties ? j < i : x[j] > x[i] || isnan(x[j]);
    }
    return top > 0;
}

/* `c` is overwritten. `merits` and `eligible` have room for every expert. */
static void choose(const weft_routing *job, double *c, double *merits, int32_t *eligible,
                   int32_t *chosen) {
    int64_t size = job->experts / job->groups, count = 0;
    for (int64_t group = 0; group < job->groups; group++) {
        merits[group] = 0;
        for (int64_t i = 0; i < size; i++)
            if (is_among_best(c + group * size, size, i, job->group_top))
                merits[group] += c[group * size + i];
    }
    for (int32_t e = 0; e < job->experts; e++)
        if (is_among_best(merits, job->groups, e / size, job->top_groups)) {
            c[count] = c[e];
            eligible[count++] = e;
        }
    for (int64_t i = 0; i < count; i++)
        if (is_among_best(c, count, i, job->top_k))
            *chosen++ = eligible[i];
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_routing job = weft_call_routing(call);
    const float *bias = buffers->in[WEFT_ROUTE_BIAS];
    float *weights = buffers->out[WEFT_ROUTE_WEIGHTS];
    double *s = NULL;
    int32_t *eligible = NULL;
    WEFT_ALLOC(s, 3 * (size_t)job.experts);
    WEFT_ALLOC(eligible, (size_t)job.experts);
    double *c = s + job.experts, *w = c + job.experts;
    for (int64_t token = 0; token < job.tokens; token++) {
        int32_t *chosen = (int32_t *)buffers->out[WEFT_ROUTE_INDICES] + token * job.top_k;
        score_experts(&job, buffers->in[WEFT_ROUTE_LOGITS], token, s);
        for (int64_t e = 0; e < job.experts; e++)
            c[e] = s[e] + (job.has_bias ? weft_load(WEFT_F32, bias, e) : 0);
        choose(&job, c, w, eligible, chosen);
        double divisor = score_chosen(&job, s, chosen, w);
        for (int64_t t = 0; weights && t < job.top_k; t++)
            weights[token * job.top_k + t] = (float)(job.scale * w[t] / divisor);
    }
done:
    free(s);
    free(eligible);
    return status;
}

static weft_status backward_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_routing job = weft_call_routing(call);
    double *s = NULL;
    WEFT_ALLOC(s, 3 * (size_t)job.experts);
    double *dx = s + job.experts, *w = dx + job.experts;
    for (int64_t token = 0; token < job.tokens; token++) {
        const int32_t *chosen = (const int32_t *)buffers->in[WEFT_ROUTE_CHOSEN] + token * job.top_k;
        const float *dy = (const float *)buffers->in[WEFT_ROUTE_DY] + token * job.top_k;
        score_experts(&job, buffers->in[WEFT_ROUTE_LOGITS], token, s);
        double divisor = score_chosen(&job, s, chosen, w), mean = 0, total = 0;
        for (int64_t t = 0; job.normalize && t < job.top_k; t++)
            mean += dy[t] * (w[t] / divisor);
        for (int64_t e = 0; e < job.experts; e++)
            dx[e] = 0;
        for (int64_t t = 0; t < job.top_k; t++) /* The gradient of each score's logarithm. */
            total += dx[chosen[t]] = job.scale * (dy[t] - mean) * (w[t] / divisor);
        for (int64_t t = 0; job.score == WEFT_TOPK_SOFTMAX && t < job.top_k; t++)
            dx[chosen[t]] -= w[t] * total;
        for (int64_t e = 0; e < job.experts; e++)
            weft_store(job.dtype, buffers->out[0], token * job.experts + e,
                       job.score == WEFT_SOFTMAX_TOPK   ? dx[e] - s[e] * total
                       : job.score == WEFT_SIGMOID_TOPK ? dx[e] * (1 - s[e])
                                                        : dx[e]);
    }
done:
    free(s);
    return status;
}

#define ROUTE_ATTRS                                                                \
    [TOP_K] = {.name = "top_k", .kind = WEFT_ATTR_INT, .required = true},          \
    [SCORE] = {.name = "score", .kind = WEFT_ATTR_CHOICE, .choices = scores},      \
    [GROUPS] = {.name = "groups", .kind = WEFT_ATTR_INT, .fallback = 1},           \
    [TOP_GROUPS] = {.name = "top_groups", .kind = WEFT_ATTR_INT, .derived = true}, \
    [GROUP_TOP] = {.name = "group_top", .kind = WEFT_ATTR_INT, .fallback = 2},     \
    [NORMALIZE] = {.name = "normalize", .kind = WEFT_ATTR_FLAG},                   \
    [SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .fallback = 1}

const weft_op weft_op_moe_route = {
    .name = "moe_route",
    .inputs = {{.name = "logits", .feature_axes = 1},
               {.name = "correction_bias",
                .optional = true,
                .feature_axes = WEFT_WHOLE,
                .no_gradient = true}},
    .outputs = {{.name = "indices", .feature_axes = 1}, {.name = "weights", .feature_axes = 1}},
    .attrs = {ROUTE_ATTRS},
    .infer = infer,
    .gradient = gradient,
    .cost = cost,
    .reference = reference,
};

const weft_op weft_op_moe_route_backward = {
    .name = "moe_route_backward",
    .inputs = {{.name = "logits", .feature_axes = 1},
               {.name = "indices", .feature_axes = 1},
               {.name = "dweights", .feature_axes = 1}},
    .outputs = {{.name = "dlogits", .feature_axes = 1}},
    .attrs = {ROUTE_ATTRS},
    .internal = true,
    .infer = infer_backward,
    .cost = cost,
    .reference = backward_reference,
};
