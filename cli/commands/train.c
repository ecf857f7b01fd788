#include "fit.h"
#include "training_data.h"
#include "training_log.h"
#include "training_options.h"

#include <math.h>

/* More than f16 takes to find its loss scale. */
enum { MOST_SKIPS = 30 };

typedef struct training {
    cli_job *job;
    weft_training settings;
    training_data data;
    weft_trainer *trainer;
    weft_training_state state;
    training_log log;
    step_range profiled;
    int64_t saved_steps;       /* Of the checkpoint in --out, or 0. */
    int64_t skips, bad_losses; /* Of the latest steps, in a row. */
    bool has_waited;           /* This process was interrupted a step ago, and rank 0 was not. */
} training;

static weft_status create_trainer(training *t) {
    weft_status status = WEFT_OK;
    const arguments *args = &t->job->args;
    weft_training settings = t->settings;
    settings.frozen = args->frozen.texts;
    settings.frozen_count = args->frozen.count;
    settings.total_steps = t->data.steps;
    settings.data_id = t->data.id;
    TRY(check_training_fits(t->job, &settings, t->data.batch, t->data.batch_size, t->data.length));
    TRY(weft_trainer_create(t->job->model, &settings, &t->trainer));
    TRY(weft_trainer_state(t->trainer, &t->state));
    t->saved_steps = t->state.steps;
done:
    return status;
}

/* The steps before resuming may have been of other sizes. */
static weft_status count_steps(training *t) {
    const arguments *args = &t->job->args;
    int64_t total = t->data.steps, left = t->data.examples - t->state.examples;
    if (args->data && !args->steps)
        total = t->state.steps + (left > 0 ? (left - 1) / t->data.batch_size + 1 : 0);
    t->log = (training_log){args, total};
    if (t->profiled.first > total)
        return MISUSE(t->job, "--profile-steps starts after the last step, %lld", (long long)total);
    if (args->profile_steps && t->profiled.end <= t->state.steps + 1) {
        say("warning: the steps to profile came before the checkpoint");
        t->job->args.trace = NULL; /* The earlier run wrote it. */
    }
    return weft_trainer_set_total_steps(t->trainer, total);
}

/* One bad example does not make two losses in a row that are not finite. */
static weft_status save(training *t) {
    if (t->bad_losses > 1 && t->saved_steps > 0)
        return weft_status_new(
            WEFT_E_RANGE, "the loss is no longer finite, so %s keeps step %lld: try a lower --lr",
            t->job->args.out, (long long)t->saved_steps);
    weft_status status = weft_trainer_save(t->trainer);
    t->saved_steps = status ? t->saved_steps : t->state.steps;
    return status ? status : log_saved(&t->log, t->state.steps);
}

/* Bad data stops a step before it changes anything, so the steps before it can be kept. */
static weft_status save_despite(training *t, weft_status failure) {
    if (weft_status_code(failure) == WEFT_E_RANGE && t->job->args.out &&
        t->state.steps > t->saved_steps)
        weft_status_free(save(t));
    return failure;
}

static weft_status validate(training *t) {
    weft_step_report report = {.size = sizeof report};
    weft_status status = validate_on(t->job, &t->data, t->trainer, &report);
    if (!status && report.scored_tokens == 0)
        return INVALID("%s: its examples have no token to score", t->job->args.validation);
    return status ? status : log_validation(&t->log, t->state.steps, &report);
}

static weft_status take_step(training *t) {
    weft_status status = WEFT_OK;
    cli_job *job = t->job;
    int64_t step = t->state.steps + 1;
    bool is_profiled = step >= t->profiled.first && step < t->profiled.end;
    weft_step_report report = {.size = sizeof report};
    if (is_profiled)
        TRY(weft_context_record(job->context, WEFT_RECORD_MEMORY));
    double start = now_seconds();
    status = train_on_next(job, &t->data, t->trainer, t->state.examples, &report);
    TRY(save_despite(t, weft_status_code(status) == WEFT_E_RANGE
                            ? weft_status_wrap(status, "step %lld", (long long)step)
                            : status));
    TRY(log_step(&t->log, step, &report, now_seconds() - start));
    TRY(weft_trainer_state(t->trainer, &t->state));
    t->skips = report.skipped ? t->skips + 1 : 0;
    t->bad_losses = isfinite(report.loss) ? 0 : t->bad_losses + 1;
    if (t->skips == MOST_SKIPS)
        TRY(weft_status_new(WEFT_E_RANGE,
                            "%d steps in a row were skipped: try a lower --lr or a wider --dtype",
                            MOST_SKIPS));
    if (is_profiled)
        TRY(weft_context_record(job->context, WEFT_RECORD_NOTHING));
    if (step + 1 == t->profiled.end) { /* The run may go on for days. */
        TRY(weft_context_save_trace(job->context, job->args.trace));
        job->args.trace = NULL;
    }
done:
    return status;
}

/* Processes follow rank 0. Nothing but the log would be left of a run without --out. */
static weft_status decide_to_stop(training *t, bool *stops) {
    bool is_unread = !flush_output() && !t->job->args.out;
    *stops = was_interrupted() || is_unread;
    weft_status status = weft_world_broadcast(t->job->world, stops, sizeof *stops);
    if (!status && t->has_waited && !*stops)
        return cancelled();
    t->has_waited = was_interrupted();
    return status;
}

static bool is_due(int64_t step, int64_t every) {
    return every > 0 && step % every == 0;
}

static weft_status run_steps(training *t) {
    weft_status status = WEFT_OK;
    const arguments *args = &t->job->args;
    if (args->validation)
        TRY(validate(t));
    if (args->out) /* An interrupt then costs no step. */
        defer_interrupts();
    bool stops = false;
    while (!stops && t->state.steps < t->log.total_steps) {
        TRY(take_step(t));
        TRY(decide_to_stop(t, &stops));
        bool is_last = t->state.steps == t->log.total_steps;
        if (args->out && (stops || is_last || is_due(t->state.steps, args->save_every)))
            TRY(save(t));
        if (args->validation && !stops && (is_last || is_due(t->state.steps, args->validate_every)))
            TRY(validate(t));
    }
    if (stops && (args->out || was_interrupted()))
        TRY(cancelled());
done:
    close_progress_line();
    return status;
}

static weft_status train(cli_job *job) {
    weft_status status = WEFT_OK;
    training t = {job, .state.size = sizeof t.state};
    TRY(read_training_options(job, &t.settings, &t.profiled));
    TRY(open_training_data(&job->args, &t.data));
    TRY(locate(job, true));
    TRY(open_context(job));
    TRY(open_model(job));
    TRY(order_training_data(job, &t.data));
    TRY(create_trainer(&t));
    TRY(count_steps(&t));
    TRY(log_start(&t.log, &t.state));
    TRY(run_steps(&t));
done:
    weft_trainer_destroy(t.trainer);
    close_training_data(&t.data);
    return status;
}

const subcommand train_command = {
    .name = "train",
    .bit = TRAIN,
    .operand = "a MODEL",
    .summary = "fine-tune a model",
    .has_ranks = true,
    .usage = "weft train MODEL --data PREFIX | --batch FILE [--out FOLDER]\n\n"
             "Trains with AdamW on a data set that weft pack made. FOLDER becomes a model, which\n"
             "weft and transformers load. An interrupt lets the step end, and saves it.",
    .run = train,
};
