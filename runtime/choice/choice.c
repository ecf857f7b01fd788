#include "runtime/choice/choice.h"

#include "base/clock.h"
#include "base/text.h"
#include "graph/alike.h"
#include "runtime/choice/judge.h"
#include "runtime/choice/rulings.h"
#include "runtime/kernels.h"

/* The first call of a graph that has some key. */
typedef struct hearing {
    weft_contest contest;
    weft_judge judge; /* Has no context unless the ruling is new. */
    size_t ruling;    /* In the context's list. */
} hearing;

typedef struct chooser {
    weft_context *context;
    const weft_graph *graph;
    WEFT_ARRAY(hearing *) hearings;
    weft_table heard; /* From their keys to their rulings. */
} chooser;

static weft_known_ruling *ruling_of(const chooser *c, const hearing *h) {
    return &c->context->rulings->known.items[h->ruling];
}

static weft_status request(const chooser *c, const weft_lowering *lowering) {
    size_t id = 0;
    for (size_t i = 0; i < lowering->launches.count; i++)
        WEFT_RETURN_IF(
            weft_kernels_request(c->context->kernels, &lowering->launches.items[i].recipe, &id));
    return WEFT_OK;
}

static weft_candidate winner_at(const chooser *c, int64_t ruling) {
    return ruling < 0 ? WEFT_NEWEST
                      : (weft_candidate)c->context->rulings->known.items[ruling].ruling.winner;
}

static weft_status open_hearing(chooser *c, hearing *h) {
    const weft_digest *key = &h->contest.key;
    WEFT_RETURN_IF(weft_rulings_find(c->context, &h->contest, &h->ruling));
    WEFT_RETURN_IF(weft_table_put(&c->heard, key, sizeof *key, (int64_t)h->ruling));
    const weft_known_ruling *known = ruling_of(c, h);
    if (known->is_settled || !weft_ruling_survivors(&known->ruling))
        return WEFT_OK;
    h->judge =
        (weft_judge){c->context, &h->contest, c->context->rulings->patience_ns, known->ruling};
    weft_judge_prepare(&h->judge);
    return WEFT_OK;
}

/* Finds a call's ruling, if it has candidates, and queues the kernels that it is likely to take. */
static weft_status survey(chooser *c, const weft_call *call, int64_t *ruling) {
    weft_status status = WEFT_OK;
    weft_context *context = c->context;
    hearing *fresh = NULL;
    WEFT_ALLOC(fresh, 1);
    hearing *h = fresh;
    const weft_digest *key = &h->contest.key;
    status = weft_contest_open(context->backend->compiler, &context->target, call, &h->contest);
    if (status && weft_status_code(status) != WEFT_E_MEMORY) {
        weft_status_free(status); /* The plan meets this again, and knows which pass to blame. */
        status = WEFT_OK;
        goto done;
    }
    WEFT_TRY(status);
    if (h->contest.entrants && (*ruling = weft_table_get(&c->heard, key, sizeof *key)) < 0) {
        WEFT_TRY(WEFT_PUSH(&c->hearings, h));
        fresh = NULL;
        WEFT_TRY(open_hearing(c, h));
        *ruling = (int64_t)h->ruling;
    }
    WEFT_TRY(request(c, &h->contest.lowerings[winner_at(c, *ruling)]));
done:
    if (fresh)
        weft_contest_release(&fresh->contest);
    free(fresh);
    return status;
}

static void record(const chooser *c, const hearing *h, const char *outcome,
                   weft_candidate candidate, const char *reason, int64_t begin_ns) {
    weft_trace_record(c->context->trace,
                      (weft_event){.category = "choice",
                                   .name = h->contest.call.node->op->name,
                                   .lane = WEFT_LANE_PASSES,
                                   .begin_ns = begin_ns,
                                   .end_ns = weft_now_ns(),
                                   .args = {{"status", .text = outcome},
                                            {"kernels", .text = weft_candidate_name(candidate)},
                                            {"reason", .text = reason},
                                            {"cache", .text = h->judge.context ? "miss" : "hit"}}});
}

static void record_winner(const chooser *c, const hearing *h, int64_t begin_ns) {
    const weft_ruling *ruling = &ruling_of(c, h)->ruling;
    char times[128] = "";
    int used = 0;
    locale_t previous = weft_use_c_locale();
    for (weft_candidate k = WEFT_NEWEST; k < WEFT_PLAIN; k++)
        if (ruling->times_ns[k] > 0 && weft_is_among(k, weft_ruling_survivors(ruling)))
            used += snprintf(times + used, sizeof times - (size_t)used, "%s%s %.4g us",
                             used ? ", " : "", weft_candidate_name(k),
                             (double)ruling->times_ns[k] / 1e3);
    uselocale(previous);
    record(c, h, "committed", (weft_candidate)ruling->winner, times, begin_ns);
}

/* Takes over `news`: a warning, or in strict mode the error. */
static weft_status complain(const chooser *c, const hearing *h, weft_status news) {
    news = weft_node_wrap(news, c->graph, h->contest.call.node);
    if (c->context->options.strict)
        return weft_status_wrap(news, "strict mode allows no rollback and no unchecked kernel");
    weft_context_warn(c->context, news);
    return WEFT_OK;
}

static weft_status report_rejections(const chooser *c, const hearing *h) {
    weft_known_ruling *known = ruling_of(c, h);
    const weft_ruling *ruling = &known->ruling;
    for (weft_candidate k = WEFT_NEWEST; k < WEFT_PLAIN; k++) {
        if (!weft_is_among(k, ruling->rejected & ~known->reported))
            continue;
        record(c, h, "rolled_back", k, ruling->reasons[k], weft_now_ns());
        WEFT_RETURN_IF(complain(
            c, h,
            WEFT_FAIL(WEFT_E_COMPILE, "its %s kernels were rolled back to the %s ones: %s",
                      weft_candidate_name(k), weft_candidate_name((weft_candidate)ruling->winner),
                      ruling->reasons[k])));
        known->reported |= 1U << k;
    }
    return WEFT_OK;
}

/* A winner from the cache may yet fail to build. */
static weft_status confirm_winner(const chooser *c, const hearing *h) {
    weft_ruling *ruling = &ruling_of(c, h)->ruling;
    while (ruling->winner != WEFT_PLAIN) {
        weft_status failure = WEFT_OK;
        const weft_lowering *lowering = &h->contest.lowerings[ruling->winner];
        WEFT_RETURN_IF(weft_kernels_failure(c->context->kernels, lowering, &failure));
        if (!failure)
            break;
        weft_ruling_reject(ruling, (weft_candidate)ruling->winner, weft_status_message(failure));
        weft_status_free(failure);
    }
    return WEFT_OK;
}

/* If the first entrant has no kernels either, the node is at fault, and the plan will say so. */
static weft_status report_doubt(const chooser *c, const hearing *h, int64_t begin_ns) {
    weft_status failure = WEFT_OK;
    weft_candidate taken = (weft_candidate)ruling_of(c, h)->ruling.winner;
    WEFT_RETURN_IF(
        weft_kernels_failure(c->context->kernels, &h->contest.lowerings[taken], &failure));
    if (failure) {
        weft_status_free(failure);
        return WEFT_OK;
    }
    record(c, h, "unchecked", taken, weft_status_message(h->judge.doubt), begin_ns);
    WEFT_RETURN_IF(complain(c, h,
                            weft_status_wrap(weft_status_copy(h->judge.doubt),
                                             "its %s kernels could not be checked",
                                             weft_candidate_name(taken))));
    ruling_of(c, h)->is_settled = ruling_of(c, h)->is_announced = true;
    return WEFT_OK;
}

static weft_status try_candidates(const chooser *c, hearing *h) {
    weft_known_ruling *known = ruling_of(c, h);
    weft_status status = weft_judge_decide(&h->judge);
    weft_rig_close(&h->judge.rig);
    if (h->judge.has_lost_card)
        weft_rulings_note_crash(c->context, known, &h->judge.ruling);
    if (status || h->judge.doubt)
        return weft_node_wrap(status, c->graph, h->contest.call.node);
    known->ruling = h->judge.ruling;
    known->is_settled = true;
    if (!h->judge.is_temporary)
        weft_rulings_publish(c->context, known);
    return WEFT_OK;
}

static weft_status conclude(const chooser *c, hearing *h) {
    int64_t begin = weft_now_ns();
    WEFT_RETURN_IF(weft_check_cancelled(c->context));
    if (h->judge.context)
        WEFT_RETURN_IF(try_candidates(c, h));
    if (h->judge.doubt)
        return report_doubt(c, h, begin);
    WEFT_RETURN_IF(confirm_winner(c, h));
    if (!ruling_of(c, h)->is_announced)
        record_winner(c, h, begin);
    ruling_of(c, h)->is_announced = true;
    return report_rejections(c, h);
}

/* WEFT_FAULT's broken kernels are for the rollback of passes to find. */
static bool may_have_candidates(const weft_node *node) {
    return !node->op->collective && !node->op->is_view && !node->broken;
}

weft_status weft_choose_candidates(weft_context *context, const weft_graph *graph,
                                   weft_candidate *out) {
    weft_status status = WEFT_OK;
    chooser c = {context, graph};
    size_t nodes = graph->nodes.count, calls = nodes * (size_t)context->ranks, *first_alike = NULL;
    int64_t *rulings = NULL; /* Per call: its place in the context's list, or -1. */
    WEFT_TRY(weft_graph_find_alike(graph, &first_alike));
    WEFT_ALLOC(rulings, calls);
    for (size_t at = 0; at < calls; at++) {
        size_t i = at % nodes;
        rulings[at] = first_alike[i] == i ? -1 : rulings[at - i + first_alike[i]];
        if (first_alike[i] != i || !may_have_candidates(&graph->nodes.items[i]))
            continue;
        weft_call call;
        weft_node_call(graph, &graph->nodes.items[i], (int)(at / nodes), context->ranks, &call);
        WEFT_TRY(survey(&c, &call, &rulings[at]));
    }
    WEFT_TRY(weft_kernels_build(context->kernels));
    for (size_t i = 0; i < c.hearings.count; i++)
        WEFT_TRY(conclude(&c, c.hearings.items[i]));
    for (size_t at = 0; at < calls; at++)
        out[at] = winner_at(&c, rulings[at]);
done:
    for (size_t i = 0; i < c.hearings.count; i++) {
        weft_judge_release(&c.hearings.items[i]->judge);
        weft_contest_release(&c.hearings.items[i]->contest);
        free(c.hearings.items[i]);
    }
    free(c.hearings.items);
    weft_table_release(&c.heard);
    free(rulings);
    free(first_alike);
    return status;
}
