#include "runtime/world/outputs.h"

#include "base/clock.h"
#include "runtime/host.h"
#include "runtime/tensors.h"
#include "runtime/world/trade.h"

typedef struct collection {
    const weft_run *run;
    weft_context *context;
    weft_queue *queue;
    bool *wanted; /* By rank, then by output. */
    weft_trade trade;
    int64_t sent_bytes;
} collection;

static bool is_split(const weft_graph *graph, size_t output) {
    return weft_type_of(graph, graph->outputs.items[output].value)->placement.spread == WEFT_SPLIT;
}

static bool wants(const collection *c, int rank, size_t output) {
    return c->wanted[(size_t)rank * c->run->plan->graph->outputs.count + output];
}

static int64_t share_bytes(const weft_type *type, int rank, int ranks) {
    weft_type local = weft_local_type(type, rank, ranks);
    return weft_type_bytes(&local);
}

static weft_status copy_and_wait(const collection *c, weft_direction direction, weft_address to,
                                 weft_address from, weft_block block) {
    if (!block.rows || !block.row_bytes)
        return WEFT_OK;
    const weft_backend *backend = c->context->backend;
    weft_status status = backend->copy(c->queue, direction, to, from, &block);
    return weft_status_first(status, backend->finish(c->queue));
}

static weft_status put_share(const collection *c, const DLTensor *whole, const weft_type *type,
                             int rank, const char *share) {
    weft_block blocks[2];
    weft_share_blocks(type, rank, c->context->ranks, blocks);
    for (int run = 0; run < 2; run++) {
        weft_block block = weft_block_reversed(blocks[run]);
        if (weft_tensor_on_host(whole))
            weft_block_copy(weft_host_pointer(weft_tensor_address(whole)), share, &block);
        else
            WEFT_RETURN_IF(copy_and_wait(c, WEFT_TO_DEVICE, weft_tensor_address(whole),
                                         (uintptr_t)share, block));
    }
    return WEFT_OK;
}

/* At each step a process sends to the one that far ahead, so it holds one foreign share at most. */
static weft_status collect_one(collection *c, size_t output) {
    weft_status status = WEFT_OK;
    const weft_plan *plan = c->run->plan;
    weft_value value = plan->graph->outputs.items[output].value;
    const weft_type *type = weft_type_of(plan->graph, value);
    int rank = c->context->first_local, ranks = c->context->ranks;
    int64_t own_bytes = share_bytes(type, rank, ranks);
    weft_address own = plan->programs[rank].addresses[plan->owners[value]];
    char *fetched = NULL, *foreign = NULL;
    if (wants(c, rank, output))
        WEFT_ALLOC(foreign, (size_t)weft_capacity_bytes(type, ranks));
    for (int step = 1; step < ranks; step++) {
        int ahead = (rank + step) % ranks, behind = (rank + ranks - step) % ranks;
        if (wants(c, ahead, output) && !fetched && !weft_on_host(c->context)) {
            WEFT_ALLOC(fetched, (size_t)own_bytes);
            WEFT_TRY(copy_and_wait(c, WEFT_TO_HOST, (uintptr_t)fetched, own,
                                   weft_flat_block(own_bytes)));
        }
        if (wants(c, ahead, output)) {
            char *share = fetched ? fetched : weft_host_pointer(own);
            WEFT_TRY(WEFT_PUSH(&c->trade.sends, (weft_parcel){ahead, share, own_bytes}));
            c->sent_bytes += own_bytes;
        }
        if (foreign)
            WEFT_TRY(WEFT_PUSH(&c->trade.receives,
                               (weft_parcel){behind, foreign, share_bytes(type, behind, ranks)}));
        WEFT_TRY(weft_world_trade(c->context->world, &c->trade));
        if (foreign)
            WEFT_TRY(put_share(c, c->run->outputs[output], type, behind, foreign));
    }
done:
    free(fetched);
    free(foreign);
    return weft_status_wrap(status, "collecting the output \"%s\"",
                            plan->graph->outputs.items[output].name);
}

weft_status weft_collect_outputs(const weft_run *run) {
    weft_status status = WEFT_OK;
    weft_context *context = run->plan->context;
    const weft_graph *graph = run->plan->graph;
    size_t count = graph->outputs.count;
    collection c = {run, context, context->rank[context->first_local].queue};
    int64_t begin = weft_now_ns();
    bool *own = NULL, any_split = false;
    WEFT_ALLOC(own, count);
    for (size_t i = 0; i < count; i++) {
        own[i] = run->outputs[i] && is_split(graph, i);
        any_split |= is_split(graph, i);
    }
    if (!any_split)
        goto done;
    WEFT_ALLOC(c.wanted, count * (size_t)context->ranks);
    WEFT_TRY(
        weft_world_meet(context->world, "collecting outputs", own, count * sizeof *own, c.wanted));
    for (size_t i = 0; i < count; i++)
        if (is_split(graph, i) && weft_elements(weft_type_of(graph, graph->outputs.items[i].value)))
            WEFT_TRY(collect_one(&c, i));
    weft_trace_record(context->trace, (weft_event){.category = "io",
                                                   .name = "collect",
                                                   .begin_ns = begin,
                                                   .end_ns = weft_now_ns(),
                                                   .args = {{"bytes", .number = c.sent_bytes}}});
done:
    weft_trade_release(&c.trade);
    free(c.wanted);
    free(own);
    return status;
}
