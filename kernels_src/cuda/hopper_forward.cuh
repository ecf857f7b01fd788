// The consumers of a forward pass on sm_90a, dense or sparse.
//
// `Rows` has the softmax of a warp's 16 rows. It is made from a Block, and has weigh(tile, scores,
// shrink) and finish(factors), like AttentionRows; and store(block, row, first channel, sums,
// half).
#pragma once
#include "hopper_stream.cuh"

template <class C> struct ForwardPlan {
    static constexpr bool keeps_keys = false, has_dout = false;

    struct Shared {
        Handover<C::tile_columns / 8 * sizeof(typename C::T)> weights;
        Floats<2> factors[warpgroup / 4];
    };
    using Spare = typename Either<C::team == 2, Shared, Nothing>::Type;
};

// This consumer has `channels` of the results, from `first_channel` on.
template <class S, class Block, class Rows, int first_channel, int channels> class ForwardJob {
    using C = typename S::Config;
    static constexpr int across = C::tile_columns / 16;
    static_assert(C::tile_rows * C::team == 64 * consumers);

    StreamConsumer<S> &stream;
    const Block &block;
    Rows rows;
    Sums out[channels / 16] = {};
    Weights<typename C::T, across> weights;

    DEVICE bool has_own_values(int tile) const {
        return S::has_own_values(block, tile);
    }

    DEVICE void start_values(u32 stage) {
        open_products(out, weights.at);
        weights.template start_adding<first_channel, channels>(
            out, S::template for_adding<typename S::ColumnValues>(stage));
        commit_products();
    }

    DEVICE void add_values(int tile, u32 keys) {
        const u32 values = has_own_values(tile) ? stream.take() : keys;
        stream.see_copies();
        start_values(values);
        await_products<0>(out);
        stream.release(values);
    }

    DEVICE void start_keys(Sums (&scores)[across], u32 stage) {
        open_products();
        stream.start_keys(scores, stage);
        commit_products();
    }

    // The keys' stage stays in use if it holds the values.
    DEVICE void release_keys(int tile, int tiles, u32 stage) {
        if (has_own_values(tile))
            stream.release(stage);
        if (tile == tiles - 1)
            stream.release_rows();
    }

    // Far into a row, few tiles bring a new maximum.
    DEVICE void shrink_results(const float (&shrink)[2]) {
        if (__any_sync(all_lanes, (shrink[0] != 1.0f) | (shrink[1] != 1.0f)))
            scale_rows(out, shrink);
    }

    // A tile's softmax runs beside the previous tile's product with the values, and beside both
    // products of the other consumer.
    DEVICE void run_alone(int tiles) {
        float shrink[2];
        u32 keys = stream.take();
        stream.see_copies();
        {
            Sums scores[across];
            stream.in_turn([&] { start_keys(scores, keys); });
            await_products<0>(scores);
            release_keys(0, tiles, keys);
            rows.weigh(0, scores, shrink);
            weights.set(scores);
        }
        NO_UNROLL for (int tile = 1; tile < tiles; tile++) {
            const u32 values = has_own_values(tile - 1) ? stream.take() : keys;
            keys = stream.take();
            stream.see_copies();
            Sums scores[across];
            stream.in_turn([&] {
                start_keys(scores, keys);
                start_values(values);
            });
            await_products<1>(scores);
            release_keys(tile, tiles, keys);
            rows.weigh(tile, scores, shrink);
            pin(scores);
            keep_order();
            await_products<0>(out, scores);
            stream.release(values);
            weights.set(scores);
            shrink_results(shrink);
        }
        add_values(tiles - 1, keys);
    }

    static constexpr bool leads = first_channel == 0;

    // The first member of a team makes the weights and their rows' factors for both.
    template <bool with_weights> DEVICE void hand_over(float (&factors)[2]) {
        auto &shared = S::memory().spare;
        Floats<2> &of_rows = shared.factors[threadIdx.x % warpgroup / 4];
        stream.in_turn([&] {
            if constexpr (with_weights)
                leads ? shared.weights.put(weights.at) : shared.weights.get(weights.at);
            if (leads && lane_index() % 4 == 0)
                of_rows = {factors[0], factors[1]};
            if constexpr (!leads) {
                const Floats<2> handed = of_rows;
                factors[0] = handed.at[0];
                factors[1] = handed.at[1];
            }
        });
    }

    // The widest keys leave room for only two tiles, and one must be loading. So the next scores
    // overlap with the other member's product, but the softmax has nothing to overlap with.
    DEVICE void run_in_team(int tiles) {
        NO_UNROLL for (int tile = 0; tile < tiles; tile++) {
            const u32 keys = stream.take();
            float shrink[2];
            if constexpr (leads) {
                Sums scores[across];
                stream.see_copies();
                start_keys(scores, keys);
                await_products<0>(scores);
                release_keys(tile, tiles, keys);
                rows.weigh(tile, scores, shrink);
                weights.set(scores);
            } else {
                release_keys(tile, tiles, keys);
            }
            hand_over<true>(shrink);
            shrink_results(shrink);
            add_values(tile, keys);
        }
    }

  public:
    DEVICE ForwardJob(StreamConsumer<S> &consumer, const Block &planned)
        : stream(consumer), block(planned), rows{block, consumer.warp_row()} {}

    DEVICE void run(int tiles) {
        if (tiles > 0) {
            stream.take_rows();
            if constexpr (C::team == 1)
                run_alone(tiles);
            else
                run_in_team(tiles);
        }
        float factors[2];
        if constexpr (leads)
            rows.finish(factors);
        if constexpr (C::team == 2)
            hand_over<false>(factors);
        scale_rows(out, factors);
        UNROLL for (int half = 0; half < 2; half++) {
            Rows::store(block, stream.warp_row() + Sums::row_of_half(half), first_channel, out,
                        half);
        }
    }
};

// `block_of` makes a Block from a message's tables.
template <class S, class Block, class Rows, class BlockOf>
DEVICE void consume_forward(BlockOf block_of) {
    using C = typename S::Config;
    constexpr int own = C::team == 1 ? C::value_width : first_share<typename S::ColumnValues>();
    StreamConsumer<S> stream;
    if (C::team == 1 || stream.index == 0) {
        NO_UNROLL while (stream.each_message([&](auto &message, int tiles) {
            ForwardJob<S, Block, Rows, 0, own>(stream, block_of(message.tables)).run(tiles);
        })) {}
    } else if constexpr (C::team == 2) {
        NO_UNROLL while (stream.each_message([&](auto &message, int tiles) {
            ForwardJob<S, Block, Rows, own, C::value_width - own>(stream, block_of(message.tables))
                .run(tiles);
        })) {}
    }
}
