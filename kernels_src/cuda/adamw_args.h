/* Arguments of the optimizer's kernel; see args.h and graph/ops/adamw.h. */
#ifndef WEFT_KERNELS_CUDA_ADAMW_ARGS_H
#define WEFT_KERNELS_CUDA_ADAMW_ARGS_H

typedef struct weft_cuda_adamw_args {
    float *state;
    const float *gradient, *schedule, *squared_norm;
    void *weights; /* May be null. */
    long long count;
    float mean_step, square_step; /* 1 - beta, which f32 would not give exactly. */
    float eps, weight_decay, clip_norm, clip_eps;
} weft_cuda_adamw_args;

#endif
