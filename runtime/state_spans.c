/* States that are rows of numbers, such as an optimizer's: declaring, writing and reading them. */
#include "runtime/consensus.h"
#include "runtime/state_call.h"
#include "runtime/state_tensor.h"

#include <assert.h>

weft_status weft_state_declare(weft_state *state, const char *name, weft_state_type given) {
    weft_context *context = state->context;
    WEFT_EXPECT(context->has_devices, WEFT_E_INVALID,
                "the context has only a target, and so no memory");
    weft_type type = {given.dtype, given.rank};
    for (int axis = 0; axis < given.rank; axis++)
        type.dims[axis] = given.dims[axis];
    if (given.split_axis >= 0 && context->ranks > 1)
        type.placement = (weft_placement){WEFT_SPLIT, given.split_axis,
                                          given.by_class ? WEFT_ALIGNED : WEFT_CONTIGUOUS};
    weft_state_tensor *tensor = NULL;
    WEFT_RETURN_IF(weft_state_call_begin(context));
    return weft_state_call_end(context, "declaring a state",
                               weft_state_add(state, name, type, &tensor));
}

/* The copy that takes what a rank holds of a span from the host to the rank's share. */
static weft_block block_of(const weft_state *state, const weft_type *type, weft_state_span span,
                           int rank) {
    int axis = type->placement.spread == WEFT_SPLIT ? type->placement.axis : type->rank - 1;
    assert(span.first >= 0 && span.row < weft_dims_product(type, 0, axis) &&
           span.first + span.count <= weft_dims_product(type, axis, type->rank));
    weft_share share = weft_share_of(type, axis, rank, state->context->ranks);
    for (int run = 0; run < 2; run++) {
        share.start[run] *= weft_dims_product(type, axis + 1, type->rank);
        share.count[run] *= weft_dims_product(type, axis + 1, type->rank);
    }
    int64_t begin = weft_share_index(&share, span.first);
    int64_t end = weft_share_index(&share, span.first + span.count);
    int64_t size = (int64_t)weft_dtype_size(type->dtype);
    weft_block block = weft_flat_block((end - begin) * size);
    block.to_offset = (span.row * weft_share_size(&share) + begin) * size;
    block.from_offset = (weft_share_position(&share, begin) - span.first) * size;
    return block;
}

bool weft_state_holds(const weft_state *state, weft_state_span span) {
    const weft_type *type = &weft_state_named(state, span.name)->type;
    bool holds = false;
    for (int rank = state->context->first_local; weft_is_local(state->context, rank); rank++)
        holds |= block_of(state, type, span, rank).row_bytes > 0;
    return holds;
}

weft_status weft_state_write(weft_state *state, weft_state_span span, const void *data) {
    weft_status status = WEFT_OK;
    weft_context *context = state->context;
    const weft_state_tensor *tensor = weft_state_named(state, span.name);
    WEFT_RETURN_IF(weft_state_call_begin(context));
    WEFT_TRY(weft_check_cancelled(context));
    for (int rank = context->first_local; weft_is_local(context, rank); rank++) {
        weft_block block = block_of(state, &tensor->type, span, rank);
        if (block.row_bytes)
            WEFT_TRY(context->backend->copy(context->rank[rank].queue, WEFT_TO_DEVICE,
                                            tensor->shares[rank].address, (uintptr_t)data, &block));
    }
done:
    return weft_state_call_end(context, "writing a state", weft_await_ranks(context, status));
}

weft_status weft_state_read(weft_state *state, weft_state_span span, void *out) {
    weft_status status = WEFT_OK;
    weft_context *context = state->context;
    const weft_state_tensor *tensor = weft_state_named(state, span.name);
    int holders = tensor->type.placement.spread == WEFT_SPLIT ? context->ranks : 1;
    WEFT_RETURN_IF(weft_state_call_begin(context));
    WEFT_TRY(weft_check_cancelled(context));
    for (int rank = 0; rank < holders; rank++) {
        weft_block block = weft_block_reversed(block_of(state, &tensor->type, span, rank));
        bool is_local = weft_is_local(context, rank);
        if (block.row_bytes && is_local)
            WEFT_TRY(weft_await_ranks(context, context->backend->copy(context->rank[rank].queue,
                                                                      WEFT_TO_HOST, (uintptr_t)out,
                                                                      tensor->shares[rank].address,
                                                                      &block)));
        if (block.row_bytes && is_local != weft_context_is_first(context))
            WEFT_TRY(
                weft_hand_to_first(context, rank, (char *)out + block.to_offset, block.row_bytes));
    }
done:
    return weft_state_call_end(context, "reading a state", status);
}
