/* Picks the compile-time hooks of an attention kernel, and fills in the arguments they read. */
#ifndef WEFT_CODEGEN_NVRTC_ATTENTION_HOOKS_H
#define WEFT_CODEGEN_NVRTC_ATTENTION_HOOKS_H

#include "codegen/nvrtc/instance.h"
#include "graph/ops/attention.h"

/* Adds `Sequences`. */
void weft_nvrtc_hook_sequences(weft_instance *instance, weft_cuda_attention_args *args,
                               const weft_attention *attention);

/* Adds `Scores`, `Sink` and `Dropout`. `may_scale_late` allows LateScaledScores. */
void weft_nvrtc_hook_weights(weft_instance *instance, weft_cuda_attention_args *args,
                             const weft_attention *attention, bool may_scale_late);

/* The shared memory that those take for each row of a tile. */
int weft_nvrtc_hook_row_bytes(const weft_attention *attention);

#endif
