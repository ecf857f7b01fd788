// rms_norm and layer_norm. A team of threads takes each row, and its later passes find the row in
// the cache. Config: T, centred, team and run, which divides the width.
#pragma once
#include "pack.cuh"

template <class C> DEVICE void norm(const weft_cuda_norm_args &args) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    const i64 row = thread_in_grid() / C::team;
    const int first = threadIdx.x % C::team * C::run, stride = C::team * C::run;
    // A team past the last row stays for the reductions, but touches nothing.
    const int width = row < args.rows ? args.width : 0;
    const T *x = static_cast<const T *>(args.x) + row * args.width;

    auto mean_of = [&](auto term) {
        float total = 0;
        // Two loads are in flight at a time.
        NO_UNROLL for (int column = first; column < width; column += 2 * stride) {
            const bool has_second = column + stride < width;
            const Run one = Run::load(x + column);
            const Run two = Run::load(x + column + (has_second ? stride : 0));
            UNROLL for (int i = 0; i < C::run; i++) {
                total += term(one[i]) + (has_second ? term(two[i]) : 0.0f);
            }
        }
        return reduce<C::team>(total, Sum()) / args.width;
    };
    const float mean = C::centred ? mean_of([](float value) { return value; }) : 0.0f;
    const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
    const float scale = rsqrtf(variance + args.eps);

    NO_UNROLL for (int column = first; column < width; column += stride) {
        const Run values = Run::load(x + column);
        const Run weight = Run::load(static_cast<const T *>(args.weight) + column);
        Run bias = {};
        if (C::centred && args.bias)
            bias = Run::load(static_cast<const T *>(args.bias) + column);
        float results[C::run];
        UNROLL for (int i = 0; i < C::run; i++) {
            results[i] = (values[i] - mean) * scale * (weight[i] + args.weight_offset) + bias[i];
        }
        store(static_cast<T *>(args.y) + row * args.width + column, results);
    }
}
