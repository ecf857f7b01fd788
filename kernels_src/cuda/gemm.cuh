// The tensor-core product, for 16-bit types and a depth that is a multiple of 8.
// Config: that of linear.cuh, stages, and the warp_rows by warp_features that each warp computes.
#pragma once
#include "linear.cuh"
#include "mma_tile.cuh"

constexpr int gemm_tile_depth = 64, gemm_steps = gemm_tile_depth / 16;

// Feeds one operand into its tiles. The rows that a thread copies are evenly spaced.
template <class Tile, int threads> struct GemmFeed {
    using Walk = typename Tile::template Walk<threads>;
    i64 from, pass_bytes;
    int valid_rows, depth_left;

    template <class RowOf> DEVICE GemmFeed(RowOf row_of, int rows, int depth, int pass_rows) {
        from = global_address(row_of(Walk::row(0)) + Walk::column());
        pass_bytes = i64(depth) * 2 * pass_rows;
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
};

template <class C> DEVICE void gemm(const weft_cuda_linear_args &args) {
    using XTile = SharedTile<C::tile_rows, gemm_tile_depth>;
    using WTile = SharedTile<C::tile_features, gemm_tile_depth>;
    constexpr int down = C::warp_rows / 16, across = C::warp_features / 16;
    constexpr int result_pitch = C::tile_features + 8;
    static_assert(C::stages * (XTile::bytes + WTile::bytes) <= C::shared_bytes);
    static_assert(4 * C::tile_rows * result_pitch <= C::shared_bytes);

    const LinearBlock<C> block(args);
    const int warp_row = warp_index() % (C::tile_rows / C::warp_rows) * C::warp_rows;
    const int warp_feature = warp_index() / (C::tile_rows / C::warp_rows) * C::warp_features;
    const XTile x_tiles{dynamic_shared_address()};
    const WTile w_tiles{x_tiles.stage(C::stages).address};

    constexpr int pass_rows = XTile::template Walk<C::threads>::pass_rows;
    GemmFeed<XTile, C::threads> x_feed([&](int row) { return block.x_row(row); }, block.rows,
                                       args.depth, pass_rows);
    GemmFeed<WTile, C::threads> w_feed([&](int row) { return block.w_row(row); }, block.features,
                                       args.depth,
                                       C::pairing == halves ? pass_rows / 2 : pass_rows);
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
            xs[step % 2][i] = x_tiles.stage(stage).left(warp_row + 16 * i, 16 * step);
        }
        UNROLL for (int j = 0; j < across; j++) {
            ws[step % 2][j] =
                w_tiles.stage(stage).right_transposed(warp_feature + 16 * j, 16 * step);
        }
    };

    NO_UNROLL for (int stage = 0; stage < C::stages - 1; stage++) {
        feed(stage, 0, 1);
    }
    await_copies<C::stages - 2>();
    read(0, 0);

    Sums sums[down][across] = {};
    int reading = 0, writing = C::stages - 1;
    NO_UNROLL for (int left = args.depth; left > 0; left -= gemm_tile_depth) {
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
