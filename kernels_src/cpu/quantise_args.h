/* Arguments of the kernels that quantise attention's operands; see args.h and graph/ops/quantise.h.
 */
#ifndef WEFT_KERNELS_CPU_QUANTISE_ARGS_H
#define WEFT_KERNELS_CPU_QUANTISE_ARGS_H

#include "kernels_src/cpu/attention_args.h"

enum { CPU_MX_BLOCK = 32, CPU_AMAX_HISTORY = 1024 };

typedef struct cpu_quantise_config {
    int64_t dtype, out_dtype; /* With an `out_dtype` of 16 bits, scales go by blocks. */
    int64_t along_tokens;
} cpu_quantise_config;

/* See weft_quantised_rows. `amax` writes a float for each task. */
typedef struct cpu_quantise_args {
    const void *x;
    void *y;
    const float *scale;
    const uint8_t *mask; /* This and the packed arrays may be null. */
    cpu_packing packing; /* Only its queries' side. */
    cpu_share share;
    cpu_token_strides strides;
    int64_t batch, tokens, row_elements, width;
} cpu_quantise_args;

/* For the kernels that make one amax, or scales, from another. */
typedef struct cpu_scales_args {
    const float *x; /* `amax_total` may have none. */
    float *y;
    float *values;          /* The tasks' maxima, or a history. */
    int64_t count, entries; /* Of those maxima, and the bits of the entries that are due. */
    float terms;
} cpu_scales_args;

#endif
