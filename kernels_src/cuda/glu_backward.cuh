// The gradient of a gate. Config: that of gate_gradient.cuh, whose run divides the width.
#pragma once
#include "gate_gradient.cuh"
#include "glu_backward_args.h"

template <class C> DEVICE void glu_backward(const weft_cuda_glu_backward_args &args) {
    using T = typename C::T;
    const i64 first = thread_in_grid() * C::run;
    if (first >= args.elements)
        return;

    const i64 row_start = first / args.width * args.width;
    const auto run = Pack<T, C::run>::load(static_cast<const T *>(args.dy) + first);
    float dy[C::run], unused[C::run];
    UNROLL for (int i = 0; i < C::run; i++) {
        dy[i] = run[i];
    }
    gate_gradient<C>(static_cast<const T *>(args.x) + 2 * row_start,
                     static_cast<T *>(args.dx) + 2 * row_start, args.width, first - row_start, dy,
                     unused);
}
