/* autodiff: walks the nodes backwards from the seeds, and has each operator's rule append the nodes
 * that give its inputs' gradients. Binding the graph has added the seeds. */
#include "base/table.h"
#include "graph/gradient.h"
#include "graph/ops/state_updates.h"
#include "graph/ops/zeros.h"
#include "passes/autodiff_sums.h"
#include "passes/pass.h"

/* The arrays cover the values of the forward graph. */
typedef struct differentiator {
    weft_graph *graph;
    bool *varies; /* With something that wants a gradient. */
    weft_gradient_sum *sums;
    weft_value *versions; /* The latest of each source's gradient_state. */
} differentiator;

static bool passes_gradient(const differentiator *d, const weft_node *node, int port) {
    return d->varies[node->in[port]] && !node->op->inputs[port].no_gradient;
}

static void mark_varying(differentiator *d) {
    const weft_graph *graph = d->graph;
    for (size_t i = 0; i < graph->sources.count; i++)
        d->varies[graph->sources.items[i]] = weft_info(graph, graph->sources.items[i])->wants_grad;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        bool varies = false;
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            varies |= passes_gradient(d, node, port);
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            d->varies[node->out[port]] = varies && !node->op->outputs[port].no_gradient &&
                                         weft_is_float(weft_type_of(graph, node->out[port])->dtype);
    }
}

static void label_after(weft_graph *graph, const char *forward) {
    graph->label = weft_graph_format(graph, "%s.backward", forward);
}

/* A seed counts for nothing where its output is -inf. */
static weft_value masked_seed(weft_graph *graph, weft_value seed, weft_value y) {
    const weft_node *maker = weft_producer(graph, y);
    if (maker && maker->op->masks_seeds)
        return seed;
    weft_formula f = {.graph = graph};
    int term = weft_formula_read(&f, seed);
    term = weft_expr_binary(&f.expr, WEFT_TERM_MASK, term, weft_formula_read(&f, y));
    return weft_formula_map(&f, term, weft_type_of(graph, y)->dtype);
}

static weft_status plant_seeds(differentiator *d) {
    weft_status status = WEFT_OK;
    weft_graph *graph = d->graph;
    weft_table outputs = {0};
    for (size_t i = 0; i < graph->outputs.count; i++)
        WEFT_TRY(weft_table_put_name(&outputs, graph->outputs.items[i].name,
                                     graph->outputs.items[i].value));
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value seed = graph->sources.items[i];
        const char *name = weft_info(graph, seed)->seed_of;
        int64_t y = name ? weft_table_get_name(&outputs, name) : -1;
        if (y < 0 || !d->varies[y])
            continue;
        label_after(graph, name);
        weft_gradient_sum_add(graph, &d->sums[y], masked_seed(graph, seed, (weft_value)y));
    }
done:
    weft_table_release(&outputs);
    return status;
}

static weft_status check_part(const weft_graph *graph, const weft_gradient *gradient, int port) {
    const weft_type *x = weft_type_of(graph, gradient->node.in[port]);
    const weft_type *dx = weft_type_of(graph, gradient->dx[port]);
    WEFT_EXPECT(weft_same_shape(x, dx) && (dx->dtype == x->dtype || dx->dtype == WEFT_F32),
                WEFT_E_SHAPE, "its rule gave %s as the gradient of input \"%s\", which is %s",
                weft_name_type(dx).text, gradient->node.op->inputs[port].name,
                weft_name_type(x).text);
    return WEFT_OK;
}

/* A part goes into a state at once, so that its memory is free for the next. */
static void add_part(differentiator *d, weft_value value, weft_value part) {
    weft_graph *graph = d->graph;
    weft_gradient_sum *sum = &d->sums[value];
    weft_gradient_sum_add(graph, sum, part);
    weft_value_info info = *weft_info(graph, value);
    if (!info.gradient_state)
        return;
    part = weft_gradient_sum_finish(graph, sum, weft_type_of(graph, part)->dtype);
    sum->total = WEFT_NO_VALUE;
    weft_value *version = &d->versions[value];
    *version = *version
                   ? weft_graph_add_to_state(graph, *version, part, WEFT_NO_VALUE)
                   : weft_graph_add_to_state(graph, info.gradient_state, part, info.keeps_gradient);
}

static weft_status differentiate(differentiator *d, size_t index) {
    weft_graph *graph = d->graph;
    weft_gradient gradient = {.graph = graph, .node = graph->nodes.items[index], .index = index};
    const weft_node *node = &gradient.node;
    bool reached = false;
    label_after(graph, weft_node_label(graph, node));
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        weft_value y = node->out[port];
        /* A view of a weight leaves its gradient in f32, in which ranks can hold terms of it. */
        bool views_weight =
            node->op->is_view && weft_info(graph, node->in[0])->origin == WEFT_FROM_PARAMETER;
        gradient.dy[port] = weft_gradient_sum_finish(
            graph, &d->sums[y], views_weight ? WEFT_F32 : weft_type_of(graph, y)->dtype);
        reached |= gradient.dy[port] != WEFT_NO_VALUE;
    }
    if (!reached)
        return WEFT_OK;
    WEFT_EXPECT(node->op->gradient, WEFT_E_UNSUPPORTED,
                "a gradient would have to flow through it, and this operator has none");
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        gradient.wanted[port] = passes_gradient(d, node, port);
    node->op->gradient(&gradient);
    for (int port = 0; port < WEFT_MAX_INPUTS && !graph->error; port++) {
        if (!gradient.wanted[port] || !gradient.dx[port])
            continue;
        WEFT_RETURN_IF(check_part(graph, &gradient, port));
        add_part(d, node->in[port], gradient.dx[port]);
    }
    return WEFT_OK;
}

static void add_output(differentiator *d, weft_value source) {
    weft_graph *graph = d->graph;
    weft_value_info info = *weft_info(graph, source);
    if (info.gradient_state)
        return;
    weft_dtype dtype = info.origin == WEFT_FROM_PARAMETER ? WEFT_F32 : info.type.dtype;
    label_after(graph, info.name);
    weft_value total = weft_gradient_sum_finish(graph, &d->sums[source], dtype);
    weft_named_value output = {weft_graph_format(graph, WEFT_GRADIENT_PREFIX "%s", info.name),
                               total ? total : weft_graph_zeros(graph, source, dtype)};
    if (weft_graph_edit(graph))
        weft_graph_note(graph, WEFT_PUSH(&graph->outputs, output));
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    if (!target->gradients)
        return WEFT_OK;
    weft_status status = WEFT_OK;
    differentiator d = {.graph = graph};
    size_t values = graph->values.count, nodes = graph->nodes.count;
    WEFT_ALLOC(d.varies, values);
    WEFT_ALLOC(d.sums, values);
    WEFT_ALLOC(d.versions, values);
    mark_varying(&d);
    WEFT_TRY(plant_seeds(&d));
    for (size_t i = nodes; i-- > 0 && !graph->error;) {
        weft_status failure = differentiate(&d, i);
        WEFT_TRY(weft_node_wrap(failure, graph, &graph->nodes.items[i]));
    }
    for (size_t i = 0; i < graph->sources.count; i++)
        if (weft_info(graph, graph->sources.items[i])->wants_grad)
            add_output(&d, graph->sources.items[i]);
done:
    for (size_t value = 0; d.sums && value < values; value++)
        free(d.sums[value].pads.items);
    free(d.sums);
    free(d.versions);
    free(d.varies);
    return status;
}

const weft_pass weft_pass_autodiff = {.name = "autodiff", .required = true, .run = run};
