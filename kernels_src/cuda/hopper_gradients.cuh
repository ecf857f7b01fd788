// The consumers of a backward pass on sm_90a, dense or sparse: what FlashBackward is for sm_80.
//
// Alone, a consumer makes all of its rows' gradients. In a team, the first member multiplies the
// values and the second the keys; the second then makes the weights and their gradients for both,
// and they share out the channels, or else dk and dv.
#pragma once
#include "attention_pairs.cuh"
#include "hopper_stream.cuh"
#include "row_store.cuh"

template <class C> struct GradientPlan {
    static constexpr bool has_dout = true;
    using Spare = typename Either<C::team == 2, Handover<C::tile_columns / 2>, Nothing>::Type;
};

template <class S, class Block, int member> class GradientSums {
    using C = typename S::Config;
    using ColumnScores = typename S::ColumnScores;
    static constexpr int across = C::tile_columns / 16;
    static constexpr bool makes_dv = S::keeps_keys, joins = makes_dv && C::latent;
    static constexpr bool has_two_results = makes_dv && !joins;
    static_assert(!(joins && S::is_fp8), "codes with different scales cannot share a sum");

    // This member's channels of dq or dk, and of dv.
    static constexpr int split =
        C::team == 1 || has_two_results ? C::key_width : first_share<ColumnScores>();
    static constexpr int first = member == 0 ? 0 : split;
    static constexpr int channels = member == 0 ? split : C::key_width - split;
    static constexpr int first_dv = joins ? first : 0;
    static constexpr int dv_channels = joins ? clamped(C::value_width - first, 0, channels)
                                       : has_two_results && member == C::team - 1 ? C::value_width
                                                                                  : 0;
    static constexpr bool keeps_dv = has_two_results && dv_channels > 0;

    using Products = Sums[1][across];
    struct Factors {
        Weights<typename S::Gradient, across> gradients;
        Weights<typename C::T, across> weights;
    };

    StreamConsumer<S> &stream;
    Sums sums[greater(channels / 16, 1)] = {}, dv[keeps_dv ? dv_channels / 16 : 1] = {};

    DEVICE bool masks(const Block &block, int tile) const {
        return block.template coverage<16>(tile, stream.warp_row()) != Coverage::full;
    }

    DEVICE void differentiate(const Block &block, int tile, bool masked, Products &scores,
                              Products &gradients, Factors &factors) const {
        differentiate_pairs<joins>(block, tile, stream.warp_row() / 16, 0, masked, scores,
                                   gradients);
        factors.gradients.set(gradients[0]);
        if constexpr (makes_dv)
            factors.weights.set(scores[0]);
    }

    DEVICE void find_alone(const Block &block, int tile, u32 keys, u32 values, Factors &factors) {
        Products scores, gradients;
        stream.in_turn([&] {
            open_products();
            stream.start_keys(scores[0], keys);
            stream.start_values(gradients[0], values);
            commit_products();
        });
        const bool masked = masks(block, tile);
        await_products<0>(scores[0], gradients[0]);
        differentiate(block, tile, masked, scores, gradients, factors);
    }

    DEVICE void find_in_team(const Block &block, int tile, u32 keys, u32 values, Factors &factors) {
        constexpr int weights_line = decltype(factors.gradients)::steps;
        auto &handover = S::memory().spare;
        Products own;
        open_products();
        member == 0 ? stream.start_values(own[0], values) : stream.start_keys(own[0], keys);
        commit_products();
        const bool masked = member == 1 && masks(block, tile);
        await_products<0>(own[0]);
        if constexpr (member == 0) {
            stream.in_turn([&] {
                UNROLL for (int line = 0; line < 2 * across; line++) {
                    const float *four = own[0][line / 2].at + line % 2 * 4;
                    handover.floats(line) = {four[0], four[1], four[2], four[3]};
                }
            });
            stream.in_turn([&] {
                handover.get(factors.gradients.at);
                if constexpr (dv_channels > 0)
                    handover.get(factors.weights.at, weights_line);
            });
        } else {
            stream.in_turn([&] {
                Products gradients;
                UNROLL for (int line = 0; line < 2 * across; line++) {
                    const Floats<4> four = handover.floats(line);
                    UNROLL for (int i = 0; i < 4; i++) {
                        gradients[0][line / 2].at[line % 2 * 4 + i] = four.at[i];
                    }
                }
                differentiate(block, tile, masked, own, gradients, factors);
                handover.put(factors.gradients.at);
                if constexpr (joins)
                    handover.put(factors.weights.at, weights_line);
            });
        }
    }

    DEVICE void pin_sums() {
        if constexpr (channels > 0)
            pin(sums);
        if constexpr (keeps_dv)
            pin(dv);
    }

    DEVICE void start_adding(Factors &factors, u32 keys, u32 values) {
        pin_sums();
        if constexpr (channels > 0)
            pin(factors.gradients.at);
        if constexpr (dv_channels > 0)
            pin(factors.weights.at);
        open_products();
        // Products in flight may share sums only if they have the same shape.
        constexpr int joined = joins ? dv_channels : 0;
        const auto columns = S::template for_adding<ColumnScores>(keys);
        if constexpr (joined > 0)
            factors.gradients.template start_adding<first, joined>(sums, columns);
        if constexpr (channels > joined)
            factors.gradients.template start_adding<first + joined, channels - joined>(
                sums + joined / 16, columns);
        if constexpr (dv_channels > 0)
            factors.weights.template start_adding<first_dv, dv_channels>(
                joins ? sums : dv, S::template for_adding<typename S::ColumnValues>(values));
        commit_products();
    }

    DEVICE void add_tile(const Block &block, int tile, bool is_last) {
        const u32 keys = stream.take();
        const bool own_values = S::has_own_values(block, tile);
        const u32 values = own_values ? stream.take() : keys;
        stream.see_copies();
        Factors factors;
        if constexpr (C::team == 1)
            find_alone(block, tile, keys, values, factors);
        else
            find_in_team(block, tile, keys, values, factors);
        if (is_last)
            stream.release_rows();

        if constexpr (C::team == 1)
            stream.in_turn([&] { start_adding(factors, keys, values); });
        else
            start_adding(factors, keys, values);
        if constexpr (member == 1)
            stream.in_turn([] {}); // The first member has two turns for each tile.
        await_products<0>();
        pin_sums();
        stream.release(keys);
        if (own_values)
            stream.release(values);
    }

    template <int count>
    DEVICE void store(const Block &block, int result, int width, int first_channel,
                      Sums (&totals)[count], float factor) const {
        scale_rows(totals, {factor, factor});
        UNROLL for (int half = 0; half < 2; half++) {
            const i64 row = block.result_row(stream.warp_row() + Sums::row_of_half(half));
            store_half<typename C::Out, 16>(block.args.results[result], block.shared.job.y(),
                                            row >= 0,
                                            row * block.result_pitch(width) + first_channel, totals,
                                            half, [](int) { return true; });
        }
    }

  public:
    DEVICE explicit GradientSums(StreamConsumer<S> &consumer) : stream(consumer) {}

    // False if there was no job left.
    template <class BlockOf> DEVICE bool run(BlockOf block_of) {
        return stream.each_message([&](auto &message, int tiles) {
            const Block block = block_of(message.tables);
            if (tiles > 0)
                stream.take_rows();
            NO_UNROLL for (int tile = 0; tile < tiles; tile++) {
                add_tile(block, tile, tile == tiles - 1);
            }
            if (!message.ends_job)
                return;
            if constexpr (channels > 0)
                store(block, 0, C::key_width, first, sums, joins ? 1.0f : block.scale());
            if constexpr (keeps_dv)
                store(block, 1, C::value_width, 0, dv, block.gain());
        });
    }
};

// `block_of` makes a Block from a message's tables.
template <class S, class Block, class BlockOf> DEVICE void consume_gradients(BlockOf block_of) {
    StreamConsumer<S> stream;
    if (S::Config::team == 1 || stream.index == 0) {
        NO_UNROLL while (GradientSums<S, Block, 0>(stream).run(block_of)) {}
    } else if constexpr (S::Config::team == 2) {
        NO_UNROLL while (GradientSums<S, Block, 1>(stream).run(block_of)) {}
    }
}
