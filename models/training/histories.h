/* The amax histories of a model whose FP8 recipe is `delayed`, as one tensor of a checkpoint. */
#ifndef WEFT_MODELS_TRAINING_HISTORIES_H
#define WEFT_MODELS_TRAINING_HISTORIES_H

#include "models/training/trainer.h"

/* f32 [layers with dense attention, 4, WEFT_AMAX_HISTORY]: the rows are q, k, v and dout. */
#define WEFT_HISTORIES_TENSOR "amax_history"

/* Without that recipe these do nothing, and fetching leaves `out` as it is. */
weft_status weft_histories_declare(weft_trainer *trainer);
weft_status weft_histories_fetch(weft_trainer *trainer, weft_arena *arena, weft_tensor *out);
weft_status weft_histories_load(weft_trainer *trainer, const DLTensor *saved);

#endif
