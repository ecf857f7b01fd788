// Each query's term of the indexer's loss, and its gradient, from the targets. A warp has one
// query.
#pragma once
#include "base.cuh"
#include "sparse_args.h"

template <class C> DEVICE void sparse_divergence(const weft_cuda_divergence_args &args) {
    const i64 query = thread_in_grid() / 32;
    // Without queries there is still a term to add up.
    if (query >= greater<i64>(args.queries, 1))
        return;
    const int slots = args.queries > 0 ? args.slots : 0;
    const float *targets = args.targets + query * slots;
    auto score_of = [&](int slot) {
        return targets[slot] < 0.0f ? minus_infinity() : __ldg(args.scores + query * slots + slot);
    };

    float top = minus_infinity(), mass = 0, total = 0, loss = 0;
    NO_UNROLL for (int slot = lane_index(); slot < slots; slot += 32) {
        top = fmaxf(top, score_of(slot));
        mass += fmaxf(targets[slot], 0.0f);
    }
    // The targets add up to 1 but for roundings, which would swamp a small divergence.
    mass = reduce<32>(mass, Sum());
    mass = mass > 0.0f ? mass : 1.0f;
    const float shift = softmax_shift(reduce<32>(top, Max()));
    NO_UNROLL for (int slot = lane_index(); slot < slots; slot += 32) {
        total += expf(score_of(slot) - shift);
    }
    const float log_total = logf(reduce<32>(total, Sum()));
    const float factor =
        args.factor / (args.real_queries ? greater(__ldg(args.real_queries), 1) : 1);
    NO_UNROLL for (int slot = lane_index(); slot < slots; slot += 32) {
        const float target = targets[slot] / mass, log_guess = score_of(slot) - shift - log_total;
        loss += target <= 0.0f ? 0.0f : target * (logf(target) - log_guess);
        if (args.dscores)
            args.dscores[query * slots + slot] =
                target < 0.0f ? 0.0f : factor * (expf(log_guess) - target);
    }
    loss = reduce<32>(loss, Sum());
    if (lane_index() == 0)
        args.losses[query] = factor * loss;
}
