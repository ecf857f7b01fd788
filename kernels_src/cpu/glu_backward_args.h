/* Arguments of the kernel for a gate's gradient; see args.h. */
#ifndef WEFT_KERNELS_CPU_GLU_BACKWARD_ARGS_H
#define WEFT_KERNELS_CPU_GLU_BACKWARD_ARGS_H

#include "kernels_src/cpu/args.h"

typedef struct cpu_glu_backward_config {
    int64_t dtype, interleaved;
} cpu_glu_backward_config;

typedef struct cpu_glu_backward_args {
    const void *x, *dy;
    void *dx;
    int64_t rows, width; /* Of dy. */
} cpu_glu_backward_args;

#endif
