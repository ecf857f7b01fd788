// Each token's cross entropy, by one block in one pass over its logits. Config: T.
#pragma once
#include "loss.cuh"

template <class C> DEVICE void token_loss(const weft_cuda_loss_args &args) {
    const i64 token = blockIdx.x, target = live_target(args.in, token), classes = args.in.classes;
    float loss = 0, weight = 0;
    if (target >= 0) {
        const auto *row = static_cast<const typename C::T *>(args.in.logits) + token * classes;
        const ExpSum sum = sum_of_row<C::threads>(row, classes);
        weight = class_weight(args.in, target);
        loss = weight * (sum.top - load_one(row + target) + logf(sum.total));
    }
    if (threadIdx.x == 0) {
        args.losses[token] = loss;
        if (args.weights)
            args.weights[token] = weight;
    }
}
