// The product for up to 16 rows of a 16-bit type, where only the speed of reading w matters.
// A block takes 16 features and its warps share out the depth. Operands go from global memory
// straight into the tensor cores: a sum does not care in which order the depth arrives, so each
// lane supplies 16 consecutive bytes. Config: that of linear.cuh.
#pragma once
#include "linear.cuh"
#include "mma_tile.cuh"

template <class C> DEVICE void gemv(const weft_cuda_linear_args &args) {
    using T = typename C::T;
    using Chunk = Pack<T, 8>;
    constexpr int warps = C::threads / 32, in_flight = 4, warp_depth = 32 * in_flight, pitch = 24;
    static_assert(C::tile_rows == 16 && C::tile_features == 16 && C::threads == 16 * 16);
    __shared__ __align__(16) float parts[warps][16 * pitch];

    const LinearBlock<C> block(args);
    // Rows past an edge repeat the last one. Their sums are not stored.
    const T *w_rows[2], *x_rows[2];
    const int start = warp_index() * warp_depth, column = lane_index() % 4 * 8;
    UNROLL for (int half = 0; half < 2; half++) {
        w_rows[half] =
            block.w_row(lesser(Sums::row_of_half(half), block.features - 1)) + start + column;
        x_rows[half] =
            block.x_row(lesser(Sums::row_of_half(half), block.rows - 1)) + start + column;
    }

    Sums sums = {};
    NO_UNROLL for (int first = start; first < args.depth; first += warps * warp_depth) {
        Chunk w[in_flight][2] = {}, x[in_flight][2] = {};
        UNROLL for (int i = 0; i < in_flight; i++) {
            if (first + 32 * i + column < args.depth) {
                UNROLL for (int half = 0; half < 2; half++) {
                    w[i][half] = Chunk::stream(w_rows[half] + 32 * i);
                    x[i][half] = Chunk::load(x_rows[half] + 32 * i);
                }
            }
        }
        UNROLL for (int half = 0; half < 2; half++) {
            w_rows[half] += warps * warp_depth;
            x_rows[half] += warps * warp_depth;
        }
        UNROLL for (int i = 0; i < in_flight; i++) {
            UNROLL for (int word = 0; word < 4; word += 2) {
                const u32 *x_low = x[i][0].words + word, *x_high = x[i][1].words + word;
                const u32 *w_low = w[i][0].words + word, *w_high = w[i][1].words + word;
                sums.add_product<T>({x_low[0], x_high[0], x_low[1], x_high[1]},
                                    {w_low[0], w_low[1], w_high[0], w_high[1]});
            }
        }
    }

    sums.spill(parts[warp_index()], pitch);
    __syncthreads();
    const int mine = threadIdx.x / 16 * pitch + threadIdx.x % 16;
    float total = 0;
    UNROLL for (int warp = 0; warp < warps; warp++) {
        total += parts[warp][mine];
    }
    parts[0][mine] = total;
    block.finish(parts[0], pitch);
}
