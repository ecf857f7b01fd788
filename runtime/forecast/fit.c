/* Refuses a job that cannot fit. It finds what would help by forecasting the job with each option.
 */
#include "base/text.h"
#include "runtime/consensus.h"
#include "runtime/forecast/rooms.h"

/* Remedies are bits: the job's own, and then these. */
enum { EXPERTS = WEFT_MOST_JOB_REMEDIES, VOCABULARY, MATRICES, REMEDY_COUNT };
enum { MOST_ADVISED_RANKS = 128 };

/* A remedy that leaves more than this of the need is not worth naming, unless the job then fits. */
static const double WORTHWHILE = 0.95;

typedef struct inquiry {
    weft_context *context;
    const weft_job *job;
    weft_rank_rooms *rooms;
    const char *remedies[REMEDY_COUNT]; /* Null if it does not apply, or is in use. */
    weft_text text;
    bool cancelled;
} inquiry;

typedef struct attempt {
    unsigned applied;
    int rank_multiple;
    weft_demand fullest;
    bool works; /* It could be planned. */
} attempt;

static attempt try_with(inquiry *q, unsigned applied, int rank_multiple) {
    weft_status status = WEFT_OK;
    attempt a = {applied, rank_multiple};
    weft_forecast *forecast = NULL;
    weft_variant variant = {applied >> EXPERTS & 1, applied >> VOCABULARY & 1,
                            applied >> MATRICES & 1, rank_multiple, .quiet = true};
    if (q->cancelled)
        return a;
    WEFT_TRY(weft_forecast_create_variant(
        q->context, variant, rank_multiple > 1 ? WEFT_FORECAST_PROCESSES : 0, &forecast));
    WEFT_TRY(q->job->foresee(q->job->user, applied, forecast));
    WEFT_TRY(weft_find_fullest(forecast, q->rooms, q->context->ranks, &a.fullest));
    a.works = true;
done:
    q->cancelled = weft_status_code(status) == WEFT_E_CANCELLED;
    weft_status_free(status);
    weft_forecast_destroy(forecast);
    return a;
}

static bool fits(const attempt *a) {
    return a->works && weft_fullness(&a->fullest) <= 1;
}

static bool improves(const attempt *a, const attempt *before) {
    return fits(a) ||
           (a->works && weft_fullness(&a->fullest) < WORTHWHILE * weft_fullness(&before->fullest));
}

static void put_bytes(weft_text *text, const char *before, double bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB", "PB"};
    size_t unit = 0;
    for (bytes /= 1e3; bytes >= 999.95 && unit + 1 < WEFT_COUNT(units); unit++)
        bytes /= 1e3;
    weft_text_printf(text, "%s%.1f %s", before, bytes, units[unit]);
}

static void put_shortage(weft_text *text, const weft_demand *d) {
    static const char *const rooms[] = {[WEFT_ROOM_HOST] = "the host",
                                        [WEFT_ROOM_CGROUP] = "the cgroup",
                                        [WEFT_ROOM_GPU] = "its GPU",
                                        [WEFT_ROOM_LIMIT] = "its memory limit"};
    weft_text_printf(text, "it cannot fit: rank %d", d->first_rank);
    if (d->ranks > 1)
        weft_text_printf(text, " and %d more beside it", d->ranks - 1);
    put_bytes(text, d->ranks > 1 ? " need " : " needs ", weft_demand_bytes(d));
    put_bytes(text, " (weights ", d->weights);
    put_bytes(text, ", cache and state ", d->state);
    put_bytes(text, ", activations ", d->activations);
    if (d->other > 0)
        put_bytes(text, ", outputs ", d->other);
    weft_text_printf(text, "), but %s", rooms[d->room.kind]);
    put_bytes(text, d->room.is_stated ? " is said to have " : " has ",
              (double)d->room.allowance.bytes);
    weft_text_printf(text, " free");
}

static void put_attempt(inquiry *q, const char *before, const attempt *a) {
    weft_text_printf(&q->text, "%s", before);
    const char *space = "";
    for (int i = 0; i < REMEDY_COUNT; i++)
        if (a->applied >> i & 1) {
            weft_text_printf(&q->text, "%s%s", space, q->remedies[i]);
            space = " ";
        }
    int ranks = q->context->ranks * a->rank_multiple;
    if (a->rank_multiple > 1)
        weft_text_printf(&q->text, "%s--cp %d", space, ranks / q->context->options.data_groups);
    if (a->rank_multiple > 1 && weft_on_host(q->context))
        weft_text_printf(&q->text, " as processes on %d times as many hosts", a->rank_multiple);
    put_bytes(&q->text, " (", weft_demand_bytes(&a->fullest));
    weft_text_printf(&q->text, ")");
}

/* Applies everything, doubles the ranks until that fits, and drops what it can do without. */
static attempt combine(inquiry *q) {
    unsigned all = 0;
    for (int i = 0; i < REMEDY_COUNT; i++)
        all |= q->remedies[i] ? 1U << i : 0;
    attempt best = try_with(q, all, 1);
    while (best.works && !fits(&best)) {
        /* Fewer ranks than this are too few even if they share out everything. */
        double least = weft_fullness(&best.fullest) * best.rank_multiple;
        int multiple = 2 * best.rank_multiple;
        while (multiple < least && multiple <= MOST_ADVISED_RANKS)
            multiple *= 2;
        if (multiple * q->context->ranks > MOST_ADVISED_RANKS)
            break;
        attempt more = try_with(q, all, multiple);
        if (!improves(&more, &best))
            break;
        best = more;
    }
    for (int i = 0; best.works && i < REMEDY_COUNT; i++) {
        attempt without =
            q->remedies[i] ? try_with(q, best.applied & ~(1U << i), best.rank_multiple) : best;
        best = without.works && (fits(&without) || !improves(&best, &without)) ? without : best;
    }
    return best;
}

static void put_advice(inquiry *q, const attempt *given) {
    int fitting = 0;
    for (int i = 0; i < REMEDY_COUNT; i++) {
        if (!q->remedies[i] || (i >= EXPERTS && q->context->ranks == 1))
            continue;
        attempt alone = try_with(q, 1U << i, 1);
        if (fits(&alone))
            put_attempt(q, fitting++ ? " or " : "; it would fit with ", &alone);
    }
    if (fitting)
        return;
    attempt together = combine(q);
    if (improves(&together, given))
        put_attempt(q, fits(&together) ? "; it would fit with " : "; it would come closest with ",
                    &together);
}

weft_status weft_check_fit(weft_context *context, const weft_job *job) {
    weft_status status = WEFT_OK;
    const weft_context_options *options = &context->options;
    inquiry q = {context, job};
    memcpy((void *)q.remedies, (const void *)job->remedies, sizeof job->remedies);
    q.remedies[EXPERTS] = options->expert_parallel ? NULL : "--expert-parallel";
    q.remedies[VOCABULARY] = options->vocab_parallel ? NULL : "--vocab-parallel";
    q.remedies[MATRICES] = options->shard_weights || !job->is_model ? NULL : "--shard-weights";
    WEFT_ALLOC(q.rooms, (size_t)context->ranks);
    WEFT_TRY(weft_find_rooms(context, q.rooms));
    if (options->available_memory == WEFT_UNLIMITED_MEMORY)
        goto done;
    attempt given = try_with(&q, 0, 1);
    if (!given.works || fits(&given))
        goto done;
    put_shortage(&q.text, &given.fullest);
    put_advice(&q, &given);
    if (!given.fullest.room.is_stated && given.fullest.room.kind != WEFT_ROOM_LIMIT)
        weft_text_printf(&q.text, "; --memory unlimited tries anyway");
    status = q.text.failed ? weft_out_of_memory() : WEFT_FAIL(WEFT_E_MEMORY, "%s", q.text.items);
done:
    if (q.cancelled)
        status = weft_status_first(WEFT_FAIL(WEFT_E_CANCELLED, "cancelled"), status);
    weft_text_release(&q.text);
    free(q.rooms);
    return weft_fail_together(context, status);
}

typedef struct graph_job {
    const weft_graph *graph;
    const weft_compile_options *options;
} graph_job;

static weft_status foresee_graph(const void *user, unsigned applied, weft_forecast *forecast) {
    (void)applied;
    const graph_job *job = user;
    return weft_forecast_add(forecast, (weft_forecast_phase){0}, job->graph, job->options);
}

weft_status weft_graph_check_fit(weft_context *context, const weft_graph *graph,
                                 const weft_compile_options *options) {
    WEFT_NEED(context && graph);
    return weft_check_fit(context, &(weft_job){foresee_graph, &(graph_job){graph, options}});
}
