/* Arguments of the kernels that move tensors; see args.h. */
#ifndef WEFT_KERNELS_CPU_COPY_ARGS_H
#define WEFT_KERNELS_CPU_COPY_ARGS_H

#include "kernels_src/cpu/args.h"

typedef struct cpu_copy_args {
    char *to;
    const char *from;
    int64_t to_pitch, from_pitch, rows, row_bytes;
} cpu_copy_args;

#endif
