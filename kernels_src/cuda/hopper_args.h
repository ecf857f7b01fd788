/* What stands before a kernel's own arguments on sm_90a; see args.h. */
#ifndef WEFT_KERNELS_CUDA_HOPPER_ARGS_H
#define WEFT_KERNELS_CUDA_HOPPER_ARGS_H

#include "args.h"

enum {
    WEFT_CUDA_MAP_AXES = 4,
    WEFT_CUDA_MAPS = 2,
    WEFT_CUDA_HOPPER_THREADS = 384,
    WEFT_CUDA_HOPPER_BYTES = 227 << 10, /* A block has all of a multiprocessor's shared memory. */
};

/* A tensor that is copied in boxes by the tensor memory accelerator. A rule describes it, and each
 * launch has the driver encode that in place, since a map holds an address. One without data is
 * left as it is. Axes run from the innermost, whose side of a box is as wide as the swizzle. */
typedef struct __attribute__((aligned(128))) weft_cuda_tensor_map {
    const void *data;
    unsigned long long dims[WEFT_CUDA_MAP_AXES], byte_strides[WEFT_CUDA_MAP_AXES - 1];
    unsigned box[WEFT_CUDA_MAP_AXES];
    int element_bytes;
} weft_cuda_tensor_map;

/* The blocks stay, and share out a grid of `width` by `height` jobs. */
typedef struct weft_cuda_hopper_head {
    weft_cuda_tensor_map maps[WEFT_CUDA_MAPS];
    weft_cuda_fault *fault;
    unsigned width, height;
    unsigned
        token_rows; /* Of mapped tokens: the rows from one to the next. 0 if there is no map. */
} weft_cuda_hopper_head;

#endif
