#include "runtime/timeline.h"

#include "base/clock.h"
#include "graph/ops/collective.h"

weft_status weft_timeline_begin(weft_timeline *timeline, const weft_plan *plan, int rank) {
    *timeline = (weft_timeline){.plan = plan, .rank = rank};
    if (!plan->context->trace)
        return WEFT_OK;
    size_t steps = plan->programs[rank].step_count;
    timeline->steering =
        weft_arena_alloc(&timeline->arena, plan->graph->values.count * sizeof(void *));
    if (timeline->steering)
        timeline->times = weft_arena_alloc(&timeline->arena, (steps + 3) * sizeof(int64_t));
    return timeline->times ? weft_timeline_mark(timeline) : weft_out_of_memory();
}

weft_status weft_timeline_mark(weft_timeline *timeline) {
    const weft_context *context = timeline->plan->context;
    if (!timeline->times)
        return WEFT_OK;
    if (context->backend->mark)
        WEFT_RETURN_IF(
            context->backend->mark(context->rank[timeline->rank].queue, timeline->count));
    timeline->times[timeline->count++] = weft_now_ns();
    return WEFT_OK;
}

bool weft_timeline_wants(const weft_timeline *timeline, const weft_node *node, int port) {
    return timeline->times && node->in[port] && node->op->inputs[port].steers_cost &&
           !timeline->steering[node->in[port]];
}

weft_status weft_timeline_save(weft_timeline *timeline, weft_value value, weft_address address) {
    const weft_context *context = timeline->plan->context;
    weft_type type =
        weft_local_type(weft_type_of(timeline->plan->graph, value), timeline->rank, context->ranks);
    weft_block block = weft_flat_block(weft_type_bytes(&type));
    void *copy = weft_arena_alloc(&timeline->arena, (size_t)block.row_bytes);
    if (!copy)
        return weft_out_of_memory();
    timeline->steering[value] = copy;
    if (!block.row_bytes)
        return WEFT_OK;
    return context->backend->copy(context->rank[timeline->rank].queue, WEFT_TO_HOST,
                                  (uintptr_t)copy, address, &block);
}

static weft_event step_event(const weft_timeline *timeline, size_t step) {
    const weft_plan *plan = timeline->plan;
    const weft_node *node = plan->programs[timeline->rank].steps[step].node;
    weft_event_arg label = {"node", .text = weft_node_label(plan->graph, node)};
    weft_call call;
    weft_node_call(plan->graph, node, timeline->rank, plan->context->ranks, &call);
    if (node->op->collective)
        return (weft_event){"comm", node->op->name,
                            .args = {label, {"bytes", .number = weft_call_sent_bytes(&call)}}};
    const void *steering[WEFT_MAX_INPUTS];
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        steering[port] = timeline->steering[node->in[port]];
    weft_cost cost = weft_call_cost(&call, steering);
    return (weft_event){
        "kernel", node->op->name,
        .args = {label, {"flops", .number = cost.flops}, {"bytes", .number = cost.bytes}}};
}

weft_status weft_timeline_end(weft_timeline *timeline, bool queue_finished) {
    weft_status status = WEFT_OK;
    const weft_context *context = timeline->plan->context;
    size_t steps = timeline->plan->programs[timeline->rank].step_count;
    if (timeline->count && context->backend->read_marks) {
        if (!queue_finished) /* A failed device cannot say what it ran. */
            goto done;
        WEFT_TRY(context->backend->read_marks(context->rank[timeline->rank].queue, timeline->count,
                                              timeline->times));
    }
    for (size_t i = 0; i + 1 < timeline->count; i++) {
        weft_event event = i == 0 || i > steps
                               ? (weft_event){.category = "io", .name = i ? "outputs" : "inputs"}
                               : step_event(timeline, i - 1);
        event.rank = timeline->rank;
        event.begin_ns = timeline->times[i];
        event.end_ns = timeline->times[i + 1];
        weft_trace_record(context->trace, event);
    }
done:
    weft_arena_release(&timeline->arena);
    return status;
}
