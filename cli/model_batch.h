/* A batch for a model when no file gives one. */
#ifndef WEFT_CLI_MODEL_BATCH_H
#define WEFT_CLI_MODEL_BATCH_H

#include "command.h"

/* It points into itself, so it must stay where it is. Free `ids`. */
typedef struct model_batch {
    int32_t *ids;
    int64_t shape[2];
    weft_tensor tensors[2]; /* The ids, as "input_ids" and as "labels". */
} model_batch;

/* The same ids on every call, spread over the open model's vocabulary. */
weft_status make_batch(const cli_job *job, int64_t rows, int64_t tokens, model_batch *out);

#endif
