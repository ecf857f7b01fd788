/* Moving stored tensors into the optimizer's state and out of it, a few megabytes at a time. */
#ifndef WEFT_MODELS_TRAINING_TENSORS_H
#define WEFT_MODELS_TRAINING_TENSORS_H

#include "models/training/trainer.h"

#include <stdio.h>

typedef enum weft_optimizer_row {
    WEFT_MASTER,
    WEFT_MEAN,
    WEFT_MEAN_SQUARE,
    WEFT_OPTIMIZER_ROWS,
} weft_optimizer_row;

/* Gives the master weights, and the working ones, the model's own values. */
weft_status weft_load_model_weights(weft_trainer *trainer);

/* `from` is mapped from a file, and has the tensor's shape. The master sets the working weights. */
weft_status weft_load_stored(weft_trainer *trainer, const weft_stored_tensor *tensor,
                             weft_optimizer_row row, const DLTensor *from);

/* Only rank 0 has a stream. A failure to write shows in that. */
weft_status weft_write_stored(weft_trainer *trainer, const weft_stored_tensor *tensor,
                              weft_optimizer_row row, weft_dtype dtype, FILE *stream);

#endif
