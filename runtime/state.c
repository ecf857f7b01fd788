#include "runtime/state.h"

#include "base/table.h"
#include "graph/builder.h"
#include "runtime/plan.h"

typedef struct state_tensor {
    weft_type type;
    weft_memory *shares; /* Per rank. */
} state_tensor;

struct weft_state {
    weft_context *context;
    WEFT_ARRAY(state_tensor) tensors;
    weft_table index;
};

weft_value weft_graph_state(weft_graph *graph, const char *name, weft_dtype dtype,
                            const int64_t *shape, int rank, int split_axis) {
    weft_value_info info = {
        .name = name, .origin = WEFT_FROM_STATE, .type = {dtype, rank}, .split_axis = split_axis};
    return weft_graph_add_source(graph, info, shape);
}

weft_status weft_state_create(weft_context *context, weft_state **out) {
    weft_state *state = calloc(1, sizeof *state);
    if (!state)
        return weft_out_of_memory();
    state->context = context;
    *out = state;
    return WEFT_OK;
}

void weft_state_destroy(weft_state *state) {
    if (!state)
        return;
    for (size_t i = 0; i < state->tensors.count; i++) {
        for (int rank = 0; rank < state->context->ranks; rank++)
            weft_memory_release(state->context, &state->tensors.items[i].shares[rank]);
        free(state->tensors.items[i].shares);
    }
    free(state->tensors.items);
    weft_table_release(&state->index);
    free(state);
}

static weft_status add_tensor(weft_state *state, const weft_value_info *info) {
    weft_context *context = state->context;
    WEFT_RETURN_IF(WEFT_RESERVE(&state->tensors, state->tensors.count + 1));
    weft_memory *shares = calloc((size_t)context->ranks, sizeof *shares);
    if (!shares)
        return weft_out_of_memory();
    state->tensors.items[state->tensors.count++] = (state_tensor){info->type, shares};
    int64_t bytes = weft_capacity_bytes(&info->type, context->ranks);
    for (int rank = context->first_local; weft_is_local(context, rank) && bytes; rank++) {
        WEFT_RETURN_IF(weft_memory_alloc(context, rank, bytes, &shares[rank]));
        WEFT_RETURN_IF(
            context->backend->zero(context->rank[rank].queue, shares[rank].address, bytes));
    }
    return weft_table_put_name(&state->index, info->name, (int64_t)state->tensors.count - 1);
}

weft_status weft_state_find(weft_state *state, const weft_context *context,
                            const weft_value_info *info, const weft_memory **shares) {
    WEFT_EXPECT(state->context == context, WEFT_E_INVALID, "it belongs to another context");
    if (weft_table_get_name(&state->index, info->name) < 0)
        WEFT_RETURN_IF(add_tensor(state, info));
    const state_tensor *tensor =
        &state->tensors.items[weft_table_get_name(&state->index, info->name)];
    WEFT_EXPECT(tensor->type.dtype == info->type.dtype &&
                    weft_same_shape(&tensor->type, &info->type) &&
                    weft_same_placement(tensor->type.placement, info->type.placement),
                WEFT_E_SHAPE, "it is %s, but this plan needs %s, split alike",
                weft_name_type(&tensor->type).text, weft_name_type(&info->type).text);
    *shares = tensor->shares;
    return WEFT_OK;
}
