/* Arguments of the kernels that quantise attention's operands; see args.h and graph/ops/quantise.h.
 */
#ifndef WEFT_KERNELS_CUDA_QUANTISE_ARGS_H
#define WEFT_KERNELS_CUDA_QUANTISE_ARGS_H

#include "token_args.h"

enum { WEFT_CUDA_MX_BLOCK = 32, WEFT_CUDA_AMAX_HISTORY = 1024 };
enum { WEFT_CUDA_SCALE_V = 2, WEFT_CUDA_SCALE_DOUT, WEFT_CUDA_SCALE_DS, WEFT_CUDA_SCALE_COUNT };

/* The operand's tokens are the queries, and all ranks' tokens their keys. Each token's row is cut
 * into `row_pieces`, and a thread takes a piece. `amax` writes a float for each block. */
typedef struct weft_cuda_quantise_args {
    const void *x;
    void *y;
    const float *scale;
    const unsigned char *mask; /* May be null. */
    weft_cuda_tokens tokens;
    long long pieces;
    int row_pieces, row_elements, width;
} weft_cuda_quantise_args;

/* For the kernels that make one amax, or scales, from another. */
typedef struct weft_cuda_scales_args {
    const float *x; /* `amax_total` may have none. */
    float *y;
    float *values;      /* The blocks' maxima, or a history. */
    int count, entries; /* Of those maxima, and the bits of the entries that are due. */
    float terms;
} weft_cuda_scales_args;

#endif
