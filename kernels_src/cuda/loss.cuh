// What the cross entropy, its gradient and its statistics share. A block takes one token.
#pragma once
#include "pack.cuh"

// The token's class, or -1 unless it is live.
DEVICE i64 live_target(const weft_cuda_loss_inputs &in, i64 token) {
    const i64 target = load_index(in.targets, token);
    if (target == in.ignore_index || (in.mask && !in.mask[token]))
        return -1;
    if (target >= 0 && target < in.vocabulary)
        return target;
    raise_fault(in.fault, target);
    return -1;
}

DEVICE float class_weight(const weft_cuda_loss_inputs &in, i64 target) {
    return in.class_weights ? in.class_weights[target] : 1.0f;
}

template <int count> struct RunOf {
    static constexpr int size = count;
};

// Calls `visit(at, RunOf<count>)` for this thread's share of a row. An odd number of classes leaves
// rows unaligned, so both ends go element by element.
template <int threads, class T, class Visit>
DEVICE void walk_row(const T *row, i64 classes, Visit visit) {
    constexpr int run = 16 / sizeof(T);
    const i64 head = lesser<i64>(classes, -reinterpret_cast<size_t>(row) % 16 / sizeof(T));
    const i64 tail = head + (classes - head) / run * run;
    if (threadIdx.x < head + classes - tail)
        visit(threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head, RunOf<1>());
#pragma unroll 2
    for (i64 at = head + threadIdx.x * run; at < tail; at += threads * run)
        visit(at, RunOf<run>());
}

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

template <int threads, class T> DEVICE ExpSum sum_of_row(const T *row, i64 classes) {
    ExpSum sum;
    walk_row<threads>(row, classes, [&](i64 at, auto run) {
        sum.add(Pack<T, run.size>::load_coherent(row + at));
    });
    sum.raise_top(reduce<threads>(sum.top, Max()));
    sum.total = reduce<threads>(sum.total, Sum());
    return sum;
}
