/* Refusing a model's job before its weights are loaded, if it cannot fit. A job with other faults
 * passes, so that the work reports them in its own words. */
#ifndef WEFT_CLI_FIT_H
#define WEFT_CLI_FIT_H

#include "prompts.h"

#include <weft/forecast.h>
#include <weft/safetensors.h>
#include <weft/train.h>

/* It adds the workload's size and --chunk-size. */
weft_status check_fit(const cli_job *job, weft_workload workload);

/* For `run` on the "input_ids" of a file. */
weft_status check_batch_fits(const cli_job *job, const weft_safetensors *file);

/* For steps on a file's "input_ids" or, if it is null, on examples of these sizes. */
weft_status check_training_fits(const cli_job *job, const weft_training *settings,
                                const weft_safetensors *file, int64_t examples, int64_t length);

/* For the prompts or, if there is one, the matrix. `prefix` may be null. */
weft_status check_generation_fits(const cli_job *job, const prompts *given,
                                  const weft_safetensors *matrix, const weft_cache *prefix);

#endif
