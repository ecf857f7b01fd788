// What the indexer's kernels for the tensor cores share. Config: T, heads, width (a multiple of 8)
// and head_tiles, the 16 heads that a warp works on at once.
#pragma once
#include "indexer_args.h"
#include "mma_tile.cuh"
#include "tokens.cuh"

constexpr int tile_keys = WEFT_CUDA_INDEXER_KEYS;

template <class C> struct IndexerShape {
    static constexpr int steps = ceil_div(C::width, 16), group_heads = 16 * C::head_tiles;
    static constexpr int groups = ceil_div(C::heads, group_heads);
    using Keys = SharedTile<tile_keys, 16 * steps>;
};

// Starts filling a tile from the rows `row_of(row)` of a matrix, with zeros for -1 and past its
// width. A loop takes fewer registers than SharedTile::gather, and the query needs most of them.
template <class C, class Tile, class RowOf>
DEVICE void copy_rows(Tile tile, const void *matrix, RowOf row_of) {
    _Pragma("unroll 2") for (u32 at = threadIdx.x; at < Tile::rows * Tile::chunks;
                             at += C::threads) {
        const u32 row = at / Tile::chunks, chunk = at % Tile::chunks;
        const i64 from = row_of(row);
        copy_async(tile.address + Tile::offset(row, chunk),
                   global_address(matrix) + (from * C::width + 8 * chunk) * 2,
                   from >= 0 && 8 * chunk < C::width);
    }
    commit_copies();
}

// Unlike fmaxf, it keeps a NaN.
DEVICE float rectified(float x) {
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
}

// A value for each head among a lane's columns of the Sums of a group of heads.
template <class C> struct PerHead {
    float at[C::head_tiles][4];

    DEVICE float &operator()(int tile, int i) {
        return at[tile][i / 4 * 2 + i % 2];
    }

    DEVICE void load_weights(const weft_cuda_indexer_inputs &in, i64 row, int first_head) {
        const auto *weights = static_cast<const typename C::T *>(in.weights) + row * C::heads;
        UNROLL for (int i = 0; i < 4 * C::head_tiles; i++) {
            const int head = first_head + i / 4 * 16 + Sums::column(i / 2 % 2 * 4 + i % 2);
            at[i / 4][i % 4] = head < C::heads ? load_one(weights + head) : 0;
        }
    }
};
