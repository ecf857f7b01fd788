// One block puts the largest of the blocks' maxima in its entries of an amax.
#pragma once
#include "base.cuh"
#include "quantise_args.h"

template <class C> DEVICE void amax_total(const weft_cuda_scales_args &args) {
    const int entry = threadIdx.x;
    float largest = 0;
    NO_UNROLL for (int i = threadIdx.x; i < args.count; i += C::threads) {
        largest = fmaxf(largest, args.values[i]);
    }
    largest = reduce<C::threads>(largest, Max());
    if (entry < WEFT_CUDA_SCALE_COUNT)
        args.y[entry] = args.entries >> entry & 1 ? largest : args.x ? args.x[entry] : 0;
}
