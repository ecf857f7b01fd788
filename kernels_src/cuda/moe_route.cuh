// Chooses each token's experts. Candidates are compared as integer keys, so that a NaN has a place
// in the order and an excluded expert lies below -inf. A warp's keys, one for each expert and each
// group, are in shared memory. Config: T.
#pragma once
#include "moe_scores.cuh"

constexpr int excluded = -0x7fffffff - 1, largest_key = 0x7fffffff;
// Below this a score is 0 even in float64, so such experts tie.
constexpr float f64_exp_underflow = -745;

DEVICE int key_of(float x) {
    const int magnitude = __float_as_int(x) & largest_key;
    return magnitude > 0x7f800000 ? largest_key : x < 0 ? -magnitude : magnitude;
}

DEVICE float value_of(int key) {
    return key < 0 ? -__int_as_float(-key) : __int_as_float(key);
}

// Walks keys from the best down, without changing them.
struct Ranking {
    int key = largest_key, index = -1;

    DEVICE bool has_passed(int other, int at) const {
        return other > key || (other == key && at <= index);
    }

    DEVICE void advance(const int *keys, int count) {
        int best = excluded, where = largest_key;
        NO_UNROLL for (int i = lane_index(); i < count; i += 32) {
            if (keys[i] > best && !has_passed(keys[i], i))
                best = keys[i], where = i;
        }
        key = __reduce_max_sync(all_lanes, best);
        index = __reduce_min_sync(all_lanes, best == key ? where : largest_key);
    }
};

DEVICE Ranking pass_best(const int *keys, int count, int top) {
    Ranking ranking;
    NO_UNROLL for (int round = 0; round < top; round++) {
        ranking.advance(keys, count);
    }
    return ranking;
}

DEVICE void exclude_groups(const weft_cuda_route_args &args, int *keys, int *merits) {
    const int size = args.experts / args.groups;
    NO_UNROLL for (int group = 0; group < args.groups; group++) {
        Ranking ranking;
        float merit = 0;
        NO_UNROLL for (int round = 0; round < args.group_top; round++) {
            ranking.advance(keys + group * size, size);
            merit += value_of(ranking.key);
        }
        if (lane_index() == 0)
            merits[group] = key_of(merit);
    }
    __syncwarp();
    const Ranking kept = pass_best(merits, args.groups, args.top_groups);
    NO_UNROLL for (int expert = lane_index(); expert < args.experts; expert += 32) {
        if (!kept.has_passed(merits[expert / size], expert / size))
            keys[expert] = excluded;
    }
}

template <class T> DEVICE float candidate(const RouteScores<T> &scores, int expert) {
    const weft_cuda_route_args &args = scores.args;
    const float logit = scores.logit(expert);
    // A softmax keeps the logits' order, which its f32 values lose once they underflow.
    if (args.score == WEFT_CUDA_SOFTMAX_TOPK && !args.bias && args.groups == 1)
        return (logit - scores.softmax.shift < f64_exp_underflow ? minus_infinity() : logit) +
               0 * scores.softmax.factor;
    return (args.score == WEFT_CUDA_TOPK_SOFTMAX ? logit : scores.score(expert)) +
           (args.bias ? __ldg(args.bias + expert) : 0.0f);
}

template <class C> DEVICE void moe_route(const weft_cuda_route_args &args) {
    const i64 token = thread_in_grid() / 32;
    if (token >= args.tokens)
        return;
    int *keys =
        reinterpret_cast<int *>(dynamic_shared) + warp_index() * (args.experts + args.groups);
    RouteScores<typename C::T> scores(args, token);
    NO_UNROLL for (int expert = lane_index(); expert < args.experts; expert += 32) {
        keys[expert] = key_of(candidate(scores, expert));
    }
    __syncwarp();
    if (args.groups > 1)
        exclude_groups(args, keys, keys + args.experts);

    // From here on a lane reads only the keys that it wrote.
    const Ranking winners = pass_best(keys, args.experts, args.top_k);
    int *chosen = args.indices + token * args.top_k, written = 0;
    NO_UNROLL for (int first = 0; first < args.experts; first += 32) {
        const int expert = first + lane_index();
        const bool wins = expert < args.experts && winners.has_passed(keys[expert], expert);
        const u32 lanes = __ballot_sync(all_lanes, wins);
        if (wins)
            chosen[written + earlier_votes(lanes)] = expert;
        written += __popc(lanes);
    }
    if (!args.weights)
        return;
    __syncwarp();
    scores.settle(chosen);
    NO_UNROLL for (int t = lane_index(); t < args.top_k; t += 32) {
        args.weights[token * args.top_k + t] = args.scale * scores.weight(chosen[t]);
    }
}
