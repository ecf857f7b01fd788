/* The public calls that read a graph. */
#include "graph/graph.h"

const char *weft_graph_parameter_name(const weft_graph *graph, size_t index) {
    return index < graph->parameters.count ? weft_info(graph, graph->parameters.items[index])->name
                                           : NULL;
}

const char *weft_graph_dim_name(const weft_graph *graph, size_t index, bool *sequence) {
    if (index >= graph->symbols.count)
        return NULL;
    if (sequence)
        *sequence = graph->symbols.items[index].sequence;
    return graph->symbols.items[index].name;
}

size_t weft_graph_node_count(const weft_graph *graph) {
    return graph->nodes.count;
}

const char *weft_graph_node_op(const weft_graph *graph, size_t node) {
    return node < graph->nodes.count ? graph->nodes.items[node].op->name : NULL;
}

weft_arg weft_node_attr(const weft_node *node, int index) {
    static const weft_arg_kind kinds[] = {
        [WEFT_ATTR_INT] = WEFT_ARG_INT,     [WEFT_ATTR_FLAG] = WEFT_ARG_BOOL,
        [WEFT_ATTR_FLOAT] = WEFT_ARG_FLOAT, [WEFT_ATTR_CHOICE] = WEFT_ARG_TEXT,
        [WEFT_ATTR_DTYPE] = WEFT_ARG_TEXT,  [WEFT_ATTR_INTS] = WEFT_ARG_INTS,
        [WEFT_ATTR_SHAPE] = WEFT_ARG_INTS,  [WEFT_ATTR_EXPR] = WEFT_ARG_TEXT,
    };
    const weft_attr_info *info = &node->op->attrs[index];
    const weft_attr *attr = &node->attrs[index];
    weft_arg arg = {info->name, kinds[info->kind], attr->integer, attr->real, "", attr->list};
    if (info->kind == WEFT_ATTR_CHOICE)
        arg.text = info->choices[attr->integer];
    if (info->kind == WEFT_ATTR_DTYPE)
        arg.text = weft_dtype_name((weft_dtype)attr->integer);
    return arg;
}

bool weft_graph_node_arg(const weft_graph *graph, size_t node, const char *name, weft_arg *out) {
    if (node >= graph->nodes.count)
        return false;
    const weft_node *entry = &graph->nodes.items[node];
    int attr = weft_op_attr(entry->op, name);
    if (attr >= 0) {
        *out = weft_node_attr(entry, attr);
        return entry->attrs[attr].given || !entry->op->attrs[attr].derived;
    }
    int input = weft_op_input(entry->op, name), output = weft_op_output(entry->op, name);
    weft_value value = input >= 0    ? weft_graph_current(graph, entry->in[input])
                       : output >= 0 ? entry->out[output]
                                     : WEFT_NO_VALUE;
    *out = (weft_arg){.name = name, .kind = WEFT_ARG_VALUE, .integer = value};
    return value != WEFT_NO_VALUE;
}

static bool has_value(const weft_graph *graph, weft_value value) {
    return value > 0 && (size_t)value < graph->values.count;
}

int64_t weft_graph_producer(const weft_graph *graph, weft_value value) {
    return has_value(graph, value) ? weft_info(graph, value)->producer : -1;
}

int weft_graph_value_type(const weft_graph *graph, weft_value value, weft_dtype *dtype,
                          int64_t shape[WEFT_MAX_RANK]) {
    if (!graph->bound || !has_value(graph, value))
        return -1;
    const weft_type *type = weft_type_of(graph, value);
    *dtype = type->dtype;
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = type->dims[axis];
    return type->rank;
}
