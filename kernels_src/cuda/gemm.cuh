// The tensor-core product, for 16-bit operands whose rows in memory are multiples of 8 long.
// Config: that of linear.cuh, stages, and the warp_rows by warp_features that each warp computes.
#pragma once
#include "linear.cuh"
#include "mma_tile.cuh"

constexpr int gemm_tile_depth = 64, gemm_steps = gemm_tile_depth / 16;

// Feeds `span` rows of one operand into its tiles. The rows that a thread copies are evenly spaced.
template <int span, int threads> struct GemmFeed {
    using Tile = SharedTile<span, gemm_tile_depth>;
    using Walk = typename Tile::template Walk<threads>;
    i64 from, pass_bytes;
    int valid_rows, depth_left;

    // Each `sharing` consecutive rows of the tile advance by one row in memory.
    template <class RowOf> DEVICE GemmFeed(RowOf row_of, int rows, int depth, int sharing) {
        from = global_address(row_of(Walk::row(0)) + Walk::column());
        pass_bytes = i64(depth) * 2 * (Walk::pass_rows / sharing);
        valid_rows = rows;
        depth_left = depth - Walk::column();
    }

    // Starts one of `parts` shares of the next tile's copies. Past the edges it copies zeros.
    DEVICE void copy(Tile tile, int part, int parts) {
        tile.template fill<threads>(from, pass_bytes, depth_left > 0 ? valid_rows : 0, part, parts);
        if (part == parts - 1) {
            from += 2 * gemm_tile_depth;
            depth_left -= gemm_tile_depth;
        }
    }

    static DEVICE Fragment left(Tile tile, int row, int k) {
        return tile.left(row, k);
    }
    static DEVICE Fragment right(Tile tile, int feature, int k) {
        return tile.right_transposed(feature, k);
    }
};

// The same for a transposed operand. Its tiles lie as it does, and `ldmatrix` turns the pieces.
template <int span, int threads> struct TransposedGemmFeed {
    using Tile = SharedTile<gemm_tile_depth, span>;
    using Walk = typename Tile::template Walk<threads>;
    i64 from, pass_bytes;
    int depth_left;

    template <class T>
    DEVICE TransposedGemmFeed(const T *corner, i64 pitch, int columns, int depth) {
        from = global_address(corner + Walk::row(0) * pitch + Walk::column());
        pass_bytes = pitch * 2 * Walk::pass_rows;
        depth_left = Walk::column() < columns ? depth - Walk::row(0) : 0;
    }

    // One address walks down all the tiles, which saves registers.
    DEVICE void copy(Tile tile, int part, int parts) {
        UNROLL for (int pass = 0; pass < Walk::passes; pass++) {
            if (pass * parts / Walk::passes != part)
                continue;
            copy_async(tile.address + Walk::offset(pass), from,
                       pass * Walk::pass_rows < depth_left);
            from += pass_bytes;
        }
        if (part == parts - 1)
            depth_left -= gemm_tile_depth;
    }

    static DEVICE Fragment left(Tile tile, int row, int k) {
        return tile.left_transposed(k, row);
    }
    static DEVICE Fragment right(Tile tile, int feature, int k) {
        return tile.right(k, feature);
    }
};

template <class C> DEVICE auto feed_of_x(const LinearBlock<C> &block) {
    if constexpr (C::x_transposed)
        return TransposedGemmFeed<C::tile_rows, C::threads>(block.x_corner(), block.args.rows,
                                                            block.rows, block.depth);
    else
        return GemmFeed<C::tile_rows, C::threads>([&](int row) { return block.x_row(row); },
                                                  block.rows, block.depth, 1);
}

template <class C> DEVICE auto feed_of_w(const LinearBlock<C> &block) {
    if constexpr (C::w_transposed)
        return TransposedGemmFeed<C::tile_features, C::threads>(
            block.w_corner(), block.args.features, block.features, block.depth);
    else
        return GemmFeed<C::tile_features, C::threads>([&](int row) { return block.w_row(row); },
                                                      block.features, block.depth,
                                                      C::pairing == halves ? 2 : 1);
}

template <class C> DEVICE void gemm(const weft_cuda_linear_args &args) {
    const LinearBlock<C> block(args);
    auto x_feed = feed_of_x(block);
    auto w_feed = feed_of_w(block);
    using XTile = typename decltype(x_feed)::Tile;
    using WTile = typename decltype(w_feed)::Tile;
    constexpr int down = C::warp_rows / 16, across = C::warp_features / 16;
    constexpr int result_pitch = C::tile_features + 8;
    static_assert(C::stages * (XTile::bytes + WTile::bytes) <= C::shared_bytes);
    static_assert(4 * C::tile_rows * result_pitch <= C::shared_bytes);

    const int warp_row = warp_index() % (C::tile_rows / C::warp_rows) * C::warp_rows;
    const int warp_feature = warp_index() / (C::tile_rows / C::warp_rows) * C::warp_features;
    const XTile x_tiles{dynamic_shared_address()};
    const WTile w_tiles{x_tiles.stage(C::stages).address};

    auto feed = [&](int stage, int part, int parts) {
        x_feed.copy(x_tiles.stage(stage), part, parts);
        w_feed.copy(w_tiles.stage(stage), part, parts);
        if (part == parts - 1)
            commit_copies();
    };

    // One step's fragments are read while the previous step's are multiplied.
    Fragment xs[2][down], ws[2][across];
    auto read = [&](int stage, int step) {
        UNROLL for (int i = 0; i < down; i++) {
            xs[step % 2][i] = x_feed.left(x_tiles.stage(stage), warp_row + 16 * i, 16 * step);
        }
        UNROLL for (int j = 0; j < across; j++) {
            ws[step % 2][j] = w_feed.right(w_tiles.stage(stage), warp_feature + 16 * j, 16 * step);
        }
    };

    NO_UNROLL for (int stage = 0; stage < C::stages - 1; stage++) {
        feed(stage, 0, 1);
    }
    await_copies<C::stages - 2>();
    read(0, 0);

    Sums sums[down][across] = {};
    int reading = 0, writing = C::stages - 1;
    NO_UNROLL for (int left = block.depth; left > 0; left -= gemm_tile_depth) {
        UNROLL for (int step = 0; step < gemm_steps; step++) {
            if (step == gemm_steps - 1) {
                await_copies<C::stages - 2>();
                writing = reading;
                reading = reading == C::stages - 1 ? 0 : reading + 1;
            }
            read(reading, (step + 1) % gemm_steps);
            if (step < gemm_steps - 1)
                feed(writing, step, gemm_steps - 1);
            UNROLL for (int i = 0; i < down; i++) {
                UNROLL for (int j = 0; j < across; j++) {
                    sums[i][j].template add_product<typename C::T>(xs[step % 2][i],
                                                                   ws[step % 2][j]);
                }
            }
        }
    }
    await_copies<0>();

    float *result = reinterpret_cast<float *>(dynamic_shared);
    UNROLL for (int i = 0; i < down; i++) {
        UNROLL for (int j = 0; j < across; j++) {
            float *corner = result + (warp_row + 16 * i) * result_pitch + warp_feature + 16 * j;
            sums[i][j].spill(corner, result_pitch);
        }
    }
    block.finish(result, result_pitch);
}
