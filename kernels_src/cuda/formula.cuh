// The terms that generated formulas are made of, and the operands that they read.
#pragma once
#include "pack.cuh"

namespace term {

DEVICE float add(float a, float b) {
    return a + b;
}

DEVICE float sub(float a, float b) {
    return a - b;
}

DEVICE float mul(float a, float b) {
    return a * b;
}

DEVICE float ratio(float a, float b) {
    return b == 0.0f ? 0.0f : a / b;
}

DEVICE float less(float a, float b) {
    return a < b ? 1.0f : 0.0f;
}

DEVICE float mask(float a, float b) {
    return b == minus_infinity() ? 0.0f : a;
}

// Unlike fminf and fmaxf, these keep a NaN in `a`.
DEVICE float min(float a, float b) {
    return b < a ? b : a;
}

DEVICE float max(float a, float b) {
    return b > a ? b : a;
}

DEVICE float sigmoid(float a) {
    return __fdividef(1.0f, 1.0f + fast_exp(-a));
}

DEVICE float exp(float a) {
    return fast_exp(a);
}

DEVICE float log(float a) {
    return logf(a);
}

DEVICE float erf(float a) {
    return erff(a);
}

template <class T> DEVICE float round(float a) {
    return widen<T>(narrow_pair<T>(a, a));
}

} // namespace term

// An operand whose elements lie `step` apart: 0, 1 or 2. With 2, it is the even or the odd
// elements, as `phase` says. It is `coherent` if the kernel may write its memory.
template <class T, int step, int phase, bool coherent> struct Operand;

// The values of some operands for a run of `count` results.
template <int count, class... Operands> struct OperandRuns {
    static constexpr int size = 0;
    DEVICE void load(const void *const *, const i64 *, int = 0) {}
    DEVICE void get(float *, int) const {}
};

template <int count, class T, int step, int phase, bool coherent, class... Others>
struct OperandRuns<count, Operand<T, step, phase, coherent>, Others...> {
    static constexpr int size = 1 + sizeof...(Others);
    static constexpr bool single = step == 0 || count == 1;
    Pack<T, single ? 1 : count * step> pack;
    OperandRuns<count, Others...> others;

    // The run starts `skipped` results after the one whose operands are at `offsets`.
    DEVICE void load(const void *const *tensors, const i64 *offsets, int skipped = 0) {
        const T *first = static_cast<const T *>(tensors[0]) + offsets[0] + skipped * step;
        if constexpr (coherent)
            pack = pack.load_coherent(single ? first : first - phase);
        else
            pack = pack.load(single ? first : first - phase);
        others.load(tensors + 1, offsets + 1, skipped);
    }

    DEVICE void get(float *values, int i) const {
        values[0] = pack[single ? 0 : i * step + phase];
        others.get(values + 1, i);
    }
};
