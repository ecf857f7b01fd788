/* A graph as text, or as DOT for Graphviz. */
#include "base/printable.h"
#include "graph/file.h"

static void print_list(const weft_graph *graph, const int64_t *list, int64_t count, bool symbolic,
                       weft_text *text) {
    weft_text_printf(text, "[");
    for (int64_t i = 0; i < count; i++) {
        weft_text_append(text, ",", i > 0);
        if (symbolic && list[i] < -1)
            weft_append_printable(text, graph->symbols.items[weft_dim_symbol(list[i])].name);
        else
            weft_text_printf(text, "%lld", (long long)list[i]);
    }
    weft_text_printf(text, "]");
}

static void print_name(const weft_graph *graph, weft_value value, weft_text *text) {
    if (weft_info(graph, value)->name)
        weft_append_printable(text, weft_info(graph, value)->name);
    else
        weft_text_printf(text, "%%%d", value);
}

static void print_layout(weft_layout layout, int axis, weft_text *text) {
    static const char *const orders[] = {"zigzag", "contiguous", "head-tail", "aligned"};
    weft_text_printf(text, " %s(%d)", orders[weft_order_of(layout)], axis);
    if (weft_segments_of(layout) > 1)
        weft_text_printf(text, " segments(%d)", weft_segments_of(layout));
}

static void print_region(const weft_region *region, weft_text *text) {
    if (region->token_axis >= 0)
        print_layout(region->layout, region->token_axis, text);
    if (region->whole_segment)
        weft_text_printf(text, " whole");
    if (region->shift)
        weft_text_printf(text, " shift(%d)", region->shift);
    if (region->queries)
        weft_text_printf(text, " reach(%lld,%lld)", (long long)region->before,
                         (long long)region->after);
    if (region->lanes > 1)
        weft_text_printf(text, " lanes(%d)", region->lanes);
    if (region->head_axis >= 0)
        weft_text_printf(text, " heads(%d)", region->head_axis);
}

static void print_definition(const weft_graph *graph, weft_value value, weft_text *text) {
    static const char *const partials[] = {
        [WEFT_PARTIAL_SUM] = "sum", [WEFT_PARTIAL_MAX] = "max", [WEFT_PARTIAL_SOFTMAX] = "softmax"};
    const weft_value_info *info = weft_info(graph, value);
    weft_placement placement = info->type.placement;
    print_name(graph, value, text);
    if (!info->type.dtype)
        return;
    weft_text_printf(text, ": %s", weft_dtype_name(info->type.dtype));
    print_list(graph, info->type.dims, info->type.rank, true, text);
    if (info->storage && info->storage != info->type.dtype)
        weft_text_printf(text, " as %s", weft_dtype_name(info->storage));
    if (placement.spread == WEFT_SPLIT)
        print_layout(placement.layout, placement.axis, text);
    if (placement.region.lanes)
        print_region(&placement.region, text);
    if (weft_is_partial(placement))
        weft_text_printf(text, " partial(%s)", partials[placement.spread]);
    if (info->offset >= 0)
        weft_text_printf(text, " @%lld", (long long)info->offset);
}

static void print_attrs(const weft_graph *graph, const weft_node *node, weft_text *text) {
    for (int index = 0; index < WEFT_MAX_ATTRS; index++) {
        if (!node->attrs[index].given)
            continue;
        weft_arg arg = weft_node_attr(node, index);
        weft_attr_kind kind = node->op->attrs[index].kind;
        weft_text_printf(text, " %s=", arg.name);
        if (kind == WEFT_ATTR_EXPR) {
            weft_text_printf(text, "{");
            weft_expr_print(node->attrs[index].expr, text);
            weft_text_printf(text, "}");
        } else if (arg.kind == WEFT_ARG_INTS) {
            print_list(graph, arg.list, arg.integer, kind == WEFT_ATTR_SHAPE, text);
        } else if (arg.kind == WEFT_ARG_FLOAT) {
            weft_text_printf(text, "%.9g", arg.real);
        } else if (arg.kind == WEFT_ARG_INT) {
            weft_text_printf(text, "%lld", (long long)arg.integer);
        } else {
            weft_append_printable(text, arg.kind == WEFT_ARG_TEXT ? arg.text
                                        : arg.integer             ? "true"
                                                                  : "false");
        }
    }
}

static void print_node(const weft_graph *graph, const weft_node *node, weft_text *text) {
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        if (!node->out[port])
            continue;
        if (port > 0)
            weft_text_printf(text, ", %s=", node->op->outputs[port].name);
        print_definition(graph, node->out[port], text);
    }
    weft_text_printf(text, " = %s(", node->op->name);
    for (int port = 0, printed = 0; port < WEFT_MAX_INPUTS; port++) {
        if (!node->in[port])
            continue;
        weft_text_printf(text, "%s%s=", printed++ ? ", " : "", node->op->inputs[port].name);
        print_name(graph, node->in[port], text);
    }
    weft_text_printf(text, ")");
    print_attrs(graph, node, text);
    if (node->overlap)
        weft_text_printf(text, " overlap=%d", node->overlap);
    if (node->label || node->note)
        weft_text_printf(text, "  # ");
    if (node->label)
        weft_append_printable(text, node->label);
    weft_text_printf(text, node->note ? " (%s)\n" : "%s\n", node->note ? node->note : "");
}

static void dump_text(const weft_graph *graph, weft_text *text) {
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_value value = graph->sources.items[i];
        weft_text_printf(text, "%s ", weft_origin_name(weft_info(graph, value)->origin));
        print_definition(graph, value, text);
        weft_text_printf(text, "\n");
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        print_node(graph, &graph->nodes.items[i], text);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_text_printf(text, "output ");
        weft_append_printable(text, graph->outputs.items[i].name);
        weft_text_printf(text, " = ");
        print_name(graph, graph->outputs.items[i].value, text);
        weft_text_printf(text, "\n");
    }
}

/* Ends a DOT statement with `label`, which it empties. */
static void finish_statement(weft_text *label, const char *style, weft_text *text) {
    weft_text_printf(text, " [%slabel=\"", style);
    for (size_t i = 0; i < label->count; i++) {
        char c = label->items[i];
        if (c == '&') /* Graphviz reads entities in any label. */
            weft_text_printf(text, "&amp;");
        else if (c == '"' || c == '\\' || c == '\n')
            weft_text_printf(text, "\\%c", c == '\n' ? 'n' : c);
        else
            weft_text_append(text, &c, 1);
    }
    weft_text_printf(text, "\"];\n");
    text->failed |= label->failed;
    weft_text_release(label);
}

static void begin_edge(const weft_graph *graph, weft_value from, weft_text *text) {
    int32_t producer = weft_info(graph, from)->producer;
    weft_text_printf(text, "  %c%d -> ", producer < 0 ? 'v' : 'n', producer < 0 ? from : producer);
}

static void dump_dot_node(const weft_graph *graph, size_t index, weft_text *text) {
    const weft_node *node = &graph->nodes.items[index];
    weft_text label = {0};
    weft_text_printf(&label, "%s%s", node->op->name, node->label ? "\n" : "");
    if (node->label)
        weft_append_printable(&label, node->label);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (node->out[port]) {
            weft_text_printf(&label, "\n");
            print_definition(graph, node->out[port], &label);
        }
    weft_text_printf(text, "  n%zu", index);
    finish_statement(&label, node->op->collective ? "style=filled, fillcolor=orange, " : "", text);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (node->in[port]) {
            begin_edge(graph, node->in[port], text);
            weft_text_printf(text, "n%zu [label=\"%s\"];\n", index, node->op->inputs[port].name);
        }
}

static void dump_dot(const weft_graph *graph, weft_text *text) {
    weft_text label = {0};
    weft_text_printf(text, "digraph weft {\n  node [shape=box];\n");
    for (size_t i = 0; i < graph->sources.count; i++) {
        weft_text_printf(text, "  v%d", graph->sources.items[i]);
        print_definition(graph, graph->sources.items[i], &label);
        finish_statement(&label, "shape=ellipse, ", text);
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        dump_dot_node(graph, i, text);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        weft_text_printf(text, "  o%zu", i);
        weft_append_printable(&label, graph->outputs.items[i].name);
        finish_statement(&label, "shape=ellipse, peripheries=2, ", text);
        begin_edge(graph, graph->outputs.items[i].value, text);
        weft_text_printf(text, "o%zu;\n", i);
    }
    weft_text_printf(text, "}\n");
}

weft_status weft_graph_dump(const weft_graph *graph, weft_dump_format format, char **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(graph);
    WEFT_EXPECT((unsigned)format <= WEFT_DUMP_DOT, WEFT_E_INVALID, "%d is no weft_dump_format",
                (int)format);
    WEFT_RETURN_IF(weft_status_copy(graph->error));
    weft_text text = {0};
    (format == WEFT_DUMP_DOT ? dump_dot : dump_text)(graph, &text);
    return weft_text_take(&text, out);
}
