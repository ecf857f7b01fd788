/* fuse-linear-loss: joins an output projection with its `cross_entropy`, through casts and constant
 * factors, so that the logits are never stored. Logits that anything else reads are left alone. */
#include "graph/ops/cross_entropy.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/linear.h"
#include "passes/pass.h"

#include <math.h>
#include <string.h>

/* Copies, which stay valid while the graph grows. */
typedef struct head {
    weft_node product, loss;
    double scale;
} head;

static bool take_factor(const weft_graph *graph, weft_value value, double *scale) {
    double factor = 1;
    bool is_constant = weft_is_constant(graph, value, &factor);
    *scale *= factor;
    return is_constant;
}

/* The input that a node only widens, or multiplies by a constant; else none. */
static weft_value scaled_input(const weft_graph *graph, const weft_node *node, double *scale) {
    if (node->op == &weft_op_cast && weft_type_of(graph, node->out[0])->dtype == WEFT_F32)
        return !node->in[1] || take_factor(graph, node->in[1], scale) ? node->in[0] : WEFT_NO_VALUE;
    for (int port = 0; port < 2 && node->op == &weft_op_mul; port++)
        if (take_factor(graph, node->in[port], scale))
            return node->in[1 - port];
    return WEFT_NO_VALUE;
}

/* The product moves to the loss's place, where a state that it reads may have changed. */
static bool can_move(const weft_node *product, const weft_node *loss) {
    for (const weft_node *node = product; node < loss; node++)
        if (node->op->updates_state)
            return false;
    return true;
}

static bool match(const weft_graph *graph, const int32_t *uses, const weft_node *loss, head *h) {
    if (loss->op != &weft_op_cross_entropy)
        return false;
    h->scale = 1;
    for (weft_value value = loss->in[WEFT_LOSS_LOGITS]; value && uses[value] == 1;) {
        const weft_node *node = weft_producer(graph, value);
        if (node && node->op == &weft_op_linear) {
            h->product = *node;
            h->loss = *loss;
            return !node->attrs[WEFT_LINEAR_TRANSPOSED].integer && isfinite((float)h->scale) &&
                   can_move(node, loss);
        }
        value = node ? scaled_input(graph, node, &h->scale) : WEFT_NO_VALUE;
    }
    return false;
}

static void rewrite(weft_graph *graph, const head *h) {
    weft_node node = {.op = &weft_op_linear_cross_entropy};
    memcpy(node.in, h->loss.in, sizeof node.in);
    memcpy(node.attrs, h->loss.attrs, sizeof node.attrs);
    node.in[WEFT_LINEAR_LOSS_X] = h->product.in[WEFT_LINEAR_X];
    node.in[WEFT_LINEAR_LOSS_W] = h->product.in[WEFT_LINEAR_W];
    node.in[WEFT_LINEAR_LOSS_BIAS] = h->product.in[WEFT_LINEAR_BIAS];
    node.attrs[WEFT_LINEAR_LOSS_SCALE] = (weft_attr){.given = h->scale != 1, .real = h->scale};
    bool is_mean = node.attrs[WEFT_LOSS_REDUCTION].integer == WEFT_REDUCE_MEAN;
    if (is_mean)
        node.attrs[WEFT_LOSS_REDUCTION] = weft_attr_of(WEFT_REDUCE_SUM);

    /* A bad target is the only fault that the node can have, and the user gave it to the loss. */
    graph->label = weft_node_label(graph, &h->loss);
    size_t index = graph->nodes.count;
    weft_value loss = weft_graph_add_node(graph, node), weight = h->loss.out[WEFT_LOSS_WEIGHT];
    if (is_mean)
        loss = WEFT_APPLY(graph, "ratio", WEFT_IN("a", loss),
                          WEFT_IN("b", weft_graph_want(graph, index, WEFT_LOSS_WEIGHT)));
    weft_graph_replace(graph, h->loss.out[WEFT_LOSS_LOSS], loss);
    if (weight)
        weft_graph_replace(graph, weight, weft_graph_want(graph, index, WEFT_LOSS_WEIGHT));
}

/* The fused node differentiates before any seed is known, so all tokens must share one. */
static bool has_seed_per_token(const head *h, const weft_pass_target *target) {
    return target->gradients && h->loss.attrs[WEFT_LOSS_REDUCTION].integer == WEFT_REDUCE_NONE;
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    int32_t *uses = NULL;
    WEFT_RETURN_IF(weft_graph_count_uses(graph, &uses));
    for (size_t i = 0, count = graph->nodes.count; i < count && !graph->error; i++) {
        head h;
        if (match(graph, uses, &graph->nodes.items[i], &h) && !has_seed_per_token(&h, target))
            rewrite(graph, &h);
    }
    free(uses);
    return WEFT_OK;
}

const weft_pass weft_pass_fuse_linear_loss = {.name = "fuse-linear-loss", .run = run};
