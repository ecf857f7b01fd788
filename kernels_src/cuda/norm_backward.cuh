// With n the normalised row and g = dy gain: dx = scale (g - n mean(g n) - mean(g) if centred).
// Config: that of norm_row.cuh.
#pragma once
#include "norm_row.cuh"

template <class C> DEVICE void norm_backward(const weft_cuda_norm_backward_args &args) {
    using Run = typename NormRow<C>::Run;
    const NormRow<C> row(args.rows, args.width);
    const float mean = row.centre(args.x);
    auto read = [&](int column, float *deviations, float *gained) {
        const Run x = row.read(args.x, column), dy = row.read(args.dy, column);
        const Run weight = row.read_vector(args.weight, column);
        UNROLL for (int i = 0; i < C::run; i++) {
            deviations[i] = x[i] - mean;
            gained[i] = dy[i] * (weight[i] + args.weight_offset);
        }
    };

    float deviations[C::run], gained[C::run], squares = 0, products = 0, total = 0;
    NO_UNROLL for (int column = row.first; column < row.end; column += row.stride) {
        read(column, deviations, gained);
        UNROLL for (int i = 0; i < C::run; i++) {
            squares += deviations[i] * deviations[i];
            products += gained[i] * deviations[i];
            total += gained[i];
        }
    }
    const float scale = rsqrtf(row.mean(squares) + args.eps);
    const float slope = row.mean(products) * scale * scale;
    const float shift = C::centred ? row.mean(total) : 0.0f;

    NO_UNROLL for (int column = row.first; column < row.end; column += row.stride) {
        read(column, deviations, gained);
        UNROLL for (int i = 0; i < C::run; i++) {
            gained[i] = (gained[i] - deviations[i] * slope - shift) * scale;
        }
        row.write(args.dx, column, gained);
    }
    if (row.first > 0 || row.index >= args.rows)
        return;
    if (args.scales)
        args.scales[row.index] = scale;
    if (args.means)
        args.means[row.index] = mean;
}
