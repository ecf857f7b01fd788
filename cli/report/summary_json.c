/* Each function here returns null if memory runs out, and json_pack passes that on. */
#include "summary.h"

#include <math.h>
#include <string.h>

static json_t *count_json(double value) {
    return value < 0x1p63 ? json_integer((json_int_t)value) : json_real(value);
}

/* In thousands of millions a second. */
static json_t *rate_json(double amount, double ns) {
    return amount > 0 && ns > 0 ? json_real(amount / ns) : json_null();
}

static double time_of(const tally *t) {
    return t->kernel_ns + t->waiting_ns + t->io_ns + t->unaccounted_ns;
}

/* Adds the members of `more` to `object`, and takes over both. */
static json_t *joined(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *appended(json_t *array, json_t *element) {
    if (json_array_append_new(array, element) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *work_json(const tally *t) {
    return json_pack("{so so so so so so so so so so so}", "calls", count_json(t->calls), "time_ns",
                     count_json(time_of(t)), "kernel_ns", count_json(t->kernel_ns), "waiting_ns",
                     count_json(t->waiting_ns), "comm_ns", count_json(t->comm_ns), "flops",
                     count_json(t->flops), "bytes", count_json(t->bytes), "sent_bytes",
                     count_json(t->sent_bytes), "gflop_per_s", rate_json(t->flops, t->kernel_ns),
                     "gb_per_s", rate_json(t->bytes, t->kernel_ns), "sent_gb_per_s",
                     rate_json(t->sent_bytes, t->comm_ns));
}

static json_t *runs_json(const tally *t, double runs) {
    return joined(work_json(t),
                  json_pack("{so so so}", "io_ns", count_json(t->io_ns), "unaccounted_ns",
                            count_json(t->unaccounted_ns), "runs", count_json(runs)));
}

static long number_of(const void *row) {
    return strtol(((const row_head *)row)->name, NULL, 10);
}

static int by_number(const void *a, const void *b) {
    long first = number_of(*(void *const *)a), second = number_of(*(void *const *)b);
    return (first > second) - (first < second);
}

static int longest_first(const void *a, const void *b) {
    const work_row *first = *(void *const *)a, *second = *(void *const *)b;
    double difference = time_of(&second->sum) - time_of(&first->sum);
    return difference != 0 ? (difference > 0) - (difference < 0)
                           : strcmp(first->head.name, second->head.name);
}

/* Without `order`, the rows come as the trace first mentions them. */
static json_t *table_json(const rows *table, int (*order)(const void *, const void *),
                          json_t *(*row_json)(const void *row)) {
    void **sorted = calloc(table->count + 1, sizeof *sorted);
    json_t *array = sorted ? json_array() : NULL;
    for (size_t i = 0; array && i < table->count; i++)
        sorted[i] = table->items[i];
    if (array && order)
        qsort(sorted, table->count, sizeof *sorted, order);
    for (size_t i = 0; array && i < table->count; i++)
        array = appended(array, row_json(sorted[i]));
    free(sorted);
    return array;
}

static json_t *named_work_json(const void *row) {
    const work_row *work = row;
    return joined(json_pack("{ss}", "name", work->head.name), work_json(&work->sum));
}

static json_t *part_json(const void *row) {
    const work_row *part = row;
    return joined(json_pack("{si}", "rank", (int)number_of(row)),
                  runs_json(&part->sum, part->runs));
}

static json_t *plan_json(const void *row) {
    const plan_row *plan = row;
    tally sum = {0};
    double runs = 0;
    for (size_t i = 0; i < plan->ranks.count; i++) {
        const work_row *part = plan->ranks.items[i];
        add_tally(&sum, &part->sum);
        runs = fmax(runs, part->runs);
    }
    json_t *head = json_pack("{si ss so}", "plan", (int)number_of(row), "title", plan->title,
                             "repeats", count_json(plan->repeats));
    json_t *tables = json_pack("{so so so}", "operators",
                               table_json(&plan->operators, longest_first, named_work_json),
                               "layers", table_json(&plan->layers, NULL, named_work_json), "ranks",
                               table_json(&plan->ranks, by_number, part_json));
    return joined(joined(head, runs_json(&sum, runs)), tables);
}

static json_t *memory_json(const void *row) {
    const rank_row *rank = row;
    return json_pack("{si so so}", "rank", (int)number_of(row), "peak_bytes",
                     count_json(rank->peak_bytes[PEAK_MEMORY]), "peak_cache_bytes",
                     count_json(rank->peak_bytes[PEAK_CACHE]));
}

static json_t *pass_json(const void *row) {
    const pass_row *pass = row;
    return json_pack("{ss so so so so}", "name", pass->head.name, "time_ns",
                     count_json(pass->time_ns), "committed", count_json(pass->committed),
                     "unchanged", count_json(pass->unchanged), "rolled_back",
                     count_json(pass->rolled_back));
}

static json_t *rollbacks_json(const rows *passes) {
    json_t *array = json_array();
    for (size_t i = 0; i < passes->count; i++) {
        const pass_row *pass = passes->items[i];
        for (size_t k = 0; k < pass->reasons.count; k++) {
            const reason_row *reason = pass->reasons.items[k];
            array =
                appended(array, json_pack("{ss ss so}", "pass", pass->head.name, "reason",
                                          reason->head.name, "count", count_json(reason->count)));
        }
    }
    return array;
}

static json_t *compile_counts_json(const compile_row *c) {
    return json_pack("{so so so so}", "hits", count_json(c->hits), "misses", count_json(c->misses),
                     "hit_ns", count_json(c->hit_ns), "miss_ns", count_json(c->miss_ns));
}

static json_t *kernel_json(const void *row) {
    return joined(json_pack("{ss}", "name", ((const row_head *)row)->name),
                  compile_counts_json(row));
}

static json_t *compiles_json(const rows *kernels) {
    compile_row sum = {0};
    for (size_t i = 0; i < kernels->count; i++) {
        const compile_row *kernel = kernels->items[i];
        sum.hits += kernel->hits;
        sum.misses += kernel->misses;
        sum.hit_ns += kernel->hit_ns;
        sum.miss_ns += kernel->miss_ns;
    }
    return joined(compile_counts_json(&sum),
                  json_pack("{so}", "kernels", table_json(kernels, NULL, kernel_json)));
}

weft_status summary_to_json(const summary *s, const char *path, json_t **out) {
    json_t *name = json_string(basename(path)); /* Null unless it is UTF-8. */
    json_t *whole =
        json_pack("{so sb so so so so so so}", "trace", name ? name : json_string("trace"),
                  "truncated", s->is_truncated, "events", count_json(s->events), "dropped_events",
                  count_json(s->dropped_events), "span_ns", count_json(s->end_ns - s->begin_ns),
                  "setup_ns", count_json(s->setup_ns), "weights_ns", count_json(s->weights_ns),
                  "weights_bytes", count_json(s->weights_bytes));
    json_t *tables =
        json_pack("{so so so so so}", "plans", table_json(&s->plans, by_number, plan_json),
                  "passes", table_json(&s->passes, NULL, pass_json), "rollbacks",
                  rollbacks_json(&s->passes), "compiles", compiles_json(&s->compiles), "memory",
                  table_json(&s->ranks, by_number, memory_json));
    *out = joined(whole, tables);
    return *out ? WEFT_OK : out_of_memory();
}
