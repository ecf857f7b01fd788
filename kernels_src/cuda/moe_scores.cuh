// One token's routing scores, for the forward and the backward kernel. A warp takes a token.
#pragma once
#include "moe_args.h"
#include "pack.cuh"

template <class Term> DEVICE float sum_over(int count, Term term) {
    float sum = 0;
    NO_UNROLL for (int i = lane_index(); i < count; i += 32) {
        sum += term(i);
    }
    return reduce<32>(sum, Sum());
}

// The parameters of a softmax over `logit(0)` to `logit(count - 1)`.
struct Softmax {
    float shift = 0, factor = 1;

    template <class Logit> DEVICE void fit(int count, Logit logit) {
        float top = minus_infinity();
        NO_UNROLL for (int i = lane_index(); i < count; i += 32) {
            top = fmaxf(top, logit(i));
        }
        shift = softmax_shift(reduce<32>(top, Max()));
        const float total = sum_over(count, [&](int i) { return expf(logit(i) - shift); });
        factor = total == 0 ? 0.0f : 1 / total;
    }

    DEVICE float operator()(float logit) const {
        return expf(logit - shift) * factor;
    }
};

template <class T> struct RouteScores {
    const weft_cuda_route_args &args;
    const T *logits;
    Softmax softmax;
    float divisor = 1;

    DEVICE RouteScores(const weft_cuda_route_args &route, i64 token)
        : args(route), logits(static_cast<const T *>(route.logits) + token * route.experts) {
        if (args.score == WEFT_CUDA_SOFTMAX_TOPK)
            softmax.fit(args.experts, [&](int expert) { return logit(expert); });
    }

    DEVICE float logit(int expert) const {
        return load_one(logits + expert);
    }

    // With a softmax of the chosen alone, this has to wait for `settle`.
    DEVICE float score(int expert) const {
        const float x = logit(expert);
        return args.score == WEFT_CUDA_SIGMOID_TOPK ? 1 / (1 + expf(-x)) : softmax(x);
    }

    DEVICE void settle(const int *chosen) {
        if (args.score == WEFT_CUDA_TOPK_SOFTMAX)
            softmax.fit(args.top_k, [&](int t) { return logit(chosen[t]); });
        if (args.normalize)
            divisor = sum_over(args.top_k, [&](int t) { return score(chosen[t]); }) + 1e-20f;
    }

    // Before scaling.
    DEVICE float weight(int expert) const {
        return score(expert) / divisor;
    }
};
