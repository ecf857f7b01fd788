// One pass over the weights, their moments and their gradient. Config: Out, and a run that divides
// the count.
#pragma once
#include "adamw_args.h"
#include "pack.cuh"

template <class C> DEVICE void adamw(const weft_cuda_adamw_args &args) {
    using Run = Pack<f32, C::run>;
    const i64 first = thread_in_grid() * C::run;
    if (first >= args.count)
        return;

    float *const at = args.state + first;
    const Run old = Run::load_coherent(at), old_means = Run::load_coherent(at + args.count);
    const Run old_squares = Run::load_coherent(at + 2 * args.count);
    const Run gradient = Run::load(args.gradient + first);
    const float rate = args.schedule[0], unbias1 = args.schedule[1], unbias2 = args.schedule[2];
    const float norm = sqrtf(*args.squared_norm) * args.schedule[3];
    const float scale = args.schedule[3] * fminf(1, args.clip_norm / (norm + args.clip_eps));
    const bool applies = isfinite(norm);

    float weights[C::run], means[C::run], squares[C::run];
    UNROLL for (int i = 0; i < C::run; i++) {
        const float g = scale * gradient[i];
        means[i] = old_means[i] + args.mean_step * (g - old_means[i]);
        squares[i] = old_squares[i] + args.square_step * (g * g - old_squares[i]);
        const float change = means[i] * unbias1 / (sqrtf(squares[i] * unbias2) + args.eps);
        weights[i] = applies ? old[i] - rate * (args.weight_decay * old[i] + change) : old[i];
    }
    if (applies) {
        store(at, weights);
        store(at + args.count, means);
        store(at + 2 * args.count, squares);
    }
    if (args.weights)
        store(static_cast<typename C::Out *>(args.weights) + first, weights);
}
