/* Arguments of the kernel for a gate's gradient; see args.h. */
#ifndef WEFT_KERNELS_CUDA_GLU_BACKWARD_ARGS_H
#define WEFT_KERNELS_CUDA_GLU_BACKWARD_ARGS_H

typedef struct weft_cuda_glu_backward_args {
    const void *x, *dy;
    void *dx;
    long long elements, width; /* Of dy. */
} weft_cuda_glu_backward_args;

#endif
