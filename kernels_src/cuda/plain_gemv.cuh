// The product for a few rows of any dtype and depth. Each warp streams two rows of w.
// Config: that of linear.cuh, and depth_run, the elements that a lane reads at once.
#pragma once
#include "linear.cuh"

template <class C> DEVICE void plain_gemv(const weft_cuda_linear_args &args) {
    using WRun = Pack<typename C::W, C::depth_run>;
    using XRun = Pack<typename C::T, C::depth_run>;
    constexpr int in_flight = 4, warp_run = 32 * C::depth_run;
    static_assert(C::tile_features == 2 * C::threads / 32);
    __shared__ __align__(16) float result[C::tile_rows][C::tile_features];

    const LinearBlock<C> block(args);
    if (block.idle())
        return;
    const typename C::T *x_rows[C::tile_rows];
    UNROLL for (int row = 0; row < C::tile_rows; row++) {
        x_rows[row] = block.x_row(lesser(row, block.rows - 1));
    }
    const int feature = 2 * warp_index();
    float sums[C::tile_rows][2] = {};
    NO_UNROLL for (int first = lane_index() * C::depth_run; first < block.depth;
                   first += in_flight * warp_run) {
        WRun w[in_flight][2] = {};
        UNROLL for (int i = 0; i < in_flight; i++) {
            UNROLL for (int j = 0; j < 2; j++) {
                if (first + i * warp_run < block.depth && feature + j < block.features)
                    w[i][j] = WRun::stream(block.w_row(feature + j) + first + i * warp_run);
            }
        }
        UNROLL for (int row = 0; row < C::tile_rows; row++) {
            if (row >= block.rows)
                break;
            UNROLL for (int i = 0; i < in_flight; i++) {
                XRun x = {};
                if (first + i * warp_run < block.depth)
                    x = XRun::load(x_rows[row] + first + i * warp_run);
                UNROLL for (int k = 0; k < C::depth_run; k++) {
                    sums[row][0] = fmaf(x[k], w[i][0][k], sums[row][0]);
                    sums[row][1] = fmaf(x[k], w[i][1][k], sums[row][1]);
                }
            }
        }
    }

    UNROLL for (int row = 0; row < C::tile_rows; row++) {
        if (row >= block.rows)
            break;
        Floats<2> totals = {reduce<32>(sums[row][0], Sum()), reduce<32>(sums[row][1], Sum())};
        if (lane_index() == 0)
            floats_at<2>(&result[row][feature]) = totals;
    }
    block.finish(result[0], C::tile_features);
}
