/* The examples of `weft train`: a data set or one batch, and those for validation. */
#ifndef WEFT_CLI_TRAINING_DATA_H
#define WEFT_CLI_TRAINING_DATA_H

#include "command.h"

#include <weft/safetensors.h>
#include <weft/train.h>

typedef struct example_source {
    weft_dataset *dataset;
    weft_loader *loader;
} example_source;

/* A zeroed one can be closed. */
typedef struct training_data {
    weft_safetensors *batch;
    example_source training, validation;
    int64_t batch_size, length; /* The length is that of the data set's examples. */
    int64_t steps;              /* That the options ask for. */
    int64_t examples;           /* In those steps, of which the last may be short. */
    char id[32];
} training_data;

/* Opening needs no model, so that a mistyped name costs no download. */
weft_status open_training_data(const arguments *args, training_data *data);
weft_status order_training_data(cli_job *job, training_data *data);
void close_training_data(training_data *data);

weft_status train_on_next(const cli_job *job, const training_data *data, weft_trainer *trainer,
                          int64_t examples_seen, weft_step_report *report);
weft_status validate_on(const cli_job *job, const training_data *data, weft_trainer *trainer,
                        weft_step_report *report);

#endif
