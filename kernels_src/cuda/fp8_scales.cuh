// Attention's scales, from an amax. There is a thread for each.
#pragma once
#include "fp8.cuh"
#include "quantise_args.h"

template <class C> DEVICE void fp8_scales(const weft_cuda_scales_args &args) {
    const int entry = threadIdx.x;
    if (entry >= WEFT_CUDA_SCALE_COUNT)
        return;
    const bool is_ds = entry == WEFT_CUDA_SCALE_DS;
    float amax = args.x[entry];
    if (is_ds)
        amax = fminf(amax + args.terms * args.x[WEFT_CUDA_SCALE_DOUT] * args.x[WEFT_CUDA_SCALE_V],
                     0x1.fffffep127f);
    const float scale =
        entry < WEFT_CUDA_SCALE_DOUT ? least_scale<f8e4m3>(amax) : least_scale<f8e5m2>(amax);
    args.y[entry] = !(amax > 0) ? 1 : is_ds ? power_above(scale) : scale;
}
