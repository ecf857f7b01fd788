/* The verifier: all that later stages take for granted. */
#include "base/table.h"
#include "graph/graph.h"

typedef enum standing {
    UNDEFINED,
    DEFINED,
    LIVE_STATE,
    OLD_STATE, /* Its memory now holds a later version. */
} standing;

static weft_status claim_name(weft_table *names, const char *name, const char *what) {
    WEFT_EXPECT(weft_table_get_name(names, name) < 0, WEFT_E_INVALID, "%s \"%s\" is defined twice",
                what, name);
    return weft_table_put_name(names, name, 0);
}

static weft_status check_read(standing value, const char *role, const char *name) {
    WEFT_EXPECT(value != UNDEFINED, WEFT_E_INVALID, "%s \"%s\" is read before it is defined", role,
                name);
    WEFT_EXPECT(value != OLD_STATE, WEFT_E_INVALID,
                "%s \"%s\" is a version of a state that has since been updated", role, name);
    return WEFT_OK;
}

static weft_status check_flow(const weft_graph *graph, const weft_node *node, standing *values,
                              weft_table *names) {
    WEFT_RETURN_IF(weft_node_check_ports(node));
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (node->in[port])
            WEFT_RETURN_IF(
                check_read(values[node->in[port]], "input", node->op->inputs[port].name));
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        if (!node->out[port])
            continue;
        const weft_value_info *info = weft_info(graph, node->out[port]);
        WEFT_EXPECT(
            values[node->out[port]] == UNDEFINED && info->producer == node - graph->nodes.items,
            WEFT_E_INVALID, "output \"%s\" belongs to another node", node->op->outputs[port].name);
        values[node->out[port]] = DEFINED;
        if (info->name)
            WEFT_RETURN_IF(claim_name(names, info->name, "value"));
    }
    bool on_state = values[node->in[0]] == LIVE_STATE;
    WEFT_EXPECT(!node->op->is_view || !on_state, WEFT_E_INVALID, "a state cannot have a view");
    if (node->op->updates_state) {
        WEFT_EXPECT(on_state, WEFT_E_INVALID, "input \"%s\" must be a state",
                    node->op->inputs[0].name);
        values[node->in[0]] = OLD_STATE;
        values[node->out[0]] = LIVE_STATE;
    }
    return WEFT_OK;
}

static weft_status check_types(const weft_graph *graph, const weft_node *node,
                               const weft_typing *typing) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        WEFT_EXPECT(!node->in[port] ||
                        weft_same_placement(weft_type_of(graph, node->in[port])->placement,
                                            typing->want[port]),
                    WEFT_E_INVALID, "input \"%s\" is not placed as the operator needs it",
                    node->op->inputs[port].name);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        const weft_type *has = weft_type_of(graph, node->out[port]), *due = &typing->out[port];
        WEFT_EXPECT(!node->out[port] || (has->dtype == due->dtype && weft_same_shape(has, due) &&
                                         weft_same_placement(has->placement, due->placement)),
                    WEFT_E_SHAPE, "output \"%s\" has a type or placement other than its rule's",
                    node->op->outputs[port].name);
    }
    return WEFT_OK;
}

weft_status weft_graph_verify(const weft_graph *graph) {
    weft_status status = WEFT_OK;
    standing *values = NULL;
    weft_table names = {0}, output_names = {0};
    WEFT_TRY(weft_status_copy(graph->error));
    WEFT_ALLOC(values, graph->values.count);
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        values[graph->sources.items[i]] = info->origin == WEFT_FROM_STATE ? LIVE_STATE : DEFINED;
        WEFT_TRY(claim_name(&names, info->name, "value"));
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        WEFT_TRY(weft_node_wrap(check_flow(graph, node, values, &names), graph, node));
        if (graph->bound) {
            weft_typing typing;
            WEFT_TRY(weft_node_infer(graph, node, &typing));
            WEFT_TRY(weft_node_wrap(check_types(graph, node, &typing), graph, node));
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const weft_named_value *output = &graph->outputs.items[i];
        WEFT_TRY(check_read(values[output->value], "output", output->name));
        WEFT_TRY(claim_name(&output_names, output->name, "output"));
        WEFT_REQUIRE(!weft_is_partial(weft_type_of(graph, output->value)->placement),
                     WEFT_E_INVALID, "output \"%s\" is only a partial result", output->name);
    }
done:
    free(values);
    weft_table_release(&names);
    weft_table_release(&output_names);
    return status;
}
