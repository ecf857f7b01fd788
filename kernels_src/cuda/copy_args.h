/* Arguments of the kernels that move tensors; see args.h. */
#ifndef WEFT_KERNELS_CUDA_COPY_ARGS_H
#define WEFT_KERNELS_CUDA_COPY_ARGS_H

enum { WEFT_CUDA_MAX_PIECES = 32 };

/* What happens to the destination. All but a copy work on f32. */
enum { WEFT_CUDA_COPY, WEFT_CUDA_SUM, WEFT_CUDA_MAX, WEFT_CUDA_ZERO, WEFT_CUDA_LOWEST };

/* Rows in three nested loops. A unit is the 1, 2, 4, 8 or 16 bytes that a thread moves at once. */
typedef struct weft_cuda_piece {
    void *to;
    const void *from;
    long long to_strides[3], from_strides[3]; /* In units, the outermost first. */
    long long units, row_units, inner_rows, middle_rows;
    int unit_bytes;
} weft_cuda_piece;

typedef struct weft_cuda_copy_args {
    weft_cuda_piece pieces[WEFT_CUDA_MAX_PIECES];
} weft_cuda_copy_args;

#endif
