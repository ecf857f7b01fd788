// Adds up the splits of one of the gradients of attention, in their order, and rounds the total.
// Config: Out, and run, which divides the size.
#pragma once
#include "pack.cuh"

template <class C> DEVICE void attention_splits(const weft_cuda_splits_args &args) {
    const i64 first = thread_in_grid() * C::run;
    if (first >= args.size)
        return;
    float sums[C::run] = {};
    _Pragma("unroll 4") for (int part = 0; part < args.count; part++) {
        const auto terms = Pack<float, C::run>::stream(args.parts + part * args.size + first);
        UNROLL for (int i = 0; i < C::run; i++) {
            sums[i] += terms[i];
        }
    }
    store(static_cast<typename C::Out *>(args.total) + first, sums);
}
