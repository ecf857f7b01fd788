#include "page.h"
#include "scanner.h"
#include "summary.h"
#include "text.h"

typedef struct reading {
    summary totals;
    page_writer page;
    weft_status page_failure; /* Kept apart, since the trace is not to blame. */
} reading;

static weft_status take_event(void *user, const json_t *json) {
    reading *r = user;
    trace_event event;
    weft_status status = decode_event(json, &event);
    if (!status)
        status = add_event(&r->totals, &event);
    if (status || !r->page.file)
        return status;
    r->page_failure = add_to_page(&r->page, &event);
    return r->page_failure ? cancelled() : WEFT_OK;
}

static weft_status check_completeness(const summary *s, const char *path) {
    if (s->events == 0 && s->is_truncated)
        return INVALID("%s: the file is cut off before its first event", path);
    if (s->events == 0 && s->foreign_events > 0)
        return INVALID("%s: none of its events is of a kind that weft writes", path);
    if (s->is_truncated)
        say("warning: %s is cut off; this covers its first %.0f events", path, s->events);
    if (s->foreign_events > 0)
        say("warning: events of kinds that weft does not write are left out: %.0f",
            s->foreign_events);
    if (s->is_out_of_order)
        say("warning: %s has events out of order, which may count for the wrong plan", path);
    if (s->dropped_events > 0)
        say("warning: the job was interrupted, and dropped its oldest %.0f events",
            s->dropped_events);
    return WEFT_OK;
}

static weft_status report(cli_job *job) {
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    reading r = {0};
    json_t *json = NULL;
    if (args->html) {
        TRY(check_writable(job, args->html));
        TRY(watch_interrupts(NULL)); /* So that the draft is removed. */
        TRY(begin_page(&r.page, args->html));
    }
    TRY(scan_trace(args->source, take_event, &r, &r.totals.is_truncated));
    TRY(check_completeness(&r.totals, args->source));
    settle_pauses(&r.totals);
    TRY(fold_plans(&r.totals));
    TRY(summary_to_json(&r.totals, args->source, &json));
    if (args->html)
        TRY(end_page(&r.page, json));
    if (args->json) { /* In ASCII, since some other characters control a terminal. */
        json_dumpf(json, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
        putchar('\n');
    } else {
        TRY(print_report(json, args->all));
    }
done:
    if (r.page_failure) {
        weft_status_free(status);
        status = r.page_failure;
    }
    json_decref(json);
    release_page(&r.page);
    release_summary(&r.totals);
    return status;
}

const subcommand report_command = {
    .name = "report",
    .bit = REPORT,
    .operand = "a TRACE",
    .summary = "say where the time in a trace went",
    .usage = "weft report TRACE [--all] [--json] [--html FILE]\n\n"
             "Sums up a file that --trace wrote: each plan's time by operator, layer and rank,\n"
             "with the rates achieved, then passes, rollbacks, kernel compiles and peak memory.",
    .run = report,
};
