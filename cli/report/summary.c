#include "summary.h"

#include <math.h>
#include <string.h>

static weft_status push(intervals *all, interval added) {
    interval *items = make_room(all->items, all->count, &all->capacity, sizeof *items);
    if (!items)
        return out_of_memory();
    all->items = items;
    items[all->count++] = added;
    return WEFT_OK;
}

/* An update labels some nodes after a weight, and others after its gradient. */
static const char *skip_gradient(const char *label) {
    static const char prefix[] = "gradient.";
    return strncmp(label, prefix, strlen(prefix)) == 0 ? label + strlen(prefix) : label;
}

/* The layer of "layers.12.attention" is "layers.12", and that of "head.backward" is "head". */
static size_t layer_length(const char *label) {
    for (const char *part = label;; part++) {
        size_t length = strcspn(part, ".");
        if (length > 0 && strspn(part, "0123456789") == length)
            return (size_t)(part - label) + length;
        if (part > label && strcmp(part, "backward") == 0)
            return (size_t)(part - label) - 1;
        part += length;
        if (!*part)
            return (size_t)(part - label);
    }
}

void add_tally(tally *sum, const tally *t) {
    sum->kernel_ns += t->kernel_ns;
    sum->waiting_ns += t->waiting_ns;
    sum->io_ns += t->io_ns;
    sum->unaccounted_ns += t->unaccounted_ns;
    sum->comm_ns += t->comm_ns;
    sum->calls += t->calls;
    sum->flops += t->flops;
    sum->bytes += t->bytes;
    sum->sent_bytes += t->sent_bytes;
}

static void add_node(tally *sum, const trace_event *e) {
    sum->calls++;
    if (e->kind == EVENT_KERNEL) {
        sum->kernel_ns += e->duration_ns;
        sum->flops += e->flops;
        sum->bytes += e->bytes;
    } else {
        sum->comm_ns += e->duration_ns;
        sum->waiting_ns += e->exposed_ns;
        sum->sent_bytes += e->bytes;
    }
}

/* Events whose run has lost its beginning go to plan 0. */
static weft_status enter_run(summary *s, rank_row *rank, const trace_event *e) {
    weft_status status = WEFT_OK;
    FIND(rank->plan, find_numbered_row(&s->plans, e->plan, sizeof(plan_row)));
    if (!rank->plan->title)
        FIND(rank->plan->title, strdup(e->begins_run && *e->remark ? e->remark : "unknown"));
    FIND(rank->part, find_numbered_row(&rank->plan->ranks, e->rank, sizeof(work_row)));
    rank->part->runs++;
done:
    return status;
}

static weft_status add_gap(summary *s, rank_row *rank, const trace_event *e) {
    interval gap = {rank->busy_until_ns, e->begin_ns, rank->part};
    if (e->lane != LANE_COMPUTE) { /* The compute queue has a gap where it waited for this. */
        rank->part->sum.unaccounted_ns -= e->exposed_ns;
        return WEFT_OK;
    }
    rank->busy_until_ns = fmax(rank->busy_until_ns, e->begin_ns + e->duration_ns);
    if (gap.begin_ns == 0 || gap.end_ns <= gap.begin_ns)
        return WEFT_OK;
    if (e->begins_run)
        return push(&s->pauses, gap);
    rank->part->sum.unaccounted_ns += gap.end_ns - gap.begin_ns;
    return WEFT_OK;
}

static weft_status add_work(summary *s, rank_row *rank, const trace_event *e) {
    weft_status status = WEFT_OK;
    work_row *op = NULL, *layer = NULL;
    s->is_out_of_order |= e->begin_ns + e->duration_ns < rank->run_begin_ns;
    if (e->begins_run)
        rank->run_begin_ns = e->begin_ns;
    if (e->begins_run || !rank->plan)
        TRY(enter_run(s, rank, e));
    TRY(add_gap(s, rank, e));
    if (e->kind == EVENT_IO) {
        rank->part->sum.io_ns += e->duration_ns;
        return WEFT_OK;
    }
    FIND(op, find_row(&rank->plan->operators, e->name, strlen(e->name), sizeof *op));
    const char *label = skip_gradient(e->node);
    FIND(layer, find_row(&rank->plan->layers, label, layer_length(label), sizeof *layer));
    add_node(&op->sum, e);
    add_node(&layer->sum, e);
    add_node(&rank->part->sum, e);
done:
    return status;
}

static weft_status add_pass(summary *s, const trace_event *e) {
    weft_status status = WEFT_OK;
    pass_row *pass = NULL;
    reason_row *reason = NULL;
    FIND(pass, find_row(&s->passes, e->name, strlen(e->name), sizeof *pass));
    pass->time_ns += e->duration_ns;
    pass->committed += strcmp(e->outcome, "committed") == 0;
    pass->unchanged += strcmp(e->outcome, "unchanged") == 0;
    if (strcmp(e->outcome, "rolled_back") != 0)
        return WEFT_OK;
    pass->rolled_back++;
    FIND(reason, find_row(&pass->reasons, e->remark, strlen(e->remark), sizeof *reason));
    reason->count++;
done:
    return status;
}

static weft_status add_compile(summary *s, const trace_event *e) {
    compile_row *kernel = find_row(&s->compiles, e->name, strlen(e->name), sizeof *kernel);
    if (!kernel)
        return out_of_memory();
    bool is_hit = strcmp(e->outcome, "hit") == 0;
    *(is_hit ? &kernel->hits : &kernel->misses) += 1;
    *(is_hit ? &kernel->hit_ns : &kernel->miss_ns) += e->duration_ns;
    return WEFT_OK;
}

static void add_counter(summary *s, rank_row *rank, const trace_event *e) {
    static const char *const names[PEAKS] = {"memory", "cache"};
    s->dropped_events += e->dropped;
    for (size_t i = 0; i < PEAKS; i++)
        if (strcmp(e->name, names[i]) == 0)
            rank->peak_bytes[i] = fmax(rank->peak_bytes[i], e->bytes);
}

weft_status add_event(summary *s, const trace_event *e) {
    s->foreign_events += e->kind == EVENT_FOREIGN;
    if (e->kind == EVENT_FOREIGN || e->kind == EVENT_UNUSED)
        return WEFT_OK;
    rank_row *rank = find_numbered_row(&s->ranks, e->rank, sizeof *rank);
    if (!rank)
        return out_of_memory();
    if (e->kind == EVENT_COUNTER) {
        add_counter(s, rank, e);
        return WEFT_OK;
    }
    double end_ns = e->begin_ns + e->duration_ns;
    s->begin_ns = s->events++ > 0 ? fmin(s->begin_ns, e->begin_ns) : e->begin_ns;
    s->end_ns = fmax(s->end_ns, end_ns);
    weft_status status = WEFT_OK;
    if (e->kind == EVENT_PASS) {
        status = add_pass(s, e);
    } else if (e->kind == EVENT_COMPILE) {
        status = add_compile(s, e);
    } else if (e->kind == EVENT_IO && strcmp(e->name, "weights") == 0) {
        s->weights_ns += e->duration_ns;
        s->weights_bytes += e->bytes;
    } else {
        return add_work(s, rank, e);
    }
    return status ? status : push(&s->setup, (interval){e->begin_ns, end_ns});
}

static int by_beginning(const void *a, const void *b) {
    double first = ((const interval *)a)->begin_ns, second = ((const interval *)b)->begin_ns;
    return (first > second) - (first < second);
}

static void sort_intervals(intervals *all) {
    if (all->count)
        qsort(all->items, all->count, sizeof *all->items, by_beginning);
}

static void merge_intervals(intervals *all) {
    size_t kept = 0;
    sort_intervals(all);
    for (size_t i = 0; i < all->count; i++) {
        if (kept && all->items[i].begin_ns <= all->items[kept - 1].end_ns)
            all->items[kept - 1].end_ns = fmax(all->items[kept - 1].end_ns, all->items[i].end_ns);
        else
            all->items[kept++] = all->items[i];
    }
    all->count = kept;
}

void settle_pauses(summary *s) {
    /* The gap for a wait is missing if the run failed there, or if its beginning was dropped. */
    for (size_t i = 0; i < s->plans.count; i++) {
        const rows *parts = &((plan_row *)s->plans.items[i])->ranks;
        for (size_t k = 0; k < parts->count; k++) {
            tally *sum = &((work_row *)parts->items[k])->sum;
            sum->unaccounted_ns = fmax(sum->unaccounted_ns, 0);
        }
    }
    merge_intervals(&s->setup);
    sort_intervals(&s->pauses);
    const interval *setup = s->setup.items;
    for (size_t k = 0; k < s->setup.count; k++)
        s->setup_ns += setup[k].end_ns - setup[k].begin_ns;
    for (size_t i = 0, first = 0; i < s->pauses.count; i++) {
        interval pause = s->pauses.items[i];
        double rest = pause.end_ns - pause.begin_ns;
        while (first < s->setup.count && setup[first].end_ns <= pause.begin_ns)
            first++;
        for (size_t k = first; k < s->setup.count && setup[k].begin_ns < pause.end_ns; k++)
            rest -= fmin(setup[k].end_ns, pause.end_ns) - fmax(setup[k].begin_ns, pause.begin_ns);
        pause.owner->sum.unaccounted_ns += rest;
    }
}

void release_plan(plan_row *plan) {
    free(plan->title);
    release_rows(&plan->operators);
    release_rows(&plan->layers);
    release_rows(&plan->ranks);
}

void release_summary(summary *s) {
    for (size_t i = 0; i < s->plans.count; i++)
        release_plan(s->plans.items[i]);
    for (size_t i = 0; i < s->passes.count; i++)
        release_rows(&((pass_row *)s->passes.items[i])->reasons);
    release_rows(&s->plans);
    release_rows(&s->ranks);
    release_rows(&s->passes);
    release_rows(&s->compiles);
    free(s->pauses.items);
    free(s->setup.items);
}
