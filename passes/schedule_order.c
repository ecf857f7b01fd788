/* Makes room for overlap. A transfer moves up, taking along what it needs if that helps, and then
 * its readers move down. Each move is short, so that memory stays close to the old order's. */
#include "passes/schedule.h"

/* The most nodes that move together with a transfer, or with its first reader. */
enum { MOST_COMPANIONS = 8 };

typedef struct convoy {
    int count;
    int32_t nodes[MOST_COMPANIONS + 1];
} convoy;

/* A computation that is bound by memory competes with a transfer, and so hides none of it. */
static double cover_of(const weft_task *task) {
    return task->computes && task->flops > task->bytes ? task->flops : 0;
}

static bool feeds(const weft_schedule *s, int32_t producer, int32_t consumer) {
    const weft_node *node = s->tasks[consumer].node;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (node->in[port] && weft_info(s->graph, node->in[port])->producer == producer)
            return true;
    return false;
}

static bool is_tied_to(const weft_schedule *s, const convoy *c, int32_t node) {
    for (int i = 0; i < c->count; i++)
        if (feeds(s, node, c->nodes[i]) || feeds(s, c->nodes[i], node))
            return true;
    return false;
}

/* Moves the members of a convoy to one end of the positions from `near` to `far`, which is `far`.
 * Everything keeps its order otherwise. */
static void shift(weft_schedule *s, const convoy *c, int32_t near, int32_t far) {
    int32_t step = far < near ? -1 : 1, to = near;
    int taken = 0;
    for (int32_t at = near; at != far + step; at += step) {
        if (taken < c->count && s->order[at] == c->nodes[taken]) {
            taken++;
        } else {
            s->order[to] = s->order[at];
            to += step;
        }
    }
    for (int i = 0; i < taken; i++, to += step)
        s->order[to] = c->nodes[i];
}

/* The collective whose result a port reads, or null. */
static const weft_task *transfer_into(const weft_schedule *s, const weft_task *task, int port) {
    int32_t producer = weft_info(s->graph, s->owners[task->node->in[port]])->producer;
    return producer >= 0 && s->tasks[producer].node->op->collective ? &s->tasks[producer] : NULL;
}

static bool reads_transfer(const weft_schedule *s, const weft_task *task, bool prefetched) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_task *transfer = transfer_into(s, task, port);
        if (transfer && (transfer->prefetches || !prefetched))
            return true;
    }
    return false;
}

/* The position of a transfer's first reader, or the end; and what would hide it until then. */
static int32_t find_reader(const weft_schedule *s, int32_t position, double *cover) {
    weft_value result = weft_task_at(s, position)->node->out[0];
    int32_t at = position + 1;
    for (*cover = 0; at < s->end; at++) {
        const weft_task *task = weft_task_at(s, at);
        if (task->computes && weft_task_reads(s, task, result))
            break;
        *cover += cover_of(task);
    }
    return at;
}

/* A transfer that frees as much as it fills goes right behind its producer. One that prefetches
 * stops as soon as it is hidden, or at a reader of another prefetch, which it passes only if
 * nothing else would hide it, or behind a reader of its own input. So a ring holds two shards, and
 * a second gather stays near its use. */
static void raise_transfer(weft_schedule *s, int32_t position) {
    const weft_task *transfer = weft_task_at(s, position);
    convoy c = {1, {s->order[position]}};
    bool alone = true; /* Only views have come along. */
    double cover = 0;
    find_reader(s, position, &cover);
    int32_t goal = position;
    for (int32_t at = position - 1; at >= s->begin; at--) {
        const weft_task *task = weft_task_at(s, at);
        bool hidden = cover >= transfer->flops;
        if (task->touches_state || (task->node->op->collective && !alone) ||
            (hidden && (transfer->prefetches || !alone)))
            break;
        if (is_tied_to(s, &c, s->order[at])) {
            if (task->node->op->collective || c.count > MOST_COMPANIONS ||
                (task->computes && (hidden || reads_transfer(s, task, false))))
                break;
            alone &= !task->computes;
            c.nodes[c.count++] = s->order[at];
        } else if (task->computes) {
            bool limits =
                (transfer->prefetches || !alone) &&
                (reads_transfer(s, task, true) || weft_task_reads(s, task, transfer->node->in[0]));
            if (limits && cover > 0 && reads_transfer(s, task, true))
                break;
            goal = alone || cover_of(task) > 0 ? at : goal;
            cover += cover_of(task);
            if (limits)
                break;
        }
    }
    shift(s, &c, position, goal);
}

/* Lets computations that wait for no transfer go ahead of a transfer's first reader. */
static void lower_reader(weft_schedule *s, int32_t position) {
    double cover = 0, due = weft_task_at(s, position)->flops;
    int32_t reader = find_reader(s, position, &cover), goal = reader;
    convoy c = {0};
    for (int32_t at = reader; at < s->end && cover < due; at++) {
        const weft_task *task = weft_task_at(s, at);
        if (task->touches_state || task->node->op->collective)
            break;
        if (reads_transfer(s, task, false) || is_tied_to(s, &c, s->order[at])) {
            if (c.count > MOST_COMPANIONS)
                break;
            c.nodes[c.count++] = s->order[at];
        } else if (cover_of(task) > 0) {
            cover += cover_of(task);
            goal = at;
        }
    }
    if (goal > reader)
        shift(s, &c, reader, goal);
}

void weft_schedule_arrange(weft_schedule *s) {
    for (int32_t at = s->begin; at < s->end; at++)
        if (weft_task_at(s, at)->may_hide)
            raise_transfer(s, at);
    for (int32_t at = s->begin; at < s->end; at++)
        if (weft_task_at(s, at)->may_hide)
            lower_reader(s, at);
}
