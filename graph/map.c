#include "graph/map.h"

weft_status weft_broadcast(weft_type *joint, const weft_type *other) {
    weft_type result = *joint;
    result.rank = (int)weft_max(joint->rank, other->rank);
    for (int back = 1; back <= result.rank; back++) {
        int64_t a = back <= joint->rank ? joint->dims[joint->rank - back] : 1;
        int64_t b = back <= other->rank ? other->dims[other->rank - back] : 1;
        WEFT_EXPECT(a == b || a == 1 || b == 1, WEFT_E_SHAPE, "%s and %s do not broadcast",
                    weft_name_type(joint).text, weft_name_type(other).text);
        result.dims[result.rank - back] = a == 1 ? b : a;
    }
    *joint = result;
    return WEFT_OK;
}

void weft_broadcast_strides(const weft_type *from, const weft_type *to, int64_t *strides) {
    int64_t stride = 1;
    for (int back = 1; back <= to->rank; back++) {
        int64_t dim = back <= from->rank ? from->dims[from->rank - back] : 1;
        strides[to->rank - back] = dim == 1 ? 0 : stride;
        stride *= dim;
    }
}

int64_t weft_strided_offset(int64_t index, int rank, const int64_t *dims, const int64_t *strides) {
    int64_t offset = 0;
    for (int axis = rank - 1; axis >= 0; axis--) {
        offset += index % dims[axis] * strides[axis];
        index /= dims[axis];
    }
    return offset;
}

int weft_merge_axes(int rank, int64_t *dims, int64_t *const *strides, int count) {
    int kept = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] == 1)
            continue;
        bool merges = kept > 0;
        for (int walk = 0; walk < count && merges; walk++)
            merges = strides[walk][kept - 1] == strides[walk][axis] * dims[axis];
        int to = merges ? kept - 1 : kept++;
        dims[to] = merges ? dims[to] * dims[axis] : dims[axis];
        for (int walk = 0; walk < count; walk++)
            strides[walk][to] = strides[walk][axis];
    }
    if (kept > 0)
        return kept;
    /* A stride of 1 lets a single element share the kernel of longer runs. */
    dims[0] = 1;
    for (int walk = 0; walk < count; walk++)
        strides[walk][0] = 1;
    return 1;
}

static void pair_operands(const weft_type *x, weft_pairing pairing, weft_map *map) {
    int64_t width = weft_width(x) / 2;
    bool halves = pairing == WEFT_HALVES;
    map->rank = 2;
    map->dims[0] = weft_rows(x);
    map->dims[1] = width;
    map->operand_count = 2;
    for (int i = 0; i < 2; i++)
        map->operands[i] = (struct weft_map_operand){.dtype = x->dtype,
                                                     .offset = halves ? i * width : i,
                                                     .strides = {2 * width, halves ? 1 : 2}};
}

static void broadcast_operands(const weft_call *call, weft_map *map) {
    map->rank = call->out[0].rank;
    for (int axis = 0; axis < map->rank; axis++)
        map->dims[axis] = call->out[0].dims[axis];
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        if (!call->in[port].dtype)
            continue;
        struct weft_map_operand *operand = &map->operands[map->operand_count++];
        operand->port = port;
        operand->dtype = call->in[port].dtype;
        weft_broadcast_strides(&call->in[port], &call->out[0], operand->strides);
    }
}

void weft_call_map(const weft_call *call, weft_map *map) {
    const weft_op *op = call->node->op;
    *map = (weft_map){.dtype = call->out[0].dtype, .rank = 1, .dims = {weft_elements(call->out)}};
    if (op->pairing)
        pair_operands(&call->in[0], op->pairing(call->node), map);
    else if (!op->custom_map || !op->custom_map(call->in, map))
        broadcast_operands(call, map);

    int64_t *strides[WEFT_MAX_INPUTS] = {0};
    int terms[WEFT_MAX_INPUTS] = {0};
    for (int i = 0; i < map->operand_count; i++) {
        strides[i] = map->operands[i].strides;
        terms[i] = weft_expr_input(&map->expr, i);
    }
    map->rank = weft_merge_axes(map->rank, map->dims, strides, map->operand_count);
    weft_expr_finish(&map->expr, op->formula(call->node, &map->expr, terms));
}

weft_status weft_map_reference(const weft_call *call, const weft_buffers *buffers,
                               double (*function)(const weft_node *node, const double *operands)) {
    weft_map map;
    weft_call_map(call, &map);
    int64_t count = weft_elements(&call->out[0]);
    for (int64_t i = 0; i < count; i++) {
        double operands[WEFT_MAX_INPUTS] = {0};
        for (int k = 0; k < map.operand_count; k++) {
            const struct weft_map_operand *from = &map.operands[k];
            int64_t at = from->offset + weft_strided_offset(i, map.rank, map.dims, from->strides);
            operands[k] = weft_load(from->dtype, buffers->in[from->port], at);
        }
        weft_store(map.dtype, buffers->out[0], i, function(call->node, operands));
    }
    return WEFT_OK;
}
