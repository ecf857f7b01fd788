/* What `weft train` says as it goes: lines for people, or JSON Lines. */
#ifndef WEFT_CLI_TRAINING_LOG_H
#define WEFT_CLI_TRAINING_LOG_H

#include "command.h"

#include <weft/train.h>

typedef struct training_log {
    const arguments *args;
    int64_t total_steps;
    int64_t timed_steps;
    double typical_seconds; /* Of a recent step. */
} training_log;

weft_status log_start(const training_log *log, const weft_training_state *state);
weft_status log_step(training_log *log, int64_t step, const weft_step_report *report,
                     double seconds);
weft_status log_validation(const training_log *log, int64_t step, const weft_step_report *report);
weft_status log_saved(const training_log *log, int64_t step);

#endif
