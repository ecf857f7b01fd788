#include "runtime/state.h"

#include "runtime/plan.h"
#include "runtime/state_tensor.h"

weft_status weft_state_create(weft_context *context, weft_state **out) {
    weft_state *state = calloc(1, sizeof *state);
    if (!state)
        return weft_out_of_memory();
    state->context = context;
    *out = state;
    return WEFT_OK;
}

static void release_tensor(weft_context *context, weft_state_tensor *tensor) {
    for (int rank = 0; rank < context->ranks; rank++) {
        weft_count_cache(context, rank, tensor->is_paged ? -tensor->shares[rank].bytes : 0);
        weft_memory_release(context, &tensor->shares[rank]);
    }
    free(tensor->shares);
}

void weft_state_destroy(weft_state *state) {
    if (!state)
        return;
    weft_take_turn(state->context);
    for (size_t i = 0; i < state->tensors.count; i++)
        release_tensor(state->context, &state->tensors.items[i]);
    weft_end_turn(state->context);
    free(state->tensors.items);
    weft_table_release(&state->index);
    free(state);
}

int64_t weft_state_bytes(const weft_state *state) {
    int64_t bytes = 0;
    for (size_t i = 0; i < state->tensors.count; i++)
        bytes += state->tensors.items[i].shares[state->context->first_local].bytes;
    return bytes;
}

weft_state_tensor *weft_state_named(const weft_state *state, const char *name) {
    int64_t index = weft_table_get_name(&state->index, name);
    return index < 0 ? NULL : &state->tensors.items[index];
}

weft_status weft_state_add(weft_state *state, const char *name, weft_type type,
                           weft_state_tensor **out) {
    weft_context *context = state->context;
    WEFT_RETURN_IF(WEFT_RESERVE(&state->tensors, state->tensors.count + 1));
    weft_memory *shares = calloc((size_t)context->ranks, sizeof *shares);
    if (!shares)
        return weft_out_of_memory();
    *out = &state->tensors.items[state->tensors.count++];
    **out = (weft_state_tensor){type, shares};
    int64_t bytes = weft_capacity_bytes(&type, context->ranks);
    for (int rank = context->first_local; weft_is_local(context, rank) && bytes; rank++) {
        WEFT_RETURN_IF(weft_memory_alloc(context, rank, bytes, &shares[rank]));
        WEFT_RETURN_IF(
            context->backend->zero(context->rank[rank].queue, shares[rank].address, bytes));
    }
    return weft_table_put_name(&state->index, name, (int64_t)state->tensors.count - 1);
}

weft_status weft_state_find(weft_state *state, const weft_context *context,
                            const weft_value_info *info, const weft_memory **shares) {
    WEFT_EXPECT(state->context == context, WEFT_E_INVALID, "it belongs to another context");
    weft_state_tensor *tensor = weft_state_named(state, info->name);
    if (!tensor)
        WEFT_RETURN_IF(weft_state_add(state, info->name, info->type, &tensor));
    weft_type offered = tensor->type;
    if (tensor->is_paged)
        offered.dims[0] = info->type.dims[0];
    WEFT_EXPECT(offered.dtype == info->type.dtype && weft_same_shape(&offered, &info->type) &&
                    weft_same_placement(offered.placement, info->type.placement),
                WEFT_E_SHAPE, "it is %s, but this plan needs %s, split alike",
                weft_name_type(&tensor->type).text, weft_name_type(&info->type).text);
    *shares = tensor->shares;
    return WEFT_OK;
}
