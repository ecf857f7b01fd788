#include "text.h"

#include "terminal.h"

#include <limits.h>
#include <math.h>

/* The most rows in each table of a short report. */
enum { PLANS = 6, DETAILED_PLANS = 3, OPERATORS = 8, LAYERS = 4, RANKS = 4, ROLLBACKS = 5 };
enum { NAME_WIDTH = 28, REASON_LINES = 3 };

typedef struct printer {
    bool all, has_left_out;
    weft_status status;
} printer;

typedef struct ranked {
    const json_t *row;
    double weight;
    size_t place;
} ranked;

static double number(const json_t *row, const char *key) {
    return json_number_value(json_object_get(row, key));
}

static const char *text(const json_t *row, const char *key) {
    return json_string_value(json_object_get(row, key));
}

static const char *plural(double count) {
    return count == 1 ? "" : "s";
}

static quantity duration(double ns) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    size_t unit = 0;
    for (; ns >= 999.5 && unit + 1 < COUNT(units); unit++)
        ns /= 1000;
    quantity result = {"-"};
    if (ns > 0)
        snprintf(result.text, sizeof result.text, ns < 1e6 ? "%.*f %s" : "%.*e %s",
                 unit == 0 || ns >= 99.95 ? 0 : 1 + (ns < 9.995), ns, units[unit]);
    return result;
}

static quantity rate(double value) {
    quantity result = {"-"};
    if (value > 0 && value < 0.01)
        return (quantity){"<0.01"};
    if (value > 0)
        snprintf(result.text, sizeof result.text, value < 1e7 ? "%.*f" : "%.*e",
                 value >= 99.95 ? 0 : 1 + (value < 0.995), value);
    return result;
}

static quantity share(double part, double whole) {
    quantity result = {"-"};
    if (part > 0 && whole > 0)
        snprintf(result.text, sizeof result.text, "%.1f%%", 100 * part / whole);
    return result;
}

static quantity size(const json_t *row, const char *key) {
    return format_quantity((int64_t)fmin(number(row, key), 0x1p62), "B");
}

static int heaviest_first(const void *a, const void *b) {
    const ranked *first = a, *second = b;
    if (first->weight != second->weight)
        return first->weight < second->weight ? 1 : -1;
    return first->place < second->place ? -1 : 1;
}

/* The rows to show come first, and `*shown` counts them: all in their own order, or the `most` with
 * the highest `key`. The caller frees the result. */
static ranked *choose(printer *p, const json_t *table, const char *key, size_t most,
                      size_t *shown) {
    size_t count = json_array_size(table);
    ranked *chosen = calloc(count + 1, sizeof *chosen);
    *shown = !chosen ? 0 : p->all || count <= most ? count : most;
    if (!chosen && !p->status)
        p->status = out_of_memory();
    for (size_t i = 0; chosen && i < count; i++)
        chosen[i] = (ranked){json_array_get(table, i), number(json_array_get(table, i), key), i};
    if (chosen && *shown < count)
        qsort(chosen, count, sizeof *chosen, heaviest_first);
    p->has_left_out |= *shown < count;
    return chosen;
}

static double ranks_of(const json_t *plan) {
    return (double)json_array_size(json_object_get(plan, "ranks"));
}

static void print_runs_heading(const char *name) {
    printf("\n%-*s %7s %9s %9s %7s %7s %6s %6s %7s %6s\n", NAME_WIDTH - 2, name, "Runs", "Time",
           "Per run", "Kernels", "Waiting", "I/O", "Unacc.", "GFLOP/s", "GB/s");
}

static void print_runs(const json_t *row, double ranks) {
    double time = number(row, "time_ns"), runs = number(row, "runs");
    printf(" %7.0f %9s %9s %7s %7s %6s %6s %7s %6s\n", runs, duration(time / ranks).text,
           duration(time / ranks / runs).text, share(number(row, "kernel_ns"), time).text,
           share(number(row, "waiting_ns"), time).text, share(number(row, "io_ns"), time).text,
           share(number(row, "unaccounted_ns"), time).text, rate(number(row, "gflop_per_s")).text,
           rate(number(row, "gb_per_s")).text);
}

static void print_work(printer *p, const json_t *plan, const char *key, const char *heading,
                       size_t most) {
    const json_t *table = json_object_get(plan, key);
    double ranks = ranks_of(plan), whole = number(plan, "time_ns"), rest = 0;
    size_t shown = 0, count = json_array_size(table);
    ranked *rows = choose(p, table, "time_ns", most, &shown);
    if (shown)
        printf("\n  %-*s %9s %9s %6s %9s %8s %7s %9s\n", NAME_WIDTH + 6, heading, "Calls", "Time",
               "Share", "Waiting", "GFLOP/s", "GB/s", "Sent GB/s");
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = rows[i].row;
        printf("  ");
        print_cell(text(row, "name"), NAME_WIDTH + 6);
        printf(" %9.0f %9s %6s %9s %8s %7s %9s\n", ceil(number(row, "calls") / ranks),
               duration(rows[i].weight / ranks).text, share(rows[i].weight, whole).text,
               duration(number(row, "waiting_ns") / ranks).text,
               rate(number(row, "gflop_per_s")).text, rate(number(row, "gb_per_s")).text,
               rate(number(row, "sent_gb_per_s")).text);
    }
    for (size_t i = shown; rows && i < count; i++)
        rest += rows[i].weight;
    if (shown < count) {
        int used = printf("  (%zu more)", count - shown);
        printf("%*s %9s %6s\n", NAME_WIDTH + 18 - used, "", duration(rest / ranks).text,
               share(rest, whole).text);
    }
    free(rows);
}

/* Of many ranks, those that compute the longest and the shortest, as the rest wait for the first.
 */
static void print_ranks(printer *p, const json_t *plan) {
    const json_t *table = json_object_get(plan, "ranks");
    size_t shown = 0, count = json_array_size(table);
    if (count < 2)
        return;
    ranked *rows = choose(p, table, "kernel_ns", RANKS, &shown);
    print_runs_heading(shown < count ? "  Rank, busiest first" : "  Rank");
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = rows[i < shown / 2 ? i : count - shown + i].row;
        if (i == shown / 2 && shown < count)
            printf("  (%zu more)\n", count - shown);
        printf("  %-*.0f", NAME_WIDTH - 4, number(row, "rank"));
        print_runs(row, 1);
    }
    free(rows);
}

static void print_plan(printer *p, const json_t *plan) {
    int used = printf("\nPlan %.0f", number(plan, "plan"));
    if (number(plan, "repeats") > 0)
        used += printf(" and %.0f like it", number(plan, "repeats"));
    used += printf(": ");
    print_name(text(plan, "title"), SCREEN_WIDTH - used);
    print_work(p, plan, "operators", "Operator", OPERATORS);
    print_work(p, plan, "layers", "Layer", LAYERS);
    print_ranks(p, plan);
}

static void print_plans(printer *p, const json_t *plans) {
    size_t shown = 0, count = json_array_size(plans);
    if (!count) {
        puts("\nNothing ran: the job only compiled, failed before its first run, or was not "
             "recorded.");
        return;
    }
    ranked *rows = choose(p, plans, "time_ns", PLANS, &shown);
    print_runs_heading("Plan");
    for (size_t i = 0; i < shown; i++) {
        int used = printf("%-2.0f ", number(rows[i].row, "plan"));
        print_cell(text(rows[i].row, "title"), NAME_WIDTH - 2 - used);
        print_runs(rows[i].row, ranks_of(rows[i].row));
    }
    if (shown < count)
        printf("(%zu more, each shorter)\n", count - shown);
    puts("Times and rates are those of a mean rank. Waiting is for other ranks. Unaccounted time "
         "lies between\nkernels, mostly on the host before each run.");
    free(rows);
    rows = choose(p, plans, "time_ns", DETAILED_PLANS, &shown);
    for (size_t i = 0; i < shown; i++)
        print_plan(p, rows[i].row);
    if (shown < count)
        printf("\n(no details of %zu shorter plan%s)\n", count - shown,
               plural((double)(count - shown)));
    free(rows);
}

static void print_passes(const printer *p, const json_t *passes) {
    double time = 0, committed = 0, unchanged = 0, rolled_back = 0;
    for (size_t i = 0; i < json_array_size(passes); i++) {
        const json_t *pass = json_array_get(passes, i);
        time += number(pass, "time_ns");
        committed += number(pass, "committed");
        unchanged += number(pass, "unchanged");
        rolled_back += number(pass, "rolled_back");
    }
    printf("\nPasses: %.0f committed, %.0f unchanged, %.0f rolled back%s%s\n", committed, unchanged,
           rolled_back, time > 0 ? ", in " : "", time > 0 ? duration(time).text : "");
    for (size_t i = 0; p->all && i < json_array_size(passes); i++) {
        const json_t *pass = json_array_get(passes, i);
        printf("  ");
        print_cell(text(pass, "name"), NAME_WIDTH + 6);
        printf(" %9s %5.0f committed %5.0f unchanged %5.0f rolled back\n",
               duration(number(pass, "time_ns")).text, number(pass, "committed"),
               number(pass, "unchanged"), number(pass, "rolled_back"));
    }
}

static void print_rollbacks(printer *p, const json_t *rollbacks) {
    size_t shown = 0, count = json_array_size(rollbacks);
    ranked *rows = choose(p, rollbacks, "count", ROLLBACKS, &shown);
    for (size_t i = 0; i < shown; i++) {
        int used = printf("  Rolled back %.0f time%s: ", rows[i].weight, plural(rows[i].weight));
        print_name(text(rows[i].row, "pass"), SCREEN_WIDTH - used);
        print_wrapped(text(rows[i].row, "reason"), 4, p->all ? INT_MAX : REASON_LINES);
    }
    if (shown < count)
        printf("  (%zu more)\n", count - shown);
    free(rows);
}

static void print_compiles(const printer *p, const json_t *compiles) {
    const json_t *kernels = json_object_get(compiles, "kernels");
    double hits = number(compiles, "hits"), misses = number(compiles, "misses");
    double time = number(compiles, "hit_ns") + number(compiles, "miss_ns");
    printf("Kernel cache: %.0f hit%s, %.0f miss%s%s%s\n", hits, plural(hits), misses,
           misses == 1 ? "" : "es", time > 0 ? ", in " : "", time > 0 ? duration(time).text : "");
    for (size_t i = 0; p->all && i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        printf("  ");
        print_cell(text(kernel, "name"), NAME_WIDTH + 6);
        printf(" %9s %5.0f hit       %5.0f missed\n",
               duration(number(kernel, "hit_ns") + number(kernel, "miss_ns")).text,
               number(kernel, "hits"), number(kernel, "misses"));
    }
}

static void print_memory(printer *p, const json_t *memory) {
    size_t shown = 0, count = json_array_size(memory);
    ranked *rows = choose(p, memory, "peak_bytes", 2, &shown);
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = rows[i == 0 ? 0 : count - shown + i].row;
        printf("Peak memory of rank %.0f: %s; of its KV caches: %s%s\n", number(row, "rank"),
               size(row, "peak_bytes").text, size(row, "peak_cache_bytes").text,
               shown == count ? ""
               : i == 0       ? " (the most)"
                              : " (the least)");
    }
    free(rows);
}

weft_status print_report(const json_t *report, bool all) {
    printer p = {all};
    const json_t *memory = json_object_get(report, "memory");
    double events = number(report, "events"), ranks = (double)json_array_size(memory);
    if (events == 0) {
        puts("The trace is empty: the job failed before it planned, or was not recorded.");
        return WEFT_OK;
    }
    printf("%.0f event%s on %.0f rank%s", events, plural(events), ranks, plural(ranks));
    if (number(report, "span_ns") > 0)
        printf(" over %s", duration(number(report, "span_ns")).text);
    if (number(report, "setup_ns") > 0)
        printf(", %s of it in passes, compiles and loading",
               duration(number(report, "setup_ns")).text);
    putchar('\n');
    print_plans(&p, json_object_get(report, "plans"));
    print_passes(&p, json_object_get(report, "passes"));
    print_rollbacks(&p, json_object_get(report, "rollbacks"));
    print_compiles(&p, json_object_get(report, "compiles"));
    if (number(report, "weights_bytes") > 0)
        printf("Weights: %s copied, in %s\n", size(report, "weights_bytes").text,
               duration(number(report, "weights_ns")).text);
    print_memory(&p, memory);
    if (p.has_left_out)
        puts("\n--all shows the rows that are left out, and each pass and kernel.");
    return p.status;
}
