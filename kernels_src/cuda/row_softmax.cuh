// The online softmax of attention, dense or sparse.
#pragma once
#include "base.cuh"

// A softmax's exponents are of 2, which saves a multiplication for each weight, or if `natural`, of
// e.
template <bool natural> struct SoftmaxExponents {
    static constexpr float per_logit = natural ? 1.0f : log2_e;

    static DEVICE float power(float exponent) {
        return natural ? fast_exp(exponent) : fast_exp2(exponent);
    }
};

// One row's running softmax. Threads that share a row each hold a part of the total. Weights that
// are to be `rounded` to 8 bits are scaled by a power of two, and come up to 256.
template <bool natural, bool rounded = false> struct RowSoftmax : SoftmaxExponents<natural> {
    using SoftmaxExponents<natural>::power;
    float top = minus_infinity(), total = 0;

    // What is subtracted from the exponents.
    static DEVICE float base(float top) {
        if constexpr (!rounded)
            return top;
        const float whole = natural ? (ceilf(top * log2_e) - 8) * ln_2 : ceilf(top) - 8;
        return fabsf(top) < 0x1p20f ? whole : top;
    }

    // Takes in a tile's largest exponent, and returns the factor for what was summed before.
    DEVICE float raise_top(float tile_top) {
        const float next = fmaxf(top, tile_top);
        const float shrink = power(base(top) - softmax_shift(base(next)));
        top = next;
        total *= shrink;
        return shrink;
    }

    DEVICE float add(float score, float factor) {
        const float weight = power(fmaf(score, factor, -softmax_shift(base(top))));
        total += weight;
        return weight;
    }

    // Once the total is that of the whole row.
    DEVICE float normaliser() const {
        return total == 0.0f ? 0.0f : 1.0f / total;
    }

    DEVICE float top_logit() const {
        return natural ? top : top * ln_2;
    }

    DEVICE float log_sum() const {
        return natural ? base(top) + __log2f(total) * ln_2 : (base(top) + __log2f(total)) * ln_2;
    }
};
