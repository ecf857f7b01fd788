/* schedule: puts collectives on the transfer queue, where they run in order beside computations.
 * The result is the order of the nodes, which all ranks share, and each transfer's `overlap`. */
#include "passes/schedule.h"

#include "passes/phases.h"

#include <math.h>

/* Rates are only typical, and a peer may be late. */
static const double SAFETY = 8;
/* The inputs that transfers in flight may keep alive, in units of the largest. A backward ring has
 * keys, values and their two gradients under way. */
static const double MOST_HELD = 4;

static void count_uses(weft_schedule *s) {
    const weft_graph *graph = s->graph;
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_INPUTS && !graph->nodes.items[i].op->is_view; port++)
            s->uses[s->owners[graph->nodes.items[i].in[port]]]++;
    for (size_t i = 0; i < graph->outputs.count; i++)
        s->uses[s->owners[graph->outputs.items[i].value]]++;
}

static void describe_transfer(const weft_schedule *s, const weft_pass_target *target,
                              bool has_state, weft_task *task) {
    weft_value input = s->owners[task->node->in[0]];
    task->result_bytes =
        (double)weft_capacity_bytes(weft_type_of(s->graph, task->node->out[0]), target->ranks);
    task->bytes = (double)weft_capacity_bytes(weft_type_of(s->graph, input), target->ranks);
    double seconds = fmax(task->bytes, task->result_bytes) / target->rates.link_bytes_per_second;
    task->flops = SAFETY * seconds * target->rates.flops_per_second;
    /* Shares differ by a token or a head, which is not growth. */
    task->prefetches = s->uses[input] > 1 || task->result_bytes >= 1.5 * task->bytes ||
                       weft_info(s->graph, input)->producer < s->begin;
    /* In a step of generation, changing queues would cost more than a short message does. */
    task->may_hide = task->result_bytes > 0 && !task->touches_state &&
                     (!has_state || seconds > SAFETY * target->rates.message_seconds);
}

static void describe_tasks(weft_schedule *s, const weft_pass_target *target, bool has_state) {
    for (int32_t i = s->begin; i < s->end; i++) {
        const weft_node *node = &s->graph->nodes.items[i];
        weft_task *task = &s->tasks[i];
        *task = (weft_task){node, .computes = !node->op->collective && !node->op->is_view};
        /* Nothing but the next addition reads a version of a gradient's sum. */
        task->touches_state = node->op != &weft_op_add_to_state && weft_reads_state(s->graph, node);
        if (node->op->collective)
            describe_transfer(s, target, has_state, task);
        /* Whatever the layout, one of the two outer ranks has work if any rank does. */
        for (int outer = 0; outer < 2 && task->computes; outer++) {
            weft_call call;
            weft_node_call(s->graph, node, outer * (target->ranks - 1), target->ranks, &call);
            weft_cost cost = weft_call_cost(&call, NULL);
            task->flops = fmax(task->flops, (double)cost.flops);
            task->bytes = fmax(task->bytes, (double)cost.bytes);
        }
        s->order[i] = i;
    }
}

/* The last position that may run beside the transfer at `position`: a computation up to `limit`,
 * before any that reads the result. With nothing worth it, that is the transfer's own. */
static int32_t last_beside(const weft_schedule *s, int32_t position, int32_t limit,
                           double most_held) {
    const weft_task *transfer = weft_task_at(s, position);
    double flops = 0, held = transfer->bytes;
    int32_t last = position;
    for (int32_t at = position + 1; at <= limit && transfer->may_hide; at++) {
        const weft_task *task = weft_task_at(s, at);
        held += task->node->op->collective ? task->bytes : 0;
        if (held > most_held ||
            (task->computes && weft_task_reads(s, task, transfer->node->out[0])))
            break;
        if (task->computes) {
            flops += task->flops;
            last = at;
        }
    }
    return flops >= transfer->bytes ? last : position;
}

/* Transfers end in the order in which they start, so none is awaited later than the next. */
static void set_overlaps(const weft_schedule *s, weft_graph *graph) {
    double largest = 0;
    for (int32_t at = s->begin; at < s->end; at++)
        if (weft_task_at(s, at)->node->op->collective)
            largest = fmax(largest, weft_task_at(s, at)->bytes);
    for (int32_t at = s->end - 1, limit = at; at >= s->begin; at--) {
        if (!weft_task_at(s, at)->node->op->collective)
            continue;
        limit = last_beside(s, at, limit, MOST_HELD * largest);
        if (limit > at && weft_graph_edit(graph))
            graph->nodes.items[s->order[at]].overlap = limit - at;
    }
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    weft_status status = WEFT_OK;
    weft_schedule s = {.graph = graph};
    bool communicates = false, has_state = false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        communicates |= graph->nodes.items[i].op->collective != WEFT_LOCAL;
        has_state |= graph->nodes.items[i].op->updates_state;
    }
    if (!communicates)
        return WEFT_OK;
    size_t ends[2] = {0, graph->nodes.count};
    WEFT_TRY(weft_order_phases(graph, &ends[0]));
    WEFT_TRY(weft_graph_find_owners(graph, &s.owners));
    WEFT_ALLOC(s.uses, graph->values.count);
    WEFT_ALLOC(s.tasks, graph->nodes.count);
    WEFT_ALLOC(s.order, graph->nodes.count);
    count_uses(&s);
    /* Nothing crosses from forward to backward, which may be separate calls. */
    for (int phase = 0; phase < 2; phase++) {
        s.begin = s.end;
        s.end = (int32_t)ends[phase];
        describe_tasks(&s, target, has_state);
        WEFT_TRY(weft_schedule_arrange(&s));
        set_overlaps(&s, graph);
    }
    WEFT_TRY(weft_reorder_nodes(graph, s.order));
done:
    free(s.owners);
    free(s.uses);
    free(s.tasks);
    free(s.order);
    return status;
}

const weft_pass weft_pass_schedule = {.name = "schedule", .run = run};
