/* Arguments of the kernels that move tensors; see args.h. */
#ifndef WEFT_KERNELS_CUDA_COPY_ARGS_H
#define WEFT_KERNELS_CUDA_COPY_ARGS_H

enum { WEFT_CUDA_MAX_PIECES = 32 };

/* A unit is the 1, 2, 4, 8 or 16 bytes that a thread moves at once. */
typedef struct weft_cuda_piece {
    const void *from;
    long long to_offset, from_offset, to_pitch, from_pitch; /* In units. */
    long long units, row_units;
    int unit_bytes;
} weft_cuda_piece;

typedef struct weft_cuda_copy_args {
    void *to;
    weft_cuda_piece pieces[WEFT_CUDA_MAX_PIECES];
} weft_cuda_copy_args;

#endif
