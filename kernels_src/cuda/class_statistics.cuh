// What one rank's classes add to each token's cross entropy, by one block in one pass. Config: T.
#pragma once
#include "loss.cuh"

template <class C> DEVICE void class_statistics(const weft_cuda_class_statistics_args &args) {
    const i64 token = blockIdx.x, target = live_target(args.in, token), classes = args.in.classes;
    ExpSum sum = {0.0f, 1.0f};
    float picked = 0, weight = 0;
    if (target >= 0) {
        const auto *row = static_cast<const typename C::T *>(args.in.logits) + token * classes;
        const i64 column = target - args.in.first_class;
        sum = sum_of_row<C::threads>(row, classes);
        if (column >= 0 && column < classes)
            picked = load_one(row + column);
        weight = class_weight(args.in, target);
    }
    if (threadIdx.x != 0)
        return;
    args.tops[token] = sum.top;
    args.totals[token] = sum.total;
    if (args.picked)
        args.picked[token] = picked;
    if (args.weights)
        args.weights[token] = weight;
}
