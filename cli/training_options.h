/* From the options of `weft train` to the library's settings. */
#ifndef WEFT_CLI_TRAINING_OPTIONS_H
#define WEFT_CLI_TRAINING_OPTIONS_H

#include "command.h"

#include <weft/train.h>

/* Steps from `first`, counted from 1, up to but not including `end`. */
typedef struct step_range {
    int64_t first, end;
} step_range;

/* Refuses options that do not go together. It sets all but the steps, the patterns and the data's
 * id. `profiled` is empty without --profile-steps. */
weft_status read_training_options(cli_job *job, weft_training *settings, step_range *profiled);

#endif
