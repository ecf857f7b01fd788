/* recompute: backward nodes read copies of a layer's forward nodes, so that the layer's values need
 * not outlive it. Tidying puts each copy just ahead of its first reader, and drops the others. */
#include "graph/builder.h"
#include "passes/layers.h"
#include "passes/pass.h"

/* The arrays cover the graph as it was before any copy. */
typedef struct recomputer {
    weft_graph *graph;
    bool *backward;     /* Per node. */
    bool *kept;         /* Per value. */
    weft_value *copies; /* Per value; absent for one that is kept. */
} recomputer;

/* A rule that starts from a copy of a fused node leaves it that fusion's `made_by`. */
static bool is_backward(const recomputer *r, const weft_node *node) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_value_info *info = weft_info(r->graph, node->in[port]);
        if (info->seed_of || (info->producer >= 0 && r->backward[info->producer]))
            return true;
    }
    return node->made_by == weft_pass_autodiff.name;
}

/* Dense attention is quadratic, and would communicate again. A state may have changed by then. An
 * integer is a choice, which a different rounding could overturn. */
static bool may_repeat(const weft_graph *graph, const weft_node *node) {
    return !weft_reads_state(graph, node) && !weft_makes_integers(graph, node) &&
           node->op != &weft_op_attention && weft_is_in_layer(node->label);
}

static void find_kept_values(recomputer *r) {
    const weft_graph *graph = r->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        r->kept[graph->outputs.items[i].value] = true;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        r->backward[i] = is_backward(r, node);
        for (int port = 0; port < WEFT_MAX_INPUTS && !r->backward[i]; port++) {
            const weft_node *maker = weft_producer(graph, node->in[port]);
            r->kept[node->in[port]] |= maker && !weft_share_layer(maker->label, node->label);
        }
    }
}

static void read_copies(const recomputer *r, weft_node *node) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (r->copies[node->in[port]] && weft_graph_edit(r->graph))
            node->in[port] = r->copies[node->in[port]];
}

static void add_copy(recomputer *r, weft_node node) {
    weft_graph *graph = r->graph;
    read_copies(r, &node);
    node.label = weft_graph_format(graph, "%s.recomputed", node.label);
    weft_value first = weft_graph_add_node(graph, node);
    for (int port = 0; port < WEFT_MAX_OUTPUTS && first; port++)
        if (!r->kept[node.out[port]])
            r->copies[node.out[port]] = weft_producer(graph, first)->out[port];
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    if (!target->recompute)
        return WEFT_OK;
    weft_status status = WEFT_OK;
    recomputer r = {.graph = graph};
    WEFT_ALLOC(r.backward, graph->nodes.count);
    WEFT_ALLOC(r.kept, graph->values.count);
    WEFT_ALLOC(r.copies, graph->values.count);
    find_kept_values(&r);
    for (size_t i = 0, count = graph->nodes.count; i < count && !graph->error; i++) {
        weft_node *node = &graph->nodes.items[i];
        if (r.backward[i])
            read_copies(&r, node);
        else if (may_repeat(graph, node))
            add_copy(&r, *node);
    }
done:
    free(r.backward);
    free(r.kept);
    free(r.copies);
    return status;
}

const weft_pass weft_pass_recompute = {.name = "recompute", .run = run};
