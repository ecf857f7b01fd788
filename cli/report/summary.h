/* Adds up a trace's events as they are read. */
#ifndef WEFT_CLI_REPORT_SUMMARY_H
#define WEFT_CLI_REPORT_SUMMARY_H

#include "event.h"
#include "rows.h"

/* Sums over the ranks. The first four times divide up the compute queue's. */
typedef struct tally {
    double kernel_ns, waiting_ns, io_ns, unaccounted_ns;
    double comm_ns; /* In collectives, hidden or not. */
    double calls, flops, bytes, sent_bytes;
} tally;

void add_tally(tally *sum, const tally *t);

/* An operator, a layer, or one rank's part in a plan. */
typedef struct work_row {
    row_head head;
    tally sum;
    double runs; /* Of a rank. */
} work_row;

typedef struct plan_row {
    row_head head; /* The number. */
    char *title;
    rows operators, layers, ranks;
    double repeats; /* The later plans that were folded into it. */
} plan_row;

void release_plan(plan_row *plan);

enum { PEAK_MEMORY, PEAK_CACHE, PEAKS };

typedef struct rank_row {
    row_head head;
    plan_row *plan; /* Of the latest run, */
    work_row *part; /* and this rank's row in it. */
    double run_begin_ns;
    double busy_until_ns; /* The end of the compute queue's latest event. */
    double peak_bytes[PEAKS];
} rank_row;

typedef struct pass_row {
    row_head head;
    double time_ns, committed, unchanged, rolled_back;
    rows reasons;
} pass_row;

typedef struct reason_row {
    row_head head;
    double count;
} reason_row;

typedef struct compile_row {
    row_head head;
    double hits, misses, hit_ns, miss_ns;
} compile_row;

typedef struct interval {
    double begin_ns, end_ns;
    work_row *owner; /* Of a pause: the rank and plan whose run follows it. */
} interval;

typedef struct intervals {
    interval *items;
    size_t count, capacity;
} intervals;

typedef struct summary {
    rows plans, ranks, passes, compiles;
    intervals pauses; /* Between a rank's runs. */
    intervals setup;  /* Passes, compiles and loading weights, on any rank. */
    double events, foreign_events, dropped_events;
    double begin_ns, end_ns, setup_ns, weights_ns, weights_bytes;
    bool is_truncated, is_out_of_order;
} summary;

/* A rank's events must come in the order that weft writes them. */
weft_status add_event(summary *s, const trace_event *event);

/* After the last event: charges what set-up does not explain of each pause to the next run. */
void settle_pauses(summary *s);

/* After that: folds each plan into the first that did the same work in a run. */
weft_status fold_plans(summary *s);
void release_summary(summary *s);

/* The report as --json prints it. The text and the page are made from this. */
weft_status summary_to_json(const summary *s, const char *path, json_t **out);

#endif
