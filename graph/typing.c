/* Types: binding symbols, inferring a node's results, and the view from one rank. */
#include "graph/graph.h"
#include "graph/sharding.h"

weft_status weft_node_infer(const weft_graph *graph, const weft_node *node, weft_typing *typing) {
    weft_type in[WEFT_MAX_INPUTS];
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        in[port] = *weft_type_of(graph, node->in[port]);
    *typing = (weft_typing){0};
    weft_status status = node->op->infer(node, in, typing->out);
    for (int port = 0; port < WEFT_MAX_OUTPUTS && !status; port++)
        status = weft_type_check_size(&typing->out[port]);
    if (status)
        return weft_node_wrap(status, graph, node);

    weft_sharding sharding = {.node = node, .in = in, .out = typing->out};
    (node->op->shard ? node->op->shard : weft_shard_tokens)(&sharding);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        typing->want[port] = sharding.want[port];
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        typing->out[port].placement = sharding.result[port];
    return WEFT_OK;
}

weft_status weft_node_retype(weft_graph *graph, const weft_node *node) {
    weft_typing typing;
    WEFT_RETURN_IF(weft_node_infer(graph, node, &typing));
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (node->out[port])
            weft_info(graph, node->out[port])->type = typing.out[port];
    return WEFT_OK;
}

static void bind_dims(int64_t *dims, int64_t count, const int64_t *sizes) {
    for (int axis = 0; axis < count; axis++)
        if (dims[axis] < -1)
            dims[axis] = sizes[weft_dim_symbol(dims[axis])];
}

static weft_status bind_source(const weft_graph *graph, weft_value_info *info,
                               const int64_t *sizes) {
    /* An input is shared out along its first sequence dim. */
    for (int axis = info->type.rank - 1; axis >= 0 && info->origin == WEFT_FROM_INPUT; axis--) {
        int64_t dim = info->type.dims[axis];
        if (dim < -1 && graph->symbols.items[weft_dim_symbol(dim)].sequence)
            info->split_axis = axis;
    }
    bind_dims(info->type.dims, info->type.rank, sizes);
    return weft_status_wrap(weft_type_check_size(&info->type), "input \"%s\"", info->name);
}

weft_status weft_graph_bind(weft_graph *graph, const int64_t *sizes) {
    for (size_t i = 0; i < graph->sources.count; i++)
        WEFT_RETURN_IF(bind_source(graph, weft_info(graph, graph->sources.items[i]), sizes));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        weft_node *node = &graph->nodes.items[i];
        for (int index = 0; index < WEFT_MAX_ATTRS; index++) {
            weft_attr *attr = &node->attrs[index];
            if (node->op->attrs[index].kind != WEFT_ATTR_SHAPE)
                continue;
            int64_t *dims =
                weft_graph_keep(graph, attr->list, (size_t)attr->integer * sizeof *dims);
            if (!dims)
                return weft_out_of_memory();
            bind_dims(dims, attr->integer, sizes);
            attr->list = dims;
        }
        WEFT_RETURN_IF(weft_node_retype(graph, node));
    }
    graph->bound = true;
    return WEFT_OK;
}

void weft_node_call(const weft_graph *graph, const weft_node *node, int rank, int ranks,
                    weft_call *call) {
    *call = (weft_call){.node = node, .rank = rank, .ranks = ranks};
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        if (!node->in[port])
            continue;
        call->global_in[port] = weft_type_of(graph, node->in[port]);
        call->in[port] = weft_local_type(call->global_in[port], rank, ranks);
        call->storage[port] = weft_info(graph, node->in[port])->storage;
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        if (!node->out[port])
            continue;
        call->global_out[port] = weft_type_of(graph, node->out[port]);
        call->out[port] = weft_local_type(call->global_out[port], rank, ranks);
    }
}
