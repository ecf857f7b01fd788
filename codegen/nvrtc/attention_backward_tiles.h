/* Chooses the kernel and the tiles of one launch of attention's backward pass. */
#ifndef WEFT_CODEGEN_NVRTC_ATTENTION_BACKWARD_TILES_H
#define WEFT_CODEGEN_NVRTC_ATTENTION_BACKWARD_TILES_H

#include "codegen/nvrtc/attention_hooks.h"

/* What a launch makes, as in attention_goals.cuh. */
typedef enum weft_nvrtc_goal {
    WEFT_NVRTC_DQ,
    WEFT_NVRTC_DK_AND_DV,
    WEFT_NVRTC_DBIAS
} weft_nvrtc_goal;

typedef struct weft_nvrtc_backward_tiles {
    int rows, columns;
    int slices;   /* Blocks that share a row's channels between them. */
    int resident; /* Blocks that one multiprocessor runs at once. */
} weft_nvrtc_backward_tiles;

/* Whether the goal's kernel takes the operands as they are, even in 8 bits. */
bool weft_nvrtc_backward_takes(const weft_attention *attention, const weft_nvrtc_operands *operands,
                               const weft_target *target, weft_nvrtc_goal goal);

/* Names the instance's kernel, and adds all of its Config but the types and the forward hooks. */
weft_nvrtc_backward_tiles weft_nvrtc_choose_backward(weft_instance *instance,
                                                     const weft_attention *attention,
                                                     const weft_nvrtc_operands *operands,
                                                     const weft_target *target,
                                                     weft_nvrtc_goal goal);

#endif
