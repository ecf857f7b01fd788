// The logits' gradient, by way of g: that of the logarithms of the chosen experts' scores.
// Config: T.
#pragma once
#include "moe_scores.cuh"

template <class C> DEVICE void moe_route_backward(const weft_cuda_route_args &args) {
    using T = typename C::T;
    const i64 token = thread_in_grid() / 32;
    if (token >= args.tokens)
        return;
    const int *chosen = args.indices + token * args.top_k;
    const float *dy = args.weights + token * args.top_k;
    T *dx = static_cast<T *>(args.dlogits) + token * args.experts;
    RouteScores<T> scores(args, token);
    scores.settle(chosen);
    const float mean = sum_over(args.normalize ? args.top_k : 0,
                                [&](int t) { return dy[t] * scores.weight(chosen[t]); });
    const auto g = [&](int t) { return args.scale * (dy[t] - mean) * scores.weight(chosen[t]); };
    const float total = sum_over(args.top_k, g);

    NO_UNROLL for (int expert = lane_index(); expert < args.experts; expert += 32) {
        store(dx + expert,
              {args.score == WEFT_CUDA_SOFTMAX_TOPK ? -total * scores.score(expert) : 0.0f});
    }
    __syncwarp();
    NO_UNROLL for (int t = lane_index(); t < args.top_k; t += 32) {
        const float own = g(t);
        store(dx + chosen[t], {own - scores.score(chosen[t]) *
                                         (args.score == WEFT_CUDA_SIGMOID_TOPK ? own : total)});
    }
}
