// Merges partial attention results by their log-sum-exp. Config: T, Out; run, which divides the
// width; and row_warps, which is 1, or the whole block when a row has many parts to share out.
#pragma once
#include "pack.cuh"

template <class T> DEVICE const T *merge_part(const void *first, const void *second, int part) {
    const char *start = static_cast<const char *>(first);
    return reinterpret_cast<const T *>(start + part * (static_cast<const char *>(second) - start));
}

// Leaves the total of the block's warps in the first.
template <int warps, int run> DEVICE void add_across_warps(float (&sums)[run]) {
    __shared__ float of_warp[warps][run][32];
    __syncthreads();
    UNROLL for (int i = 0; i < run; i++) {
        of_warp[warp_index()][i][lane_index()] = sums[i];
    }
    __syncthreads();
    if (warp_index() != 0)
        return;
    UNROLL for (int warp = 1; warp < warps; warp++) {
        UNROLL for (int i = 0; i < run; i++) {
            sums[i] += of_warp[warp][i][lane_index()];
        }
    }
}

template <class C> DEVICE void merge(const weft_cuda_merge_args &args) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    constexpr int in_flight = C::row_warps == 1 ? 2 : 4;
    const i64 row = thread_in_grid() / (32 * C::row_warps);
    const int warp = warp_index() % C::row_warps;
    if (row >= args.rows)
        return;
    auto lse_of = [&](int part) {
        return __ldg(merge_part<float>(args.lses[0], args.lses[1], part) + row);
    };

    float top = minus_infinity(), total = 0;
    NO_UNROLL for (int part = lane_index(); part < args.parts; part += 32) {
        top = fmaxf(top, lse_of(part));
    }
    const float shift = softmax_shift(reduce<32>(top, Max()));
    NO_UNROLL for (int part = lane_index(); part < args.parts; part += 32) {
        total += fast_exp(lse_of(part) - shift);
    }
    total = reduce<32>(total, Sum());
    const float normaliser = total == 0.0f ? 0.0f : 1.0f / total;
    if (args.lse && warp == 0 && lane_index() == 0)
        args.lse[row] = shift + logf(total);

    NO_UNROLL for (int first = 0; first < args.width; first += 32 * C::run) {
        const int column = first + lane_index() * C::run;
        const int parts = column < args.width ? args.parts : 0;
        const i64 at = row * args.width + column;
        float sums[C::run] = {};
        NO_UNROLL for (int next = warp * in_flight; next < parts;
                       next += C::row_warps * in_flight) {
            Run outs[in_flight];
            float lses[in_flight];
            UNROLL for (int k = 0; k < in_flight; k++) {
                const int part = lesser(next + k, parts - 1);
                outs[k] = Run::load(merge_part<T>(args.outs[0], args.outs[1], part) + at);
                lses[k] = lse_of(part);
            }
            UNROLL for (int k = 0; k < in_flight; k++) {
                // A part that saw no key may hold anything, so a weight of zero is not enough.
                const bool counts = next + k < parts && lses[k] != minus_infinity();
                const float weight = fast_exp(lses[k] - shift) * normaliser;
                UNROLL for (int i = 0; i < C::run; i++) {
                    sums[i] += counts ? weight * outs[k][i] : 0.0f;
                }
            }
        }
        if constexpr (C::row_warps > 1)
            add_across_warps<C::row_warps>(sums);
        if (warp == 0 && column < args.width)
            store(static_cast<typename C::Out *>(args.out) + at, sums);
    }
}
