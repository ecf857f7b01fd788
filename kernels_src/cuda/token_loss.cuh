// Each token's cross entropy, by one block in one pass over its logits. Config: T.
#pragma once
#include "pack.cuh"

// A running sum of exponentials, relative to the largest logit so far.
struct ExpSum {
    float top = minus_infinity(), total = 0;

    DEVICE void raise_top(float candidate) {
        float next = fmaxf(top, candidate);
        total *= fast_exp(top - softmax_shift(next));
        top = next;
    }

    template <class T, int count> DEVICE void add(const Pack<T, count> &logits) {
        float largest = logits[0];
        UNROLL for (int i = 1; i < count; i++) {
            largest = fmaxf(largest, logits[i]);
        }
        raise_top(largest);
        UNROLL for (int i = 0; i < count; i++) {
            total += fast_exp(logits[i] - softmax_shift(top));
        }
    }
};

// An odd number of classes leaves rows unaligned, so both ends are read element by element.
template <int threads, class T> DEVICE ExpSum sum_of_row(const T *row, i64 classes) {
    constexpr int run = 16 / sizeof(T);
    const i64 head = lesser<i64>(classes, -reinterpret_cast<size_t>(row) % 16 / sizeof(T));
    const i64 tail = head + (classes - head) / run * run;
    ExpSum sum;
    if (threadIdx.x < head + classes - tail) {
        const i64 at = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
        sum.add(Pack<T, 1>::load(row + at));
    }
#pragma unroll 2
    for (i64 at = head + threadIdx.x * run; at < tail; at += threads * run)
        sum.add(Pack<T, run>::load(row + at));
    sum.raise_top(reduce<threads>(sum.top, Max()));
    sum.total = reduce<threads>(sum.total, Sum());
    return sum;
}

template <class C> DEVICE void token_loss(const weft_cuda_loss_args &args) {
    const i64 token = blockIdx.x, target = load_index(args.targets, token);
    bool live = target != args.ignore_index && (!args.mask || args.mask[token]);
    if (live && (target < 0 || target >= args.classes)) {
        raise_fault(args.fault, target);
        live = false;
    }

    float loss = 0, weight = 0;
    if (live) {
        const auto *row = static_cast<const typename C::T *>(args.logits) + token * args.classes;
        const ExpSum sum = sum_of_row<C::threads>(row, args.classes);
        weight = args.class_weights ? args.class_weights[target] : 1.0f;
        loss = weight * (sum.top - load_one(row + target) + logf(sum.total));
    }
    if (threadIdx.x == 0) {
        args.losses[token] = loss;
        if (args.weights)
            args.weights[token] = weight;
    }
}
