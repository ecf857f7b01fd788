// The hooks that turn products into weights: `Scores` and `Dropout`.
//
// Each is a function of global coordinates alone, so it gives the same for any tiling, sharding or
// order of the keys. What a hook needs of one query is its `Row`, made once by `describe`.
#pragma once
#include "attention_sequences.cuh"
#include "pack.cuh"
#include "row_softmax.cuh"

// One head of a real query.
struct QueryPlace {
    int sequence, head;
    int position, diagonal;
    int bias_row;
};

DEVICE QueryPlace place_query(const AttentionArgs &args, const Sequence &sequence, int query,
                              int head) {
    const int position = position_of(sequence.queries.real, query);
    return {sequence.index, head, position, position + sequence.diagonal(),
            args.queries.lengths ? position : query};
}

// Either end may lie outside the sequence.
struct alignas(8) Positions {
    int begin, end;
};

constexpr int past_every_position = 1 << 30;

// `Scores` says which positions a query sees, and with what logits: a logit is factor() times
// score(), and the factor is positive.
struct ScaledScores {
    // If set, logits may be too large to be multiplied before their maximum is subtracted.
    static constexpr bool unbounded = false;
    static constexpr bool scales_late = false; // Whether score() is just the product.
    struct Row {};

    static DEVICE Row describe(const AttentionArgs &, const QueryPlace &) {
        return {};
    }
    static DEVICE Positions visible(const AttentionArgs &args, int diagonal) {
        return {args.left < 0 ? 0 : diagonal - args.left,
                args.right < 0 ? past_every_position : diagonal + args.right + 1};
    }
    // The inverse: the queries that see any of some keys, given the diagonal of position 0.
    static DEVICE Positions seeing(const AttentionArgs &args, int diagonal, Positions keys) {
        auto bounded = [](i64 position) {
            return int(clamped<i64>(position, 0, past_every_position));
        };
        return {args.right < 0 ? 0 : bounded(i64(keys.begin) - args.right - diagonal),
                args.left < 0 ? past_every_position
                              : bounded(i64(keys.end) + args.left - diagonal)};
    }
    // The arguments left out are the key's position, whether that is a visible one, and a gradient,
    // which it takes from the logit back through the softcap.
    static DEVICE float score(const AttentionArgs &args, float product, const Row &, int, bool,
                              float &) {
        return product * args.scale;
    }
    static DEVICE float factor(const AttentionArgs &) {
        return 1.0f;
    }
};

// A positive scale can wait for the exponential, where it costs no instruction.
struct LateScaledScores : ScaledScores {
    static constexpr bool scales_late = true;

    static DEVICE float score(const AttentionArgs &, float product, const Row &, int, bool,
                              float &) {
        return product;
    }
    static DEVICE float factor(const AttentionArgs &args) {
        return args.scale;
    }
};

// With any of a softcap, ALiBi, and a bias of type `Bias`, which is void for none.
template <bool capped, bool sloped, class Bias> struct AdjustedScores : ScaledScores {
    // A bias often hides keys with the most negative finite number.
    static constexpr bool biased = !is_same<Bias, void>, unbounded = biased;

    // Four words, since a pointer among them would be stored apart, with bank conflicts.
    struct alignas(8) Row {
        u32 bias_low, bias_high;
        float slope;
        int diagonal;

        DEVICE const Bias *bias() const {
            return reinterpret_cast<const Bias *>(i64(bias_high) << 32 | bias_low);
        }
    };

    static DEVICE Row describe(const AttentionArgs &args, const QueryPlace &query) {
        Row row = {0, 0, 0.0f, query.diagonal};
        if constexpr (biased) {
            const weft_cuda_bias &bias = args.bias;
            const i64 address = reinterpret_cast<i64>(
                static_cast<const Bias *>(bias.data) + query.sequence * bias.batch_stride +
                query.head * bias.head_stride + query.bias_row * bias.query_stride);
            row.bias_low = u32(address);
            row.bias_high = u32(address >> 32);
        }
        if constexpr (sloped)
            row.slope = __ldg(args.slopes + query.sequence * args.slope_stride + query.head);
        return row;
    }

    static DEVICE float score(const AttentionArgs &args, float product, const Row &row,
                              int position, bool visible, float &gradient) {
        float logit = product * args.scale;
        if constexpr (capped) {
            const float squashed = tanhf(product * args.scale_over_softcap);
            logit = args.softcap * squashed;
            gradient *= fmaf(-squashed, squashed, 1.0f);
        }
        if constexpr (biased)
            logit += visible ? Pack<Bias, 1>::load(row.bias() + position)[0] : 0.0f;
        if constexpr (sloped)
            logit -= row.slope * fabsf(float(row.diagonal - position));
        return logit;
    }
};

// One more logit in each real row's softmax, without a value. It enters after the last tile, so
// kernels need not be specialised on it.
DEVICE float sink_logit(const AttentionArgs &args, const QueryPlace &query) {
    return args.sinks ? __ldg(args.sinks + query.head) : args.fixed_sink;
}

// `Dropout` keeps some weights, after they have been summed, and multiplies those by gain().
struct NoDropout {
    static constexpr bool present = false;
    static constexpr int run = 1; // It decides for this many positions at once.
    struct Row {};

    static DEVICE Row describe(const AttentionArgs &, const QueryPlace &) {
        return {};
    }
    static DEVICE float gain(const AttentionArgs &) {
        return 1.0f;
    }
};

// Philox4x32-10.
DEVICE uint4 philox(uint4 counter, uint2 key) {
    UNROLL for (int round = 0; round < 10; round++) {
        const unsigned long long a = 0xD2511F53ull * counter.x, b = 0xCD9E8D57ull * counter.z;
        counter = {u32(b >> 32) ^ counter.y ^ key.x, u32(b), u32(a >> 32) ^ counter.w ^ key.y,
                   u32(a)};
        key = {key.x + 0x9E3779B9u, key.y + 0xBB67AE85u};
    }
    return counter;
}

struct PhiloxDropout {
    static constexpr bool present = true;
    static constexpr int run = 4;

    struct alignas(8) Row {
        u32 position, stream;
    };

    static DEVICE Row describe(const AttentionArgs &args, const QueryPlace &query) {
        const weft_cuda_dropout &dropout = args.dropout;
        return {u32(query.position),
                query.sequence * dropout.all_heads + dropout.first_head + query.head};
    }
    static DEVICE float gain(const AttentionArgs &args) {
        return args.dropout.gain;
    }

    // Bit n is set if position first + n is kept, for n below `count`, which is at most 28. It is
    // fastest if both are multiples of `run`.
    static DEVICE u32 kept(const AttentionArgs &args, const Row &row, u32 first, u32 count) {
        const i64 seed = __ldg(args.dropout.rng), offset = __ldg(args.dropout.rng + 1);
        const u32 least = args.dropout.threshold, skipped = first % run;
        u32 bits = 0;
        NO_UNROLL for (u32 n = 0; n < skipped + count; n += run) {
            const uint4 words = philox({(first + n) / run, row.position, row.stream, u32(offset)},
                                       {u32(seed), u32(seed >> 32)});
            bits |= (u32(words.x >= least) | u32(words.y >= least) << 1 |
                     u32(words.z >= least) << 2 | u32(words.w >= least) << 3)
                    << n;
        }
        return bits >> skipped & ((1u << count) - 1);
    }
};
