#include "training_options.h"

#include <string.h>

static weft_status check_combinations(cli_job *job) {
    const arguments *args = &job->args;
    bool is_constant = args->schedule && strcmp(args->schedule, "constant") == 0;
    const struct {
        bool applies;
        const char *message;
    } misuses[] = {
        {!args->data == !args->batch, "train needs either --data PREFIX or --batch FILE"},
        {args->steps && args->epochs, "--steps and --epochs exclude each other"},
        {args->batch && args->batch_size,
         "--batch has its own size; --micro-batch-size cuts it up"},
        {args->batch && args->seed >= 0, "--seed needs --data"},
        {!args->data && !args->validation && (args->seq_len || args->mask_documents),
         "--seq-len and --mask-documents need a data set"},
        {!args->out && (args->save_every || args->resume), "--save-every and --resume need --out"},
        {!args->validation && (args->validate_every || args->validation_examples),
         "--validate-every and --validation-examples need --validation"},
        {args->profile_steps && !args->trace, "--profile-steps needs --trace FILE"},
        {is_constant && args->min_lr > 0, "--min-lr needs the cosine schedule"},
    };
    for (size_t i = 0; i < COUNT(misuses); i++)
        if (misuses[i].applies)
            return MISUSE(job, "%s", misuses[i].message);
    return WEFT_OK;
}

static weft_status read_betas(cli_job *job, weft_training *settings) {
    double *betas[] = {&settings->beta1, &settings->beta2};
    const char *text = job->args.betas;
    for (size_t i = 0; text && i < COUNT(betas); i++) {
        char *end = NULL;
        *betas[i] = strtod(text, &end);
        if (end == text || *end != (i ? '\0' : ',') || !(*betas[i] >= 0 && *betas[i] < 1))
            return MISUSE(
                job, "--betas takes two numbers from 0 and below 1, as in 0.9,0.95, not \"%s\"",
                job->args.betas);
        text = end + 1;
    }
    return WEFT_OK;
}

static weft_status read_range(cli_job *job, step_range *out) {
    const char *text = job->args.profile_steps;
    if (!text)
        return WEFT_OK;
    char *end = NULL;
    out->first = strtoll(text, &end, 10);
    if (*end != ':' || out->first < 1 || out->first == INT64_MAX ||
        !parse_integer(end + 1, out->first + 1, INT64_MAX, &out->end))
        return MISUSE(
            job,
            "--profile-steps takes A:B with 0 < A < B, as in 3:5 for steps 3 and 4, not \"%s\"",
            text);
    return WEFT_OK;
}

weft_status read_training_options(cli_job *job, weft_training *settings, step_range *profiled) {
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    settings->size = sizeof *settings;
    TRY(weft_training_defaults(settings));
    TRY(check_combinations(job));
    TRY(read_betas(job, settings));
    TRY(read_range(job, profiled));
    bool is_cosine = !args->schedule || strcmp(args->schedule, "cosine") == 0;
    settings->schedule = is_cosine ? WEFT_RATE_COSINE : WEFT_RATE_CONSTANT;
    settings->learning_rate = args->lr >= 0 ? args->lr : settings->learning_rate;
    settings->clip_norm = args->clip_norm >= 0 ? args->clip_norm : settings->clip_norm;
    settings->eps = args->eps > 0 ? args->eps : settings->eps;
    settings->micro_batch_size = args->micro_batch_size ? args->micro_batch_size : 1;
    settings->min_learning_rate = args->min_lr;
    settings->warmup_steps = args->warmup;
    settings->weight_decay = args->weight_decay;
    settings->balance_weight = args->balance_loss;
    settings->indexer_weight = args->indexer_loss;
    settings->recompute = args->recompute;
    settings->folder = args->out;
    settings->resume = args->resume;
    if (settings->min_learning_rate > settings->learning_rate)
        TRY(MISUSE(job, "--min-lr is above the learning rate of %g", settings->learning_rate));
done:
    return status;
}
