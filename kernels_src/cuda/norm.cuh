// rms_norm and layer_norm. Config: that of norm_row.cuh.
#pragma once
#include "norm_row.cuh"

template <class C> DEVICE void norm(const weft_cuda_norm_args &args) {
    using Run = typename NormRow<C>::Run;
    const NormRow<C> row(args.rows, args.width);
    const float mean = row.centre(args.x);
    const float variance =
        row.mean_of(args.x, [&](float value) { return (value - mean) * (value - mean); });
    const float scale = rsqrtf(variance + args.eps);

    NO_UNROLL for (int column = row.first; column < row.end; column += row.stride) {
        const Run values = row.read(args.x, column), weight = row.read_vector(args.weight, column);
        Run bias = {};
        if (C::centred && args.bias)
            bias = row.read_vector(args.bias, column);
        float results[C::run];
        UNROLL for (int i = 0; i < C::run; i++) {
            results[i] = (values[i] - mean) * scale * (weight[i] + args.weight_offset) + bias[i];
        }
        row.write(args.y, column, results);
    }
}
