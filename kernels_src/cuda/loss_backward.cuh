// dlogits = seed weight (softmax - one hot), in two passes over a token's logits, which it may
// overwrite. Given statistics save the first pass. Config: T.
#pragma once
#include "loss.cuh"

template <class C> DEVICE void loss_backward(const weft_cuda_loss_backward_args &args) {
    using T = typename C::T;
    const i64 token = blockIdx.x, target = live_target(args.in, token), classes = args.in.classes;
    // Both tensors are aligned, so their rows are unaligned alike.
    const T *row = static_cast<const T *>(args.in.logits) + token * classes;
    T *dlogits = static_cast<T *>(args.dlogits) + token * classes;
    if (target < 0) {
        walk_row<C::threads>(row, classes,
                             [&](i64 at, auto run) { Pack<T, run.size>().store(dlogits + at); });
        return;
    }

    const ExpSum sum = args.tops ? ExpSum{args.tops[token], args.totals[token]}
                                 : sum_of_row<C::threads>(row, classes);
    const i64 column = target - args.in.first_class;
    const float factor =
        args.seeds[token * args.seed_stride] * class_weight(args.in, target) / sum.total;
    walk_row<C::threads>(row, classes, [&](i64 at, auto run) {
        const auto logits = Pack<T, run.size>::load_coherent(row + at);
        float results[run.size];
        UNROLL for (int i = 0; i < run.size; i++) {
            results[i] =
                (fast_exp(logits[i] - sum.top) - (at + i == column ? sum.total : 0.0f)) * factor;
        }
        store(dlogits + at, results);
    });
}
