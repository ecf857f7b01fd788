/* Finds the vocabulary's weights and the logits that they give, and rewrites their readers. */
#include "passes/vocabulary.h"

#include "graph/gradient.h"
#include "graph/ops/cross_entropy.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/linear.h"
#include "graph/sharding.h"

typedef struct splitter {
    weft_graph *graph;
    size_t node_count; /* Before any rewrite. The flags cover the values of that time. */
    bool *feeds_loss, *by_class;
    weft_known_statistics known;
} splitter;

static bool is_vocabulary(const weft_graph *graph, weft_value value) {
    return weft_info(graph, value)->sharing == WEFT_SHARE_VOCABULARY;
}

static bool is_projection(const weft_node *node) {
    return node->op == &weft_op_linear && !node->attrs[WEFT_LINEAR_TRANSPOSED].integer;
}

static bool scores_logits(const weft_node *node) {
    return node->op == &weft_op_cross_entropy || node->op == &weft_op_cross_entropy_backward;
}

/* Whether each column of the node's result comes from the same column of an input. */
static bool keeps_columns(const weft_graph *graph, const weft_node *node, int port) {
    const weft_type *x = weft_type_of(graph, node->in[port]),
                    *y = weft_type_of(graph, node->out[0]);
    if (x->rank == 0 || y->rank == 0 || weft_width(x) != weft_width(y))
        return false;
    if (node->op->is_view || node->op == &weft_op_slice || node->op == &weft_op_concat)
        return true;
    return weft_same_shape(x, y) && weft_is_pointwise(graph, node);
}

static void mark_weight(weft_graph *graph, weft_value value) {
    weft_value_info *info = weft_info(graph, value);
    if (weft_may_be_weight(info) && !info->sharing && weft_graph_edit(graph))
        info->sharing = WEFT_SHARE_VOCABULARY;
}

static void mark_projection(weft_graph *graph, weft_value w, weft_value bias) {
    mark_weight(graph, w);
    if (bias && is_vocabulary(graph, w))
        mark_weight(graph, bias);
}

/* A graph that marks a vocabulary has said which of its tables is one. */
static void mark_tables(weft_graph *graph) {
    for (size_t i = 0; i < graph->sources.count; i++)
        if (is_vocabulary(graph, graph->sources.items[i]))
            return;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i].op == &weft_op_embedding)
            mark_weight(graph, graph->nodes.items[i].in[WEFT_EMBEDDING_TABLE]);
}

/* Follows each loss's logits back to a projection or an input. */
static void mark_logits(splitter *s) {
    weft_graph *graph = s->graph;
    for (size_t i = s->node_count; i-- > 0;) {
        const weft_node *node = &graph->nodes.items[i];
        if (node->op == &weft_op_linear_cross_entropy)
            mark_projection(graph, node->in[WEFT_LINEAR_LOSS_W], node->in[WEFT_LINEAR_LOSS_BIAS]);
        else if (scores_logits(node))
            s->feeds_loss[node->in[WEFT_LOSS_LOGITS]] = true;
        else if (is_projection(node) &&
                 (s->feeds_loss[node->out[0]] || is_vocabulary(graph, node->in[WEFT_LINEAR_W])))
            mark_projection(graph, node->in[WEFT_LINEAR_W], node->in[WEFT_LINEAR_BIAS]);
        else
            for (int port = 0; port < WEFT_MAX_INPUTS && s->feeds_loss[node->out[0]]; port++)
                s->feeds_loss[node->in[port]] |= keeps_columns(graph, node, port);
    }
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value value = graph->sources.items[i];
        const weft_value_info *info = weft_info(graph, value);
        s->by_class[value] =
            s->feeds_loss[value] && info->origin == WEFT_FROM_INPUT && !info->sharing;
    }
}

static void follow_classes(splitter *s) {
    for (size_t i = 0; i < s->node_count; i++) {
        const weft_node *node = &s->graph->nodes.items[i];
        bool *result = &s->by_class[node->out[0]];
        *result = is_projection(node) && is_vocabulary(s->graph, node->in[WEFT_LINEAR_W]);
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            *result |= s->by_class[node->in[port]] && keeps_columns(s->graph, node, port);
    }
}

static bool is_split_loss(const splitter *s, const weft_node *node) {
    if (node->op == &weft_op_linear_cross_entropy)
        return is_vocabulary(s->graph, node->in[WEFT_LINEAR_LOSS_W]);
    return scores_logits(node) && s->by_class[node->in[WEFT_LOSS_LOGITS]];
}

/* Logits are handed in by class. Targets and masks are handed to all ranks, if they serve nothing
 * else, so that they need no gather. */
static weft_status hand_out_inputs(const splitter *s) {
    weft_graph *graph = s->graph;
    int32_t *uses = NULL;
    WEFT_RETURN_IF(weft_graph_count_uses(graph, &uses));
    for (size_t i = 0; i < s->node_count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        for (int port = WEFT_LOSS_TARGETS; port <= WEFT_LOSS_MASK && is_split_loss(s, node);
             port++) {
            weft_value_info *info = weft_info(graph, node->in[port]);
            if (info->origin == WEFT_FROM_INPUT && --uses[node->in[port]] == 0)
                info->split_axis = -1;
        }
    }
    free(uses);
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        if (s->by_class[graph->sources.items[i]] && weft_graph_edit(graph)) {
            info->split_axis = -1;
            info->type.placement = weft_by_class(info->type.rank - 1);
        }
    }
    return WEFT_OK;
}

/* Replaces a node's result by the sum of what the ranks get from `partial`, rounded once. */
static void add_up_at_home(weft_graph *graph, weft_node partial, weft_value like) {
    weft_value whole = partial.out[0], terms = weft_graph_add_node(graph, partial);
    weft_value sum = WEFT_APPLY(graph, "place_like", WEFT_IN("x", terms), WEFT_IN("like", like));
    weft_graph_replace(graph, whole,
                       weft_graph_convert(graph, sum, weft_type_of(graph, whole)->dtype));
}

/* The input of a projection that `node`, its transpose, can be the gradient of; else none. */
static weft_value projected_input(const splitter *s, const weft_node *node) {
    const weft_type *dx = weft_type_of(s->graph, node->out[0]);
    for (size_t i = 0; i < s->node_count; i++) {
        const weft_node *other = &s->graph->nodes.items[i];
        if (is_projection(other) && other->in[WEFT_LINEAR_W] == node->in[WEFT_LINEAR_W] &&
            weft_same_shape(weft_type_of(s->graph, other->in[WEFT_LINEAR_X]), dx))
            return other->in[WEFT_LINEAR_X];
    }
    return WEFT_NO_VALUE;
}

static void split_input_gradient(const splitter *s, weft_node node) {
    weft_value x = projected_input(s, &node);
    weft_expr product = {0};
    weft_expr_input(&product, WEFT_EPILOGUE_PRODUCT);
    node.op = &weft_op_fused_linear;
    node.attrs[WEFT_LINEAR_EPILOGUE] = weft_graph_keep_formula(s->graph, &product);
    node.attrs[WEFT_LINEAR_DTYPE] = weft_attr_of(WEFT_F32);
    add_up_at_home(s->graph, node, x);
}

/* Whether an `embedding_backward` fits a look-up in a vocabulary's table. */
static bool is_for_vocabulary(const splitter *s, const weft_node *node) {
    for (size_t i = 0; i < s->node_count; i++) {
        const weft_node *other = &s->graph->nodes.items[i];
        weft_value table = other->in[WEFT_EMBEDDING_TABLE];
        if (other->op == &weft_op_embedding && is_vocabulary(s->graph, table) &&
            other->in[WEFT_EMBEDDING_IDS] == node->in[WEFT_EMBEDDING_IDS] &&
            weft_same_shape(weft_type_of(s->graph, table), weft_type_of(s->graph, node->out[0])))
            return true;
    }
    return false;
}

static void rewrite(splitter *s, size_t index) {
    weft_graph *graph = s->graph;
    weft_node node = graph->nodes.items[index];
    graph->label = weft_node_label(graph, &node);
    if (is_split_loss(s, &node)) {
        weft_split_loss(graph, node, &s->known);
    } else if (node.op == &weft_op_embedding &&
               is_vocabulary(graph, node.in[WEFT_EMBEDDING_TABLE])) {
        weft_split_table(&node);
        add_up_at_home(graph, node, node.in[WEFT_EMBEDDING_IDS]);
    } else if (node.op == &weft_op_embedding_backward && is_for_vocabulary(s, &node)) {
        weft_split_table(&graph->nodes.items[index]);
    } else if (node.op == &weft_op_linear && !is_projection(&node) &&
               is_vocabulary(graph, node.in[WEFT_LINEAR_W])) {
        split_input_gradient(s, node);
    }
}

weft_status weft_split_vocabulary(weft_graph *graph, const weft_pass_target *target) {
    weft_status status = WEFT_OK;
    splitter s = {.graph = graph, .node_count = graph->nodes.count};
    WEFT_ALLOC(s.feeds_loss, graph->values.count);
    WEFT_ALLOC(s.by_class, graph->values.count);
    if (target->vocab_parallel) {
        mark_tables(graph);
        mark_logits(&s);
    }
    follow_classes(&s);
    WEFT_TRY(hand_out_inputs(&s));
    for (size_t i = 0; i < s.node_count && !graph->error; i++)
        rewrite(&s, i);
    if (graph->error || graph->nodes.count > s.node_count)
        WEFT_TRY(weft_graph_tidy(graph));
done:
    free(s.feeds_loss);
    free(s.by_class);
    free(s.known.items);
    return status;
}
