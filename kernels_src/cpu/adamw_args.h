/* Arguments of the optimizer's kernel; see args.h and graph/ops/adamw.h. */
#ifndef WEFT_KERNELS_CPU_ADAMW_ARGS_H
#define WEFT_KERNELS_CPU_ADAMW_ARGS_H

#include "kernels_src/cpu/args.h"

typedef struct cpu_adamw_config {
    int64_t weights_dtype; /* 0 without that output. */
} cpu_adamw_config;

typedef struct cpu_adamw_args {
    float *state;
    const float *gradient, *schedule, *squared_norm;
    void *weights;
    int64_t count;
    float mean_step, square_step; /* 1 - beta, which f32 would not give exactly. */
    float eps, weight_decay, clip_norm, clip_eps;
} cpu_adamw_args;

#endif
