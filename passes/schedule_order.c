/* Makes room for overlap. A transfer moves up, taking along what it needs if that helps, and then
 * its readers move down. Each move is short, so that memory stays close to the old order's. */
#include "passes/schedule.h"

/* The most nodes that move together with a transfer, or with its first reader. */
enum { MOST_COMPANIONS = 16 };
/* The most computations that hide it which a prefetch passes, however slow the link. */
enum { MOST_PASSED = 4 };
/* How far a search goes. It spans several layers, and keeps the pass linear in their number. */
enum { REACH = 512 };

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

static bool reads_transfer(const weft_schedule *s, const weft_task *task) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (transfer_into(s, task, port))
            return true;
    return false;
}

/* Whether a task reads a prefetch that takes about as much memory as `ours`, or more. */
static bool reads_rival(const weft_schedule *s, const weft_task *task, const weft_task *ours) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_task *theirs = transfer_into(s, task, port);
        if (theirs && theirs->prefetches && 2 * theirs->result_bytes >= ours->result_bytes)
            return true;
    }
    return false;
}

/* Whether a task reads a transfer at one of the positions from `begin` to `end`. */
static bool awaits_one_of(const weft_schedule *s, const weft_task *task, int32_t begin,
                          int32_t end) {
    for (int32_t at = begin; at < end; at++) {
        const weft_node *node = weft_task_at(s, at)->node;
        if (node->op->collective && weft_task_reads(s, task, node->out[0]))
            return true;
    }
    return false;
}

/* The position of a transfer's first reader within reach, or the end; and what would hide it until
 * then. */
static int32_t find_reader(const weft_schedule *s, int32_t position, double *cover) {
    weft_value result = weft_task_at(s, position)->node->out[0];
    *cover = 0;
    for (int32_t at = position + 1; at < weft_min(s->end, position + REACH); at++) {
        const weft_task *task = weft_task_at(s, at);
        if (task->computes && weft_task_reads(s, task, result))
            return at;
        *cover += cover_of(task);
    }
    return s->end;
}

/* A transfer that frees as much as it fills goes right behind its producer. A prefetch stops once
 * it is hidden, behind a reader of its own input, or at the reader of a rival, which it passes only
 * if nothing else hides it. So a ring holds two shards, and a second gather stays near its use. */
static void raise_transfer(weft_schedule *s, int32_t position) {
    const weft_task *transfer = weft_task_at(s, position);
    convoy c = {1, {s->order[position]}};
    bool alone = true; /* Only views have come along. */
    double cover = 0;
    int passed = 0;
    find_reader(s, position, &cover);
    int32_t goal = position;
    for (int32_t at = position - 1; at >= weft_max(s->begin, position - REACH); at--) {
        const weft_task *task = weft_task_at(s, at);
        bool hidden = cover >= transfer->flops || passed >= MOST_PASSED;
        if (task->touches_state || (task->node->op->collective && !alone) ||
            (hidden && (transfer->prefetches || !alone)))
            break;
        if (is_tied_to(s, &c, s->order[at])) {
            if (task->node->op->collective || c.count > MOST_COMPANIONS ||
                (task->computes && (hidden || reads_transfer(s, task))))
                break;
            alone &= !task->computes;
            c.nodes[c.count++] = s->order[at];
        } else if (task->computes) {
            bool bounded = transfer->prefetches || !alone;
            bool rival = bounded && reads_rival(s, task, transfer);
            if (rival && cover > 0)
                break;
            goal = alone || cover_of(task) > 0 ? at : goal;
            cover += cover_of(task);
            passed += cover_of(task) > 0;
            if (rival || (bounded && cover > 0 && weft_task_reads(s, task, transfer->node->in[0])))
                break;
        }
    }
    shift(s, &c, position, goal);
}

/* Lets computations that need neither a transfer nor a later one go ahead of its first reader. */
static void lower_reader(weft_schedule *s, int32_t position) {
    double cover = 0, due = weft_task_at(s, position)->flops;
    int32_t reader = find_reader(s, position, &cover), goal = reader;
    convoy c = {0};
    for (int32_t at = reader; at < s->end && cover < due; at++) {
        const weft_task *task = weft_task_at(s, at);
        bool waits = task->node->op->collective || awaits_one_of(s, task, position, reader) ||
                     is_tied_to(s, &c, s->order[at]);
        if (task->touches_state || (waits && c.count > MOST_COMPANIONS))
            break;
        if (waits) {
            c.nodes[c.count++] = s->order[at];
        } else if (cover_of(task) > 0) {
            cover += cover_of(task);
            goal = at;
        }
    }
    if (goal > reader)
        shift(s, &c, reader, goal);
}

typedef struct placing {
    int32_t behind, node;
} placing;

static int in_new_order(const void *left, const void *right) {
    const placing *a = left, *b = right;
    return a->behind != b->behind ? a->behind - b->behind : a->node - b->node;
}

/* The sums of gradients start out at the very end, out of reach of their producers. */
static weft_status recall_distant_transfers(weft_schedule *s) {
    size_t count = (size_t)(s->end - s->begin);
    placing *places = weft_zeroed(count, sizeof *places);
    if (!places)
        return weft_out_of_memory();
    for (int32_t node = s->begin, last_state = s->begin; node < s->end; node++) {
        const weft_task *task = &s->tasks[node];
        int32_t behind = last_state;
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            behind = (int32_t)weft_max(behind, weft_info(s->graph, task->node->in[port])->producer);
        bool recalled = task->may_hide && !task->prefetches && node - behind > REACH;
        places[node - s->begin] = (placing){recalled ? behind : node, node};
        last_state = task->touches_state ? node : last_state;
    }
    qsort(places, count, sizeof *places, in_new_order);
    for (size_t i = 0; i < count; i++)
        s->order[(size_t)s->begin + i] = places[i].node;
    free(places);
    return WEFT_OK;
}

weft_status weft_schedule_arrange(weft_schedule *s) {
    WEFT_RETURN_IF(recall_distant_transfers(s));
    for (int32_t at = s->begin; at < s->end; at++)
        if (weft_task_at(s, at)->may_hide)
            raise_transfer(s, at);
    for (int32_t at = s->begin; at < s->end; at++)
        if (weft_task_at(s, at)->may_hide)
            lower_reader(s, at);
    return WEFT_OK;
}
