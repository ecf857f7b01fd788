// The hook `Rounding`: what FP8 attention does to the weights and to the scores' gradients as they
// enter a product, and what the operands' codes stand for. graph/ops/attention.h has the rules.
#pragma once
#include "attention_sequences.cuh"
#include "fp8.cuh"

struct NoRounding {
    static constexpr bool present = false;
    static constexpr float weight_scale = 1;

    struct Scales {
        static constexpr float q = 1, k = 1, v = 1, dout = 1, ds = 1, per_ds = 1;
    };

    static DEVICE Scales load_scales(const AttentionArgs &) {
        return {};
    }
    // Both take a value that is already scaled.
    static DEVICE float weight(float weight) {
        return weight;
    }
    static DEVICE float gradient(float gradient) {
        return gradient;
    }
};

// The operands hold their values, in 16 bits.
struct BlockRounding : NoRounding {
    static constexpr bool present = true;
    static constexpr float weight_scale = p_scale;

    static DEVICE float weight(float weight) {
        return round_to_fp8<f8e4m3>(weight);
    }
    static DEVICE float gradient(float gradient) {
        return round_to_four_bits(gradient);
    }
};

// The operands hold codes. If those have 8 bits, narrowing to their type does the rounding.
template <class T> struct TensorRounding : BlockRounding {
    struct Scales : weft_cuda_fp8_scales {
        float per_ds;
    };

    static DEVICE Scales load_scales(const AttentionArgs &args) {
        return {*args.scales, __fdividef(1.0f, args.scales->ds)};
    }
    static DEVICE float weight(float weight) {
        return sizeof(T) == 1 ? weight : round_to_fp8<f8e4m3>(weight);
    }
    static DEVICE float gradient(float gradient) {
        return sizeof(T) == 1 ? gradient : round_to_fp8<f8e5m2>(gradient);
    }
};

// The scales of q and k go where attention's own scale does: into each product, or into the factor.
template <class Scores, class Scales>
DEVICE float early_scaled(float product, const Scales &scales) {
    return Scores::scales_late ? product : product * (scales.q * scales.k);
}

template <class Scores, class Scales> DEVICE float late_scaled(float factor, const Scales &scales) {
    // A factor of 0 would turn a hidden score into NaN.
    if constexpr (Scores::scales_late && !is_same<Scales, NoRounding::Scales>)
        return fmaxf(factor * (scales.q * scales.k), 0x1p-126f);
    return factor;
}
