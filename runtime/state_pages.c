/* States whose first axis counts pages: growing them, and moving pages. */
#include "base/clock.h"
#include "runtime/consensus.h"
#include "runtime/state_call.h"
#include "runtime/state_tensor.h"

#include <assert.h>

void weft_count_cache(weft_context *context, int rank, int64_t change) {
    if (!change)
        return;
    int64_t bytes = context->rank[rank].cache_bytes += change;
    weft_trace_count(context->trace, "cache", rank, weft_now_ns(), bytes);
}

static weft_type type_of(const weft_context *context, const weft_paged_tensor *tensor,
                         int64_t pages) {
    weft_type type = {.dtype = tensor->dtype, .rank = 1 + WEFT_PAGE_RANK, .dims = {pages}};
    memcpy(type.dims + 1, tensor->page_shape, sizeof tensor->page_shape);
    if (context->ranks > 1)
        type.placement = (weft_placement){WEFT_SPLIT, WEFT_SLOT_AXIS, WEFT_CONTIGUOUS};
    return type;
}

/* A rank's share is replaced by itself, so the old and the new memory of only one exist at once. */
static weft_status resize_share(weft_context *context, int rank, int64_t bytes,
                                weft_memory *share) {
    if (bytes == 0)
        weft_memory_release(context, share);
    if (share->bytes == bytes)
        return WEFT_OK;
    const weft_backend *backend = context->backend;
    weft_queue *queue = context->rank[rank].queue;
    weft_memory grown = {0};
    WEFT_RETURN_IF(weft_memory_alloc(context, rank, bytes, &grown));
    weft_block old = weft_flat_block(weft_min(share->bytes, bytes));
    weft_status status = backend->zero(queue, grown.address, bytes);
    if (!status && share->bytes)
        status = backend->copy(queue, WEFT_ON_DEVICE, grown.address, share->address, &old);
    status = weft_status_first(status, backend->finish(queue));
    if (status) {
        weft_memory_release(context, &grown);
        return status;
    }
    weft_memory_release(context, share);
    *share = grown;
    return WEFT_OK;
}

static weft_status resize_tensor(weft_state *state, const weft_paged_tensor *wanted,
                                 int64_t pages) {
    weft_context *context = state->context;
    weft_state_tensor *tensor = weft_state_named(state, wanted->name);
    weft_type type = type_of(context, wanted, pages);
    WEFT_RETURN_IF(weft_type_check_size(&type));
    if (!tensor)
        WEFT_RETURN_IF(weft_state_add(state, wanted->name, type_of(context, wanted, 0), &tensor));
    tensor->is_paged = true;
    int64_t bytes = weft_capacity_bytes(&type, context->ranks);
    for (int rank = context->first_local; weft_is_local(context, rank); rank++) {
        int64_t before = tensor->shares[rank].bytes;
        WEFT_RETURN_IF(resize_share(context, rank, bytes, &tensor->shares[rank]));
        weft_count_cache(context, rank, tensor->shares[rank].bytes - before);
    }
    tensor->type.dims[0] = pages;
    return WEFT_OK;
}

weft_status weft_state_grow(weft_state *state, const weft_paged_tensor *tensors, size_t count,
                            int64_t pages) {
    WEFT_EXPECT(state->context->has_devices, WEFT_E_INVALID,
                "the context has only a target, and so no memory");
    WEFT_RETURN_IF(weft_state_call_begin(state->context));
    weft_status status = WEFT_OK;
    const weft_state_tensor *first = count ? weft_state_named(state, tensors[0].name) : NULL;
    int64_t before = first ? first->type.dims[0] : 0, bytes = 0;
    for (size_t i = 0; i < count && !status; i++)
        status = resize_tensor(state, &tensors[i], weft_max(pages, before));
    for (size_t i = count; status && i-- > 0;) {
        weft_type page = type_of(state->context, &tensors[i], 1);
        bytes += weft_capacity_bytes(&page, state->context->ranks);
        weft_status_free(resize_tensor(state, &tensors[i], before));
    }
    status = weft_status_wrap(status, "%.1f MB for each rank", (double)bytes * (double)pages / 1e6);
    return weft_state_call_end(state->context, "growing a cache", status);
}

/* One page of a tensor, and what each rank holds of it. */
typedef struct page_view {
    weft_context *context;
    const weft_state_tensor *tensor;
    weft_type type;
    int64_t share_bytes;
} page_view;

static page_view view_of(const weft_state *state, const weft_paged_tensor *tensor) {
    page_view view = {state->context, weft_state_named(state, tensor->name),
                      type_of(state->context, tensor, 1)};
    view.share_bytes = weft_capacity_bytes(&view.type, view.context->ranks);
    return view;
}

static weft_address address_of(const page_view *view, int rank, int32_t page) {
    assert(page >= 0 && page < view->tensor->type.dims[0]);
    return view->tensor->shares[rank].address + (weft_address)(page * view->share_bytes);
}

static weft_status copy_share(const page_view *view, int rank, weft_direction direction,
                              weft_address to, weft_address from) {
    weft_block block = weft_flat_block(view->share_bytes);
    return view->context->backend->copy(view->context->rank[rank].queue, direction, to, from,
                                        &block);
}

weft_status weft_state_copy_page(weft_state *state, const weft_paged_tensor *tensors, size_t count,
                                 int32_t to, int32_t from) {
    weft_status status = WEFT_OK;
    weft_context *context = state->context;
    WEFT_RETURN_IF(weft_state_call_begin(context));
    for (size_t i = 0; i < count; i++) {
        page_view view = view_of(state, &tensors[i]);
        for (int rank = context->first_local; weft_is_local(context, rank); rank++)
            WEFT_TRY(copy_share(&view, rank, WEFT_ON_DEVICE, address_of(&view, rank, to),
                                address_of(&view, rank, from)));
    }
done:
    return weft_state_call_end(context, "copying a page", weft_await_ranks(context, status));
}

/* Between whole pages and one rank's shares of them, both packed and on the host. */
static void repack(const page_view *view, int rank, int64_t pages, bool to_shares, char *to,
                   const char *from) {
    weft_type type = view->type;
    type.dims[0] = pages;
    weft_block blocks[2];
    weft_share_blocks(&type, rank, view->context->ranks, blocks);
    for (int run = 0; run < 2; run++) {
        weft_block block = to_shares ? blocks[run] : weft_block_reversed(blocks[run]);
        weft_block_copy(to, from, &block);
    }
}

static weft_status move_shares(const page_view *view, int rank, weft_direction direction,
                               const int32_t *pages, int64_t count, char *shares) {
    weft_status status = WEFT_OK;
    for (int64_t i = 0; i < count && !status; i++) {
        weft_address device = address_of(view, rank, pages[i]);
        weft_address host = (uintptr_t)(shares + i * view->share_bytes);
        status = direction == WEFT_TO_HOST ? copy_share(view, rank, direction, host, device)
                                           : copy_share(view, rank, direction, device, host);
    }
    return weft_await_ranks(view->context, status);
}

weft_status weft_state_fetch(weft_state *state, const weft_paged_tensor *tensor,
                             const int32_t *pages, int64_t count, void *out) {
    weft_status status = WEFT_OK;
    weft_context *context = state->context;
    page_view view = view_of(state, tensor);
    bool is_first = weft_context_is_first(context);
    char *shares = NULL;
    WEFT_RETURN_IF(weft_state_call_begin(context));
    WEFT_TRY(weft_check_cancelled(context));
    WEFT_ALLOC(shares, (size_t)(count * view.share_bytes));
    for (int rank = 0; rank < context->ranks; rank++) {
        bool is_local = weft_is_local(context, rank);
        if (is_local)
            WEFT_TRY(move_shares(&view, rank, WEFT_TO_HOST, pages, count, shares));
        if (is_local != is_first)
            WEFT_TRY(weft_hand_to_first(context, rank, shares, count * view.share_bytes));
        if (is_first)
            repack(&view, rank, count, false, out, shares);
    }
done:
    free(shares);
    return weft_state_call_end(context, "fetching pages", status);
}

weft_status weft_state_store(weft_state *state, const weft_paged_tensor *tensor,
                             const int32_t *pages, int64_t count, const void *data) {
    weft_status status = WEFT_OK;
    weft_context *context = state->context;
    page_view view = view_of(state, tensor);
    char *shares = NULL;
    WEFT_RETURN_IF(weft_state_call_begin(context));
    WEFT_TRY(weft_check_cancelled(context));
    WEFT_ALLOC(shares, (size_t)(count * view.share_bytes));
    for (int rank = context->first_local; weft_is_local(context, rank); rank++) {
        repack(&view, rank, count, true, shares, data);
        WEFT_TRY(move_shares(&view, rank, WEFT_TO_DEVICE, pages, count, shares));
    }
done:
    free(shares);
    return weft_state_call_end(context, "storing pages", status);
}
