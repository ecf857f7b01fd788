#include "runtime/history.h"

#include "passes/lifetimes.h"

typedef struct history {
    const weft_plan *plan;
    int rank;
    size_t begin, end;
    WEFT_ARRAY(weft_allocation) allocations;
} history;

/* Cuts the life down to the nodes that ran. */
static weft_status add(history *h, weft_allocation a) {
    if (a.bytes == 0 || a.first >= h->end || a.last < h->begin)
        return WEFT_OK;
    a.first = a.first > h->begin ? a.first : h->begin;
    a.last = a.last < h->end ? a.last : h->end - 1;
    return WEFT_PUSH(&h->allocations, a);
}

static weft_status add_tensor(history *h, weft_value value, size_t last_use) {
    const weft_graph *graph = h->plan->graph;
    const weft_value_info *info = weft_info(graph, value);
    const weft_node *maker = weft_producer(graph, value);
    if (h->plan->owners[value] != value || (!maker && info->origin != WEFT_FROM_INPUT))
        return WEFT_OK;
    weft_type type = weft_local_type(&info->type, h->rank, h->plan->context->ranks);
    return add(h, (weft_allocation){.node = maker ? weft_node_label(graph, maker) : info->name,
                                    .op = maker ? maker->op->name : "input",
                                    .shape = weft_name_type(&type),
                                    .bytes = weft_type_bytes(&type),
                                    .offset = info->offset,
                                    .first = maker ? (size_t)info->producer : 0,
                                    .last = last_use});
}

static weft_status add_scratch(history *h, const weft_step *step) {
    const weft_graph *graph = h->plan->graph;
    size_t index = (size_t)(step->node - graph->nodes.items);
    return add(h, (weft_allocation){.node = weft_node_label(graph, step->node),
                                    .op = "scratch",
                                    .bytes = step->scratch_bytes,
                                    .offset = step->borrows_scratch ? step->node->spare_offset : -1,
                                    .first = index,
                                    .last = index + (size_t)step->node->overlap});
}

static weft_status find_allocations(history *h) {
    weft_status status = WEFT_OK;
    const weft_graph *graph = h->plan->graph;
    const weft_program *program = &h->plan->programs[h->rank];
    size_t *last_uses = NULL;
    WEFT_ALLOC(last_uses, graph->values.count);
    weft_find_last_uses(graph, h->plan->owners, last_uses);
    for (weft_value value = 1; (size_t)value < graph->values.count; value++)
        WEFT_TRY(add_tensor(h, value, last_uses[value]));
    for (size_t i = 0; i < program->step_count; i++)
        WEFT_TRY(add_scratch(h, &program->steps[i]));
done:
    free(last_uses);
    return status;
}

static void record_life(const history *h, const weft_allocation *a, const int64_t *clock) {
    weft_trace_record(h->plan->context->trace,
                      (weft_event){.category = "tensor",
                                   .name = a->op,
                                   .rank = h->rank,
                                   .begin_ns = clock[a->first],
                                   .end_ns = clock[a->last + 1],
                                   .args = {{"node", .text = a->node},
                                            {"shape", .text = a->shape.text},
                                            {"bytes", .number = a->bytes},
                                            {"offset", .number = a->offset}},
                                   .overlaps = true});
}

weft_status weft_record_history(const weft_plan *plan, int rank, size_t begin, size_t end,
                                const int64_t *clock) {
    if (begin >= end)
        return WEFT_OK;
    weft_status status = WEFT_OK;
    const weft_context *context = plan->context;
    history h = {plan, rank, begin, end};
    int64_t *changes = NULL, alive = 0; /* In the live bytes, as each node begins. */
    weft_peak peak = {.node = begin, .allocated_bytes = context->rank[rank].used_bytes};
    WEFT_ALLOC(changes, end + 1);
    WEFT_TRY(find_allocations(&h));
    for (size_t i = 0; i < h.allocations.count; i++) {
        const weft_allocation *a = &h.allocations.items[i];
        record_life(&h, a, clock);
        changes[a->first] += a->bytes;
        changes[a->last + 1] -= a->bytes;
    }
    for (size_t i = begin; i <= end; i++) {
        alive += changes[i];
        if (changes[i])
            weft_trace_count(context->trace, "activations", rank, clock[i], alive);
        if (alive > peak.activation_bytes) {
            peak.activation_bytes = alive;
            peak.node = i;
        }
    }
    peak.label = weft_node_label(plan->graph, &plan->graph->nodes.items[peak.node]);
    WEFT_TRY(weft_snapshot_offer(context->snapshot, rank, peak, h.allocations.items,
                                 h.allocations.count));
done:
    free(changes);
    free(h.allocations.items);
    return status;
}
