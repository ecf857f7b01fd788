// Adds up the tokens' losses and weights. One block does it all, so the order never varies.
#pragma once
#include "base.cuh"

template <class C> DEVICE void loss_total(const weft_cuda_loss_total_args &args) {
    double loss = 0, weight = 0;
    for (i64 token = threadIdx.x; token < args.tokens; token += C::threads) {
        loss += args.losses[token];
        weight += args.weights[token];
    }
    loss = reduce<C::threads>(loss, Sum());
    weight = reduce<C::threads>(weight, Sum());
    if (threadIdx.x != 0)
        return;
    if (args.is_mean)
        *args.loss = weight == 0 ? 0.0f : float(loss) / float(weight);
    else
        *args.loss = float(loss);
    if (args.weight)
        *args.weight = float(weight);
}
