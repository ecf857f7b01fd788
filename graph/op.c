/* Looking things up in the operator table, and the rules that entries may leave out. */
#include "graph/op.h"

#include "base/quantised.h"

#include <string.h>

static const weft_op *const table[] = {
#define WEFT_OP(name) &weft_op_##name,
#include "generated/op_list.h" // NOLINT(readability-duplicate-include): it expands differently here.
#undef WEFT_OP
};

const weft_op *weft_op_find(const char *name) {
    for (size_t i = 0; name && i < WEFT_COUNT(table); i++)
        if (strcmp(table[i]->name, name) == 0)
            return table[i];
    return NULL;
}

static int find_port(const weft_port_info *ports, int count, const char *name) {
    for (int i = 0; name && i < count && ports[i].name; i++)
        if (strcmp(ports[i].name, name) == 0)
            return i;
    return -1;
}

int weft_op_input(const weft_op *op, const char *name) {
    return find_port(op->inputs, WEFT_MAX_INPUTS, name);
}

int weft_op_output(const weft_op *op, const char *name) {
    return find_port(op->outputs, WEFT_MAX_OUTPUTS, name);
}

int weft_op_attr(const weft_op *op, const char *name) {
    for (int i = 0; name && i < WEFT_MAX_ATTRS && op->attrs[i].name; i++)
        if (strcmp(op->attrs[i].name, name) == 0)
            return i;
    return -1;
}

weft_status weft_node_check_ports(const weft_node *node) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_port_info *info = &node->op->inputs[port];
        WEFT_EXPECT(info->name || !node->in[port], WEFT_E_INVALID, "it has too many inputs");
        WEFT_EXPECT(!info->name || info->optional || node->in[port], WEFT_E_INVALID,
                    "input \"%s\" is missing", info->name);
    }
    return WEFT_OK;
}

bool weft_call_is_empty(const weft_call *call) {
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (weft_type_bytes(&call->out[port]) > 0)
            return false;
    return true;
}

void weft_store_output(const weft_call *call, const weft_buffers *buffers, int port,
                       const double *values) {
    const weft_type *type = &call->out[port];
    for (int64_t i = 0, count = type->dtype ? weft_elements(type) : 0; i < count; i++)
        weft_store(type->dtype, buffers->out[port], i, values[i]);
}

int64_t weft_call_bytes(const weft_call *call) {
    int64_t bytes = 0;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        weft_dtype stored = call->storage[port] ? call->storage[port] : call->in[port].dtype;
        bytes += weft_stored_bytes(stored, weft_rows(&call->in[port]), weft_width(&call->in[port]));
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        bytes += weft_type_bytes(&call->out[port]);
    return bytes;
}

weft_cost weft_call_cost(const weft_call *call, const void *const *in) {
    static const void *const unknown[WEFT_MAX_INPUTS] = {0};
    const weft_op *op = call->node->op;
    if (op->is_view)
        return (weft_cost){0};
    if (op->cost)
        return op->cost(call, in ? in : unknown);
    if (op->pieces)
        return (weft_cost){.bytes = 2 * weft_type_bytes(&call->out[0])};
    return (weft_cost){weft_elements(&call->out[0]), weft_call_bytes(call)};
}
