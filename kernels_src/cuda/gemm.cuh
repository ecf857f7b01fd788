// The tensor-core product, for 16-bit operands whose rows in memory are multiples of 8 long.
// Config: that of linear.cuh, stages, and the warp_rows by warp_features that each warp computes.
#pragma once
#include "gemm_feeds.cuh"

template <class C> DEVICE void gemm(const weft_cuda_linear_args &args) {
    const LinearBlock<C> block(args);
    if (block.idle())
        return;
    auto x_feed = feed_of_x<GemmLayout<C::tile_rows, C::threads, C::x_transposed>>(block);
    auto w_feed = feed_of_w<GemmLayout<C::tile_features, C::threads, C::w_transposed>>(block);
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
            UNROLL for (int half = 0; half < 2; half++) {
                sums[i][j].template spill_half<C::w_transposed && C::pairing == halves>(
                    half, corner + 8 * half * result_pitch, result_pitch);
            }
        }
    }
    block.finish(result, result_pitch);
}
