// The product for up to 16 rows of a 16-bit type, where only the speed of reading w matters.
// A block takes 16 features and its warps share out the depth. Operands go from global memory
// straight into the tensor cores: a sum does not care in which order the depth arrives, so each
// lane supplies 16 consecutive bytes. Config: that of linear.cuh, and depth_run, the weights in
// those bytes.
#pragma once
#include "linear.cuh"
#include "mma_tile.cuh"

template <class C> DEVICE void gemv(const weft_cuda_linear_args &args) {
    using T = typename C::T;
    using Chunk = Pack<T, 8>;
    using Run = Pack<typename C::W, C::depth_run>;
    // A run of quantised weights meets several chunks of x, which take up the registers.
    constexpr int chunks = C::depth_run / 8, in_flight = chunks == 1 ? 4 : 2;
    constexpr int warps = C::threads / 32, step = 4 * C::depth_run, pitch = 24;
    constexpr int warp_depth = step * in_flight;
    static_assert(C::tile_rows == 16 && C::tile_features == 16 && C::threads == 16 * 16);
    __shared__ __align__(16) float parts[warps][16 * pitch];

    const LinearBlock<C> block(args);
    if (block.idle())
        return;
    // Rows past an edge repeat the last one. Their sums are not stored.
    PointerTo<typename C::W> w_rows[2];
    const T *x_rows[2];
    const int start = warp_index() * warp_depth, column = lane_index() % 4 * C::depth_run;
    UNROLL for (int half = 0; half < 2; half++) {
        w_rows[half] =
            block.w_row(lesser(Sums::row_of_half(half), block.features - 1)) + start + column;
        x_rows[half] =
            block.x_row(lesser(Sums::row_of_half(half), block.rows - 1)) + start + column;
    }

    Sums sums = {};
    NO_UNROLL for (int first = start; first < block.depth; first += warps * warp_depth) {
        Run w[in_flight][2] = {};
        Chunk x[in_flight][2][chunks] = {};
        UNROLL for (int i = 0; i < in_flight; i++) {
            const int left = block.depth - (first + step * i + column);
            UNROLL for (int half = 0; half < 2; half++) {
                if (left > 0)
                    w[i][half] = Run::stream(w_rows[half] + step * i);
                UNROLL for (int c = 0; c < chunks; c++) {
                    if (left > 8 * c && (half == 0 || block.rows > 8))
                        x[i][half][c] = Chunk::load(x_rows[half] + step * i + 8 * c);
                }
            }
        }
        UNROLL for (int half = 0; half < 2; half++) {
            w_rows[half] = w_rows[half] + warps * warp_depth;
            x_rows[half] += warps * warp_depth;
        }
        UNROLL for (int n = 0; n < in_flight * chunks; n++) {
            const int i = n / chunks, c = n % chunks;
            const Chunk low = w[i][0].template chunk<T>(c), high = w[i][1].template chunk<T>(c);
            UNROLL for (int word = 0; word < 4; word += 2) {
                const u32 *x_low = x[i][0][c].words + word, *x_high = x[i][1][c].words + word;
                const u32 *w_low = low.words + word, *w_high = high.words + word;
                sums.add_product<T>({x_low[0], x_high[0], x_low[1], x_high[1]},
                                    {w_low[0], w_low[1], w_high[0], w_high[1]});
            }
        }
    }

    UNROLL for (int half = 0; half < 2; half++) {
        sums.spill_half<false>(half, parts[warp_index()] + 8 * half * pitch, pitch);
    }
    __syncthreads();
    const int mine = threadIdx.x / 16 * pitch + threadIdx.x % 16;
    float total = 0;
    UNROLL for (int warp = 0; warp < warps; warp++) {
        total += parts[warp][mine];
    }
    parts[0][mine] = total;
    block.finish(parts[0], pitch);
}
