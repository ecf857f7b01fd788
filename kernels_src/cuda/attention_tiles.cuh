// What passes between a *block* and a *kernel*. A block knows which queries and keys its tiles
// hold, and walks a kernel through them: see BackwardBlock and SparseBlock. A kernel does the
// arithmetic, on the tensor cores (FlashTeam, StreamConsumer) or on plain tiles (PlainRows).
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
DEVICE float *part_of(const weft_cuda_gradient &result, u32 split = blockIdx.y) {
    return static_cast<float *>(result.data) + split * result.size;
}

// Takes a kernel through a block's tiles, once the rows have their table. The kernel's `await`
// holds a barrier, after which the next tile has its table too.
template <class Block, class Kernel> DEVICE void walk_tiles(const Block &block, Kernel &kernel) {
    kernel.request_rows();
    NO_UNROLL for (int tile = -2; tile < block.tiles(); tile++) {
        kernel.await(tile);
        if (u32(tile + 1) < block.tiles()) {
            block.draw(tile + 1);
            kernel.request_columns(tile + 1);
        }
        const auto fetched = block.fetch_column(tile + 2);
        if (tile >= 0)
            kernel.add_tile(tile);
        block.publish_column(tile + 2, fetched);
    }
}
