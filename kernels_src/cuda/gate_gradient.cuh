// One thread's step back through a gate. Config: T, interleaved, run, and the formula that
// graph/ops/glu_backward.h describes.
#pragma once
#include "formula.cuh"

// Stores the gradients of the pairs from `pair` on, in a row of `width` pairs. If the formula has
// the gate's results, they are left in `values`.
template <class C, class T = typename C::T>
DEVICE void gate_gradient(const T *x, T *dx, i64 width, i64 pair, const float (&dy)[C::run],
                          float (&values)[C::run]) {
    using Run = Pack<T, C::run>;
    // Two runs hold the thread's pairs, either side by side or one member in each.
    const i64 low = C::interleaved ? 2 * pair : pair;
    const i64 high = low + (C::interleaved ? C::run : width);
    const Run runs[2] = {Run::load(x + low), Run::load(x + high)};
    const float on = 0, off = minus_infinity();
    float results[2][C::run];
    UNROLL for (int i = 0; i < C::run; i++) {
        const int at_gate = C::interleaved ? 2 * i : i;
        const int at_up = C::interleaved ? 2 * i + 1 : C::run + i;
        const float gate = runs[at_gate / C::run][at_gate % C::run];
        const float up = runs[at_up / C::run][at_up % C::run];
        const float for_gate[] = {gate, up, dy[i], on, off, off};
        const float for_up[] = {gate, up, dy[i], off, on, off};
        const float for_value[] = {gate, up, dy[i], off, off, on};
        results[at_gate / C::run][at_gate % C::run] = C::formula(for_gate);
        results[at_up / C::run][at_up % C::run] = C::formula(for_up);
        values[i] = C::formula(for_value);
    }
    store(dx + low, results[0]);
    store(dx + high, results[1]);
}
