/* Sums over each token's rows: `moe_unpermute`, and the end of a product that combines. */
#ifndef WEFT_CODEGEN_NVRTC_COMBINE_H
#define WEFT_CODEGEN_NVRTC_COMBINE_H

#include "codegen/compiler.h"

/* Makes `width` columns of output 0, from `first_column` on, of a dense x [x_rows, width] in the
 * dtype of input 0. */
typedef struct weft_combination {
    int x_slot;
    int rows_port;    /* i32 [tokens, top_k]; -1 is skipped. */
    int weights_port; /* f32, of that shape. With -1 or an absent port, the weights are 1. */
    int64_t x_rows, width, first_column;
    bool faults; /* A row outside x is skipped; with this it also raises a fault that names it. */
} weft_combination;

weft_status weft_nvrtc_combine(weft_lowering *lowering, const weft_combination *job);

#endif
