// Trades entries of an amax for the largest of their histories, to which it adds them. There is a
// block for each entry.
#pragma once
#include "base.cuh"
#include "quantise_args.h"

template <class C> DEVICE void delay_amax(const weft_cuda_scales_args &args) {
    constexpr int each = WEFT_CUDA_AMAX_HISTORY / C::threads;
    const int entry = blockIdx.x;
    const float newest = args.x[entry];
    float largest = 0;
    if (args.entries >> entry & 1) {
        float *const runs =
            args.values + __popc(args.entries & ((1 << entry) - 1)) * WEFT_CUDA_AMAX_HISTORY;
        float old[each];
        UNROLL for (int i = 0; i < each; i++) {
            old[i] = runs[i * C::threads + threadIdx.x];
            largest = fmaxf(largest, old[i]);
        }
        // Its barriers also part the reads above from the writes below.
        largest = reduce<C::threads>(largest, Max());
        UNROLL for (int i = 0; i < each; i++) {
            const int next = (i * C::threads + threadIdx.x + 1) % WEFT_CUDA_AMAX_HISTORY;
            runs[next] = next ? old[i] : newest;
        }
    }
    if (threadIdx.x == 0)
        args.y[entry] = largest > 0 ? largest : newest;
}
