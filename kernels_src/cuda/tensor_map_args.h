/* A tensor that a kernel copies tiles of with the tensor memory accelerator; see args.h. */
#ifndef WEFT_KERNELS_CUDA_TENSOR_MAP_ARGS_H
#define WEFT_KERNELS_CUDA_TENSOR_MAP_ARGS_H

enum { WEFT_CUDA_MAP_AXES = 5 };

/* Maps stand first among a kernel's arguments. A rule describes the tensor, and each launch has the
 * driver encode that in place, since a map holds an address. One without data is left as it is.
 * Axes run from the innermost, whose part of a box is one row of the swizzle. */
typedef struct __attribute__((aligned(128))) weft_cuda_tensor_map {
    const void *data;
    unsigned long long dims[WEFT_CUDA_MAP_AXES], byte_strides[WEFT_CUDA_MAP_AXES - 1];
    unsigned box[WEFT_CUDA_MAP_AXES];
    int rank, element_bytes;
} weft_cuda_tensor_map;

#endif
