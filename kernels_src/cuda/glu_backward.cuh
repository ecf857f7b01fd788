// The gradient of a gate. Config: T, interleaved, run, which divides the width, and the formula
// that graph/ops/glu_backward.h describes.
#pragma once
#include "formula.cuh"
#include "glu_backward_args.h"

template <class C> DEVICE void glu_backward(const weft_cuda_glu_backward_args &args) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    const i64 first = thread_in_grid() * C::run;
    if (first >= args.elements)
        return;

    // Two runs hold the thread's pairs, either side by side or one member in each.
    const i64 low = C::interleaved ? 2 * first : first + first / args.width * args.width;
    const i64 high = low + (C::interleaved ? C::run : args.width);
    const T *x = static_cast<const T *>(args.x);
    const Run runs[2] = {Run::load(x + low), Run::load(x + high)};
    const Run dy = Run::load(static_cast<const T *>(args.dy) + first);
    float results[2][C::run];
    UNROLL for (int i = 0; i < C::run; i++) {
        const int at_gate = C::interleaved ? 2 * i : i;
        const int at_up = C::interleaved ? 2 * i + 1 : C::run + i;
        const float gate = runs[at_gate / C::run][at_gate % C::run];
        const float up = runs[at_up / C::run][at_up % C::run];
        const float for_gate[] = {gate, up, dy[i], 0.0f, minus_infinity()};
        const float for_up[] = {gate, up, dy[i], minus_infinity(), 0.0f};
        results[at_gate / C::run][at_gate % C::run] = C::formula(for_gate);
        results[at_up / C::run][at_up % C::run] = C::formula(for_up);
    }
    store(static_cast<T *>(args.dx) + low, results[0]);
    store(static_cast<T *>(args.dx) + high, results[1]);
}
