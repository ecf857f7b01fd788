/* A model plans anew for each prompt and each cache, so a job that repeats itself has many equal
 * plans. Titles alone do not tell, since different graphs can share one. */
#include "summary.h"

#include <string.h>

typedef struct kind_row {
    row_head head; /* As describe_plan writes it. */
    plan_row *first;
} kind_row;

static void describe_work(FILE *out, const rows *table, double runs) {
    for (size_t i = 0; i < table->count; i++) {
        const work_row *row = table->items[i];
        const tally *t = &row->sum;
        fprintf(out, "%s%c%a %a %a %a,", row->head.name, 0, t->calls / runs, t->flops / runs,
                t->bytes / runs, t->sent_bytes / runs);
    }
}

static void describe_plan(FILE *out, const plan_row *plan) {
    double runs = 0;
    for (size_t i = 0; i < plan->ranks.count; i++)
        runs += ((const work_row *)plan->ranks.items[i])->runs;
    fprintf(out, "%s%c", plan->title, 0);
    describe_work(out, &plan->operators, runs);
    describe_work(out, &plan->layers, runs);
}

/* Null if memory runs out. */
static kind_row *find_kind(rows *kinds, const plan_row *plan) {
    char *key = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&key, &length);
    if (!out)
        return NULL;
    describe_plan(out, plan);
    bool is_whole = !ferror(out);
    is_whole &= fclose(out) == 0;
    kind_row *kind = is_whole ? find_row(kinds, key, length, sizeof *kind) : NULL;
    free(key);
    return kind;
}

static weft_status add_rows(rows *sums, const rows *more) {
    for (size_t i = 0; i < more->count; i++) {
        const work_row *row = more->items[i];
        work_row *sum = find_row(sums, row->head.name, strlen(row->head.name), sizeof *sum);
        if (!sum)
            return out_of_memory();
        add_tally(&sum->sum, &row->sum);
        sum->runs += row->runs;
    }
    return WEFT_OK;
}

static weft_status fold_plan(rows *kinds, plan_row *plan, bool *is_folded) {
    weft_status status = WEFT_OK;
    kind_row *kind = NULL;
    FIND(kind, find_kind(kinds, plan));
    if (!kind->first) {
        kind->first = plan;
        return WEFT_OK;
    }
    TRY(add_rows(&kind->first->operators, &plan->operators));
    TRY(add_rows(&kind->first->layers, &plan->layers));
    TRY(add_rows(&kind->first->ranks, &plan->ranks));
    kind->first->repeats++;
    *is_folded = true;
done:
    return status;
}

weft_status fold_plans(summary *s) {
    weft_status status = WEFT_OK;
    rows kinds = {0};
    size_t kept = 0;
    for (size_t i = 0; i < s->plans.count; i++) {
        plan_row *plan = s->plans.items[i];
        bool is_folded = false;
        if (!status)
            status = fold_plan(&kinds, plan, &is_folded);
        if (is_folded) {
            release_plan(plan);
            free(plan);
        } else {
            s->plans.items[kept++] = plan;
        }
    }
    s->plans.count = kept;
    release_rows(&kinds);
    return status;
}
