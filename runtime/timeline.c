#include "runtime/timeline.h"

#include "base/clock.h"
#include "graph/ops/collective.h"
#include "runtime/history.h"

static bool make_track(weft_timeline *timeline, size_t marks, weft_track *track) {
    track->spans = weft_arena_alloc(&timeline->arena, marks * sizeof *track->spans);
    track->times = weft_arena_alloc(&timeline->arena, marks * sizeof *track->times);
    return track->spans && track->times;
}

weft_status weft_timeline_begin(weft_timeline *timeline, const weft_plan *plan, int rank,
                                size_t first_node) {
    *timeline = (weft_timeline){.plan = plan, .rank = rank, .first_node = first_node};
    if (weft_trace_recording(plan->context->trace) == WEFT_RECORD_NOTHING)
        return WEFT_OK;
    const weft_program *program = &plan->programs[rank];
    timeline->steering =
        weft_arena_alloc(&timeline->arena, plan->graph->values.count * sizeof(void *));
    timeline->exposed_ns =
        weft_arena_alloc(&timeline->arena, program->step_count * sizeof(int64_t));
    bool made = timeline->steering && timeline->exposed_ns &&
                make_track(timeline, program->step_count + 3, &timeline->compute) &&
                make_track(timeline, 2 * program->step_count, &timeline->transfers);
    return made ? WEFT_OK : weft_out_of_memory();
}

weft_status weft_timeline_mark(weft_track *track, const weft_site *site, weft_span span) {
    const weft_backend *backend = site->plan->context->backend;
    if (!track->times)
        return WEFT_OK;
    if (backend->mark)
        WEFT_RETURN_IF(backend->mark(site->queue, track->count));
    track->queue = site->queue;
    track->spans[track->count] = span;
    track->times[track->count++] = weft_now_ns();
    return WEFT_OK;
}

bool weft_timeline_wants(const weft_timeline *timeline, const weft_node *node, int port) {
    return timeline->steering && node->in[port] && node->op->inputs[port].steers_cost &&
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

static int64_t *exposure_of(const weft_timeline *timeline, const weft_step *step) {
    return &timeline->exposed_ns[step - timeline->plan->programs[timeline->rank].steps];
}

static weft_event step_event(const weft_timeline *timeline, const weft_step *step) {
    const weft_plan *plan = timeline->plan;
    const weft_node *node = step->node;
    weft_event_arg label = {"node", .text = weft_node_label(plan->graph, node)};
    weft_event_arg note = {node->note ? "note" : NULL, .text = node->note};
    weft_call call;
    weft_node_call(plan->graph, node, timeline->rank, plan->context->ranks, &call);
    if (node->op->collective)
        return (weft_event){"comm", node->op->name,
                            .args = {label,
                                     {"bytes", .number = weft_call_sent_bytes(&call)},
                                     {"exposed_ns", .number = *exposure_of(timeline, step)},
                                     note}};
    const void *steering[WEFT_MAX_INPUTS];
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        steering[port] = timeline->steering[node->in[port]];
    weft_cost cost = weft_call_cost(&call, steering);
    return (weft_event){
        "kernel", node->op->name,
        .args = {label, {"flops", .number = cost.flops}, {"bytes", .number = cost.bytes}, note}};
}

/* A run begins with its inputs, which say what plan it is of. */
static weft_event io_event(const weft_plan *plan, weft_span_kind kind) {
    if (kind == WEFT_SPAN_OUTPUTS)
        return (weft_event){"io", "outputs"};
    return (weft_event){"io", "inputs",
                        .args = {{"plan", .number = plan->number},
                                 {plan->title ? "title" : NULL, .text = plan->title}}};
}

static weft_status record_track(const weft_timeline *timeline, const weft_track *track) {
    const weft_context *context = timeline->plan->context;
    if (track->count && context->backend->read_marks)
        WEFT_RETURN_IF(context->backend->read_marks(track->queue, track->count, track->times));
    for (size_t i = 1; i < track->count; i++) {
        weft_span span = track->spans[i];
        if (span.step && track == &timeline->compute)
            *exposure_of(timeline, span.step) = track->times[i] - track->times[i - 1];
        if (span.kind == WEFT_SPAN_IDLE || span.kind == WEFT_SPAN_WAIT)
            continue;
        weft_event event =
            span.step ? step_event(timeline, span.step) : io_event(timeline->plan, span.kind);
        event.rank = timeline->rank;
        event.lane = track == &timeline->compute ? WEFT_LANE_QUEUE : WEFT_LANE_TRANSFERS;
        event.begin_ns = track->times[i - 1];
        event.end_ns = track->times[i];
        weft_trace_record(context->trace, event);
    }
    return WEFT_OK;
}

/* The node whose turn comes once a span of the compute queue has ended. */
static size_t node_after(const weft_timeline *timeline, weft_span span) {
    if (!span.step)
        return timeline->first_node;
    const weft_node *node = span.step->node;
    return (size_t)(node - timeline->plan->graph->nodes.items + node->overlap) + 1;
}

/* Nodes that the compute queue does not run take no time. */
static weft_status record_history(const weft_timeline *timeline) {
    const weft_track *track = &timeline->compute;
    size_t end = timeline->first_node;
    int64_t *clock = weft_zeroed(timeline->plan->graph->nodes.count + 1, sizeof *clock);
    if (!clock)
        return weft_out_of_memory();
    for (size_t i = 0; i < track->count && track->spans[i].kind != WEFT_SPAN_OUTPUTS; i++) {
        for (size_t next = node_after(timeline, track->spans[i]); end < next; end++)
            clock[end + 1] = clock[end];
        clock[end] = track->times[i];
    }
    weft_status status =
        weft_record_history(timeline->plan, timeline->rank, timeline->first_node, end, clock);
    free(clock);
    return status;
}

weft_status weft_timeline_end(weft_timeline *timeline, bool queues_finished) {
    weft_status status = WEFT_OK;
    /* A failed device cannot say what it ran. */
    if (queues_finished || !timeline->plan->context->backend->read_marks) {
        WEFT_TRY(record_track(timeline, &timeline->compute));
        WEFT_TRY(record_track(timeline, &timeline->transfers));
        if (weft_trace_recording(timeline->plan->context->trace) == WEFT_RECORD_MEMORY)
            WEFT_TRY(record_history(timeline));
    }
done:
    weft_arena_release(&timeline->arena);
    return status;
}
