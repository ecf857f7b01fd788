#include "runtime/choice/judge.h"

#include "base/clock.h"
#include "runtime/choice/compare.h"
#include "runtime/kernels.h"

/* The last race takes an H100 a few hundred microseconds at its peak rate. */
static const int64_t first_check = INT64_C(1) << 25, second_check = INT64_C(1) << 32;
static const int64_t races[] = {INT64_C(1) << 34, INT64_C(1) << 38};

enum { MOST_ROUNDS = 5, LEAD_PERCENT = 5 };

static unsigned survivors(const weft_judge *j) {
    return weft_ruling_survivors(&j->ruling);
}

static weft_status open_rig(weft_judge *j, const weft_specimen *specimen, weft_purpose purpose) {
    weft_rig_close(&j->rig);
    unsigned plain = purpose == WEFT_TO_CHECK ? 1U << WEFT_PLAIN : 0;
    return weft_rig_open(j->context, j->contest, specimen, survivors(j) | plain, &j->rig);
}

void weft_judge_prepare(weft_judge *j) {
    weft_specimen specimen;
    j->doubt = weft_specimen_make(j->contest, survivors(j), WEFT_TO_CHECK, first_check, &specimen);
    if (!j->doubt)
        j->doubt = open_rig(j, &specimen, WEFT_TO_CHECK);
}

/* Takes over the outcome of a candidate's trial. */
static weft_status hear(weft_judge *j, weft_candidate candidate, weft_status outcome) {
    if (!outcome)
        return WEFT_OK;
    weft_ruling_reject(&j->ruling, candidate, weft_status_message(outcome));
    j->is_temporary |= weft_status_code(outcome) == WEFT_E_MEMORY;
    weft_status_free(outcome);
    weft_status lost = weft_rig_recover(&j->rig);
    j->has_lost_card = lost != WEFT_OK;
    return weft_status_wrap(lost, "the %s kernels failed in their trial",
                            weft_candidate_name(candidate));
}

/* `*obstacle` gets what keeps the check from running, through no fault of a candidate. */
static weft_status check(weft_judge *j, weft_status *obstacle) {
    weft_rig *rig = &j->rig;
    void *expected[WEFT_MAX_OUTPUTS] = {0}, *got[WEFT_MAX_OUTPUTS] = {0};
    if ((*obstacle = weft_rig_kernel_failure(rig, WEFT_PLAIN)) ||
        (*obstacle = weft_rig_load(rig)) || (*obstacle = weft_rig_run(rig, WEFT_PLAIN, expected)))
        return weft_rig_recover(rig);
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++) {
        if (!weft_is_among(c, survivors(j)))
            continue;
        weft_status outcome = weft_rig_run(rig, c, got);
        WEFT_RETURN_IF(
            hear(j, c, outcome ? outcome : weft_compare_outputs(&rig->call, expected, got)));
    }
    return WEFT_OK;
}

/* The candidates take turns, so that a change of the card's clock rate falls on all alike. */
static weft_status race(weft_judge *j) {
    int64_t *best = j->ruling.times_ns, begin = weft_now_ns();
    for (int round = 0; round < MOST_ROUNDS && (!round || weft_now_ns() - begin < j->patience_ns);
         round++)
        for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++) {
            int64_t ns = 0;
            if (weft_is_among(c, survivors(j)))
                WEFT_RETURN_IF(hear(j, c, weft_rig_time(&j->rig, c, &ns)));
            best[c] = round ? weft_min(best[c], ns) : ns;
        }
    weft_candidate winner = weft_first_of(survivors(j));
    for (weft_candidate c = winner; c < WEFT_PLAIN; c++)
        if (weft_is_among(c, survivors(j)) && best[c] * (100 + LEAD_PERCENT) < best[winner] * 100)
            winner = c;
    j->ruling.winner = winner;
    return WEFT_OK;
}

/* The last trial that ran, and the host's time for one of its runs. */
typedef struct pace {
    int64_t work, ns;
} pace;

static pace pace_of(const weft_rig *rig) {
    return (pace){rig->specimen.work, rig->quickest_ns};
}

static bool has_race(const weft_judge *j) {
    return __builtin_popcount(survivors(j)) > 1;
}

/* Runs a larger trial, if there is one and the card has the speed and the memory. `*ran` says
 * whether one has run for this purpose. */
static weft_status go_further(weft_judge *j, weft_purpose purpose, int64_t work, pace *last,
                              bool *ran) {
    weft_specimen specimen;
    weft_status status = WEFT_OK;
    weft_status obstacle = weft_specimen_make(j->contest, survivors(j), purpose, work, &specimen);
    if (obstacle ||
        (double)last->ns * (double)specimen.work > (double)j->patience_ns * (double)last->work)
        goto done;
    if ((*ran && specimen.work < 2 * last->work) || (obstacle = open_rig(j, &specimen, purpose)))
        goto done;
    WEFT_TRY(weft_kernels_build(j->context->kernels));
    if (purpose == WEFT_TO_CHECK)
        WEFT_TRY(check(j, &obstacle));
    else if (!(obstacle = weft_rig_load(&j->rig)))
        WEFT_TRY(race(j));
    *last = obstacle ? *last : pace_of(&j->rig);
    *ran |= !obstacle;
done:
    weft_status_free(obstacle);
    return status;
}

weft_status weft_judge_decide(weft_judge *j) {
    if (!j->doubt)
        WEFT_RETURN_IF(check(j, &j->doubt));
    if (j->doubt || !survivors(j))
        return WEFT_OK;
    /* A card too slow for more, such as a simulated one, keeps the result of this race. */
    if (has_race(j))
        WEFT_RETURN_IF(race(j));
    pace last = pace_of(&j->rig);
    bool checked = true, raced = false;
    if (survivors(j))
        WEFT_RETURN_IF(go_further(j, WEFT_TO_CHECK, second_check, &last, &checked));
    for (size_t i = 0; i < WEFT_COUNT(races) && has_race(j); i++)
        WEFT_RETURN_IF(go_further(j, WEFT_TO_TIME, races[i], &last, &raced));
    return WEFT_OK;
}

void weft_judge_release(weft_judge *j) {
    weft_rig_close(&j->rig);
    weft_status_free(j->doubt);
    j->doubt = WEFT_OK;
}
