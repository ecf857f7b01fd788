// Gives each expert the weighted sum of its rows. A block takes a strip of one expert's columns,
// and its warps take turns at the rows. Config: T and run, which divides the width.
#pragma once
#include "groups.cuh"
#include "moe_args.h"
#include "pack.cuh"

template <class C> DEVICE void moe_bias_gradient(const weft_cuda_bias_gradient_args &args) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    constexpr int warps = C::threads / 32, strip = 32 * C::run, in_flight = 4;
    const int strips = ceil_div(args.width, strip), group = blockIdx.x / strips;
    const int first_column = blockIdx.x % strips * strip;
    const int column = first_column + lane_index() * C::run;
    const GroupRows rows = GroupScan(args.groups).rows_of(group);

    float totals[C::run] = {};
    NO_UNROLL for (int first = warp_index(); first < rows.count; first += in_flight * warps) {
        Run runs[in_flight] = {};
        float weights[in_flight] = {};
        UNROLL for (int k = 0; k < in_flight; k++) {
            if (first + k * warps >= rows.count || column >= args.width)
                continue;
            const int row = rows.first + first + k * warps;
            const int slot = args.groups.slots ? slot_of(args.groups, row) : 0;
            const i64 from = args.gathers ? token_of(args.groups, slot) : row;
            runs[k] = Run::load(static_cast<const T *>(args.dy) + from * args.width + column);
            weights[k] = args.weights ? __ldg(args.weights + slot) : 1.0f;
        }
        UNROLL for (int k = 0; k < in_flight; k++) {
            UNROLL for (int i = 0; i < C::run; i++) {
                totals[i] = fmaf(weights[k], runs[k][i], totals[i]);
            }
        }
    }

    __shared__ float parts[warps][strip];
    UNROLL for (int i = 0; i < C::run; i++) {
        parts[warp_index()][lane_index() * C::run + i] = totals[i];
    }
    __syncthreads();
    static_assert(strip <= C::threads, "a thread finishes one column");
    if (threadIdx.x >= strip || first_column + threadIdx.x >= args.width)
        return;
    float total = 0;
    UNROLL for (int warp = 0; warp < warps; warp++) {
        total += parts[warp][threadIdx.x];
    }
    args.dbias[i64(group) * args.width + first_column + threadIdx.x] = total;
}
