// Stores Sums straight from the registers, in whole sectors.
#pragma once
#include "attention_tiles.cuh"
#include "mma_tile.cuh"

// A whole warp stores one of each lane's two rows, if `wanted`, from element `start` of a result
// on. The pieces lie `pitch` channels apart, and only those that `exists` are stored.
template <class Out, int pitch, int count, class Exists>
DEVICE void store_half(const weft_cuda_gradient &result, u32 split, bool wanted, i64 start,
                       const Sums (&totals)[count], int half, Exists exists) {
    wanted = wanted && result.data;
    start += Sums::column(0);
    if (result.is_f32) {
        // Four lanes' pairs of floats fill a sector.
        UNROLL for (int n = 0; n < 2 * count; n++) {
            const float *pair = &totals[n / 2].at[n % 2 * 4 + 2 * half];
            if (wanted && exists(n / 2))
                store(part_of(result, split) + start + n / 2 * pitch + n % 2 * 8,
                      {pair[0], pair[1]});
        }
        return;
    }
    // So do these, once neighbouring lanes have swapped pairs to have four channels in a row.
    const bool odd = lane_index() % 2;
    Pack<Out, 4> runs[count];
    UNROLL for (int j = 0; j < count; j++) {
        const float *at = totals[j].at + 2 * half;
        const u32 left = narrow_pair<Out>(at[0], at[1]), right = narrow_pair<Out>(at[4], at[5]);
        const u32 other = __shfl_xor_sync(all_lanes, odd ? left : right, 1);
        runs[j] = {odd ? other : left, odd ? right : other};
    }
    UNROLL for (int j = 0; j < count; j++) {
        if (wanted && exists(j))
            runs[j].store(static_cast<Out *>(result.data) + start + (odd ? 6 : 0) + pitch * j);
    }
}
