/* The public calls that add a node, from arguments that name its ports and attributes. */
#include "base/limits.h"
#include "base/text.h"
#include "graph/builder.h"

#include <math.h>
#include <string.h>

static weft_status read_choice(const weft_attr_info *info, const weft_arg *arg, weft_attr *attr) {
    for (int i = 0; arg->kind == WEFT_ARG_TEXT && arg->text && info->choices[i]; i++)
        if (strcmp(info->choices[i], arg->text) == 0) {
            attr->integer = i;
            return WEFT_OK;
        }
    weft_text list = {0};
    for (int i = 0; info->choices[i]; i++)
        weft_text_printf(&list, "%s\"%s\"", i ? " or " : "", info->choices[i]);
    weft_status status = WEFT_FAIL(WEFT_E_INVALID, "must be %s", list.items ? list.items : "");
    weft_text_release(&list);
    return status;
}

static weft_status read_attr(weft_graph *graph, const weft_attr_info *info, const weft_arg *arg,
                             weft_attr *attr) {
    WEFT_EXPECT(!attr->given, WEFT_E_INVALID, "given twice");
    attr->given = true;
    switch (info->kind) {
    case WEFT_ATTR_INT:
        WEFT_EXPECT(arg->kind == WEFT_ARG_INT, WEFT_E_INVALID, "must be an integer");
        attr->integer = arg->integer;
        return WEFT_OK;
    case WEFT_ATTR_FLAG:
        WEFT_EXPECT(arg->kind == WEFT_ARG_BOOL, WEFT_E_INVALID, "must be true or false");
        attr->integer = arg->integer != 0;
        return WEFT_OK;
    case WEFT_ATTR_FLOAT:
        attr->real = arg->kind == WEFT_ARG_INT ? (double)arg->integer : arg->real;
        WEFT_EXPECT((arg->kind == WEFT_ARG_INT || arg->kind == WEFT_ARG_FLOAT) &&
                        isfinite((float)attr->real),
                    WEFT_E_INVALID, "must be a number that is finite in f32");
        return WEFT_OK;
    case WEFT_ATTR_CHOICE:
        return read_choice(info, arg, attr);
    case WEFT_ATTR_DTYPE:
        attr->integer = weft_dtype_from_name(arg->kind == WEFT_ARG_TEXT ? arg->text : NULL);
        WEFT_EXPECT(weft_is_float((weft_dtype)attr->integer), WEFT_E_INVALID,
                    "must be \"f32\", \"f16\" or \"bf16\"");
        return WEFT_OK;
    default:
        WEFT_EXPECT(arg->kind == WEFT_ARG_INTS && arg->integer >= 0 && (arg->list || !arg->integer),
                    WEFT_E_INVALID, "must be a list of integers");
        if (info->kind == WEFT_ATTR_SHAPE)
            WEFT_RETURN_IF(weft_check_shape(graph, arg->list, arg->integer, true));
        attr->integer = arg->integer;
        attr->list = weft_graph_keep(graph, arg->list, (size_t)arg->integer * sizeof *arg->list);
        return WEFT_OK;
    }
}

static weft_status read_arg(weft_graph *graph, const weft_arg *arg, weft_node *node) {
    WEFT_EXPECT(arg->name, WEFT_E_INVALID, "an argument has no name");
    if (arg->kind != WEFT_ARG_VALUE) {
        int index = weft_op_attr(node->op, arg->name);
        WEFT_EXPECT(index >= 0 && (!node->op->attrs[index].internal || graph->allows_internal),
                    WEFT_E_INVALID, "unknown attribute \"%s\"", arg->name);
        return weft_status_wrap(read_attr(graph, &node->op->attrs[index], arg, &node->attrs[index]),
                                "attribute \"%s\"", arg->name);
    }
    int port = weft_op_input(node->op, arg->name);
    WEFT_EXPECT(port >= 0 && (!node->op->inputs[port].internal || graph->allows_internal),
                WEFT_E_INVALID, "unknown input port \"%s\"", arg->name);
    WEFT_EXPECT(!node->in[port], WEFT_E_INVALID, "input \"%s\" is given twice", arg->name);
    if (arg->integer != WEFT_NO_VALUE)
        WEFT_RETURN_IF(
            weft_status_wrap(weft_check_value(graph, arg->integer), "input \"%s\"", arg->name));
    node->in[port] = (weft_value)arg->integer;
    return WEFT_OK;
}

static weft_status read_node(weft_graph *graph, const weft_arg *args, size_t count,
                             weft_node *node) {
    WEFT_EXPECT(args || !count, WEFT_E_INVALID, "its %zu arguments are null", count);
    for (size_t i = 0; i < count; i++)
        WEFT_RETURN_IF(read_arg(graph, &args[i], node));
    for (int i = 0; i < WEFT_MAX_ATTRS; i++)
        WEFT_EXPECT(!node->op->attrs[i].required || node->attrs[i].given, WEFT_E_INVALID,
                    "attribute \"%s\" is missing", node->op->attrs[i].name);
    return weft_node_check_ports(node);
}

weft_value weft_graph_apply(weft_graph *graph, const char *op, const weft_arg *args, size_t count) {
    if (!weft_graph_note(graph,
                         weft_check_room(graph, graph->nodes.count, WEFT_MAX_NODES, "nodes")))
        return WEFT_NO_VALUE;
    const weft_op *entry = weft_op_find(op);
    if (!entry || (entry->internal && !graph->allows_internal)) {
        weft_graph_note(graph, WEFT_FAIL(WEFT_E_INVALID, "unknown operator \"%s\"", op ? op : ""));
        return WEFT_NO_VALUE;
    }
    weft_node node = weft_node_of(entry);
    weft_status status = weft_status_wrap(read_node(graph, args, count, &node), "%s", op);
    weft_graph_note(graph, graph->label ? weft_status_wrap(status, "%s", graph->label) : status);
    return weft_graph_add_node(graph, node);
}

static weft_status find_result(const weft_graph *graph, weft_value sibling, const char *name,
                               int *port) {
    WEFT_RETURN_IF(weft_check_value(graph, sibling));
    const weft_node *node = weft_producer(graph, sibling);
    WEFT_EXPECT(node, WEFT_E_INVALID, "value %d is not the result of a node", sibling);
    *port = weft_op_output(node->op, name);
    WEFT_EXPECT(*port >= 0, WEFT_E_INVALID, "%s: unknown output port \"%s\"", node->op->name,
                name ? name : "");
    return WEFT_OK;
}

weft_value weft_graph_result(weft_graph *graph, weft_value sibling, const char *port) {
    int index = 0;
    if (!weft_graph_note(graph, find_result(graph, sibling, port, &index)))
        return WEFT_NO_VALUE;
    return weft_graph_want(graph, (size_t)weft_info(graph, sibling)->producer, index);
}
