// What passes between a *block* and a *kernel*. A block knows which queries and keys its tiles
// hold, and walks a kernel through them: see BackwardBlock and SparseBlock. A kernel does the
// arithmetic, on the tensor cores (FlashTeam) or on plain tiles (PlainRows).
//
// A tile's *rows* are what its block keeps, and its *columns* what streams past.
#pragma once
#include "base.cuh"

// A row or a column, in two parts so that unrolled loops work with constants.
struct Spot {
    int piece, within;

    DEVICE int index() const {
        return 16 * piece + within;
    }
};

enum class Coverage { none, partial, full };

// The tensors that hold one side of a tile: q and dout, or k and v.
struct Operands {
    const void *for_scores, *for_values;
    int value_pitch; // Latent values lie within the keys.
};

// This split's part of an f32 result.
DEVICE float *part_of(const weft_cuda_gradient &result) {
    return static_cast<float *>(result.data) + blockIdx.y * result.size;
}
