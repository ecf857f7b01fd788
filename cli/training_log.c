#include "training_log.h"

#include <math.h>
#include <unistd.h>

/* JSON has no word for what is not finite. */
static json_t *number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* Null, which leaves the member out, for a part without weight. */
static json_t *part(double weight, double value) {
    return weight > 0 ? number(value) : NULL;
}

static weft_status print_line(json_t *json) {
    close_progress_line();
    return print_json(json);
}

weft_status log_start(const training_log *log, const weft_training_state *state) {
    const arguments *args = log->args;
    if (args->json)
        return print_line(json_pack(
            "{sI sI sI sI sI}", "trained_parameters", (json_int_t)state->trained_parameters,
            "frozen_parameters", (json_int_t)state->frozen_parameters, "quantised_parameters",
            (json_int_t)state->quantised_parameters, "steps", (json_int_t)log->total_steps,
            "resumed_after", (json_int_t)state->steps));
    say("training %lld of %lld parameters, up to step %lld", (long long)state->trained_parameters,
        (long long)state->trained_parameters + state->frozen_parameters,
        (long long)log->total_steps);
    if (state->quantised_parameters)
        say("%lld are quantised, and stay as they are", (long long)state->quantised_parameters);
    if (state->idle_indexer_parameters)
        say("%lld are the indexers', which train only with --indexer-loss",
            (long long)state->idle_indexer_parameters);
    if (state->steps)
        say("resuming after step %lld", (long long)state->steps);
    else if (args->resume)
        say("%s has no checkpoint yet", args->out);
    if (!args->out)
        say("warning: without --out, nothing is saved");
    return WEFT_OK;
}

static void show_step(const training_log *log, int64_t step, const weft_step_report *report,
                      double seconds) {
    char parts[64] = "", text[256];
    int size = 0;
    if (log->args->balance_loss > 0)
        size = snprintf(parts, sizeof parts, "  balance %.4g", report->balance_loss);
    if (log->args->indexer_loss > 0)
        snprintf(parts + size, sizeof parts - (size_t)size, "  KL %.4g", report->indexer_loss);
    long long left = llround(log->typical_seconds * (double)(log->total_steps - step));
    snprintf(text, sizeof text,
             "step %lld/%lld  loss %.4f%s  %.0f tokens/s  %lld:%02lld:%02lld left", (long long)step,
             (long long)log->total_steps, report->loss, parts, (double)report->tokens / seconds,
             left / 3600, left / 60 % 60, left % 60);
    show_status(text);
}

weft_status log_step(training_log *log, int64_t step, const weft_step_report *report,
                     double seconds) {
    /* The first step also compiles, so the second replaces it. */
    double weight = fmax(1 / fmax((double)log->timed_steps++, 1), 0.1);
    log->typical_seconds += weight * (seconds - log->typical_seconds);
    if (report->skipped)
        say("warning: step %lld was skipped, as its gradient is not finite", (long long)step);
    const arguments *args = log->args;
    if (report->scored_tokens == 0 && !args->json)
        say("warning: step %lld has no token to score", (long long)step);
    if (!args->json || (isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO)))
        show_step(log, step, report, seconds);
    if (!args->json)
        return WEFT_OK;
    return print_json(json_pack(
        "{sI so so so* so* so sf sI sI sf sf sb}", "step", (json_int_t)step, "loss",
        number(report->loss), "cross_entropy", number(report->cross_entropy), "balance_loss",
        part(args->balance_loss, report->balance_loss), "indexer_loss",
        part(args->indexer_loss, report->indexer_loss), "grad_norm", number(report->gradient_norm),
        "lr", report->learning_rate, "tokens", (json_int_t)report->tokens, "scored_tokens",
        (json_int_t)report->scored_tokens, "seconds", seconds, "tokens_per_s",
        (double)report->tokens / seconds, "skipped", report->skipped));
}

weft_status log_validation(const training_log *log, int64_t step, const weft_step_report *report) {
    if (log->args->json)
        return print_line(json_pack("{sI so sI}", "step", (json_int_t)step, "validation_loss",
                                    number(report->cross_entropy), "scored_tokens",
                                    (json_int_t)report->scored_tokens));
    close_progress_line();
    printf("step %lld: validation loss %.4f\n", (long long)step, report->cross_entropy);
    flush_output();
    return WEFT_OK;
}

weft_status log_saved(const training_log *log, int64_t step) {
    if (log->args->json)
        return print_line(json_pack("{sI sb}", "step", (json_int_t)step, "saved", true));
    say("saved step %lld in %s", (long long)step, log->args->out);
    return WEFT_OK;
}
