// Attention's backward pass on the tensor cores. The rows' gradients stay in registers.
// Config: those of attention_backward.cuh and flash_team.cuh.
#pragma once
#include "attention_backward.cuh"
#include "attention_pairs.cuh"
#include "flash_team.cuh"

template <class C, class Block> struct FlashBackward : FlashTeam<C, Block, true> {
    using Team = FlashTeam<C, Block, true>;
    using Goal = typename Block::Goal;
    using T = typename C::T;
    using RowValue = typename Either<Goal::keeps_keys, T, GradientOf<T>>::Type;
    using ColumnValue = typename Either<Goal::keeps_keys, GradientOf<T>, T>::Type;
    using Team::across, Team::down, Team::share, Team::team;
    using Team::block, Team::member, Team::row_piece;
    static constexpr bool makes_dv = Goal::keeps_keys && !Goal::sums_logits;
    // In the latent form dv goes straight into dk.
    static constexpr int pieces = Goal::sums_logits ? share : ceil_div(C::key_width / 16, team);
    static constexpr int dv_pieces =
        makes_dv && !C::latent ? ceil_div(C::value_width / 16, team) : 1;
    static_assert(Team::bytes_with_swaps(1 + makes_dv) <= C::shared_bytes);
    static_assert(team == 1 || !Goal::sums_logits);

    Sums sums[down][pieces] = {}, dv[down][dv_pieces] = {};

    DEVICE explicit FlashBackward(const Block &owner) : Team{owner} {}

    // Leaves the weights and the scores' gradients of this warp's share of the columns.
    DEVICE void differentiate(int tile, bool masks, Sums (&scores)[down][share],
                              Sums (&gradients)[down][share]) const {
        Team::template multiply<C::key_width>(scores, Team::rows().for_scores(),
                                              this->columns(tile).for_scores());
        Team::template multiply<C::value_width, RowValue, ColumnValue>(
            gradients, Team::rows().for_values(), this->columns(tile).for_values());
        differentiate_pairs<makes_dv && C::latent>(block, tile, row_piece(0), member() * share,
                                                   masks, scores, gradients);
    }

    DEVICE void add_tile(int tile) {
        const Coverage coverage = block.template coverage<16 * down>(tile, 16 * row_piece(0));
        if (team == 1 && coverage == Coverage::none)
            return;
        typename Team::template Factors<0, GradientOf<T>> score_gradients;
        typename Team::template Factors<1> weights;
        if (coverage != Coverage::none && (team <= across || member() < across)) {
            Sums scores[down][share] = {}, gradients[down][share] = {};
            differentiate(tile, coverage != Coverage::full, scores, gradients);
            if constexpr (Goal::sums_logits) {
                UNROLL for (int n = 0; n < down * share * 8; n++) {
                    sums[n / 8 % down][n / 8 / down].at[n % 8] +=
                        gradients[n / 8 % down][n / 8 / down].at[n % 8];
                }
                return;
            }
            score_gradients.set(gradients);
            if constexpr (makes_dv)
                weights.set(scores);
        }
        if constexpr (team > 1)
            __syncthreads();
        if constexpr (!Goal::sums_logits) {
            if (coverage == Coverage::none)
                return;
            Team::template accumulate<C::key_width>(sums, score_gradients,
                                                    this->columns(tile).for_scores());
            if constexpr (makes_dv && C::latent)
                Team::template accumulate<C::value_width>(sums, weights,
                                                          this->columns(tile).for_values());
            else if constexpr (makes_dv)
                Team::template accumulate<C::value_width, ColumnValue>(
                    dv, weights, this->columns(tile).for_values());
        }
    }

    DEVICE void store_bias() const {
        UNROLL for (int part = 0; part < 2 * down; part++) {
            const int i = part / 2, half = part % 2,
                      row = 16 * row_piece(i) + Sums::row_of_half(half);
            float total = 0;
            UNROLL for (int e = 0; e < 8 * across; e++) {
                if (Sums::half(e) != half)
                    continue;
                total += sums[i][e / 8].at[e % 8];
                if (block.args.bias.rows > 1)
                    block.write_bias(row, Sums::column(e), sums[i][e / 8].at[e % 8]);
            }
            total = reduce<4>(total, Sum());
            if (block.args.bias.rows == 1)
                block.write_bias(row, Sums::column(0), total);
        }
    }

    DEVICE void finish() {
        if constexpr (Goal::sums_logits)
            store_bias();
        else
            this->template store<C::key_width>(block.args.results[0], sums,
                                               makes_dv && C::latent ? 1.0f : block.scale());
        if constexpr (makes_dv && !C::latent)
            this->template store<C::value_width>(block.args.results[1], dv, block.gain());
    }
};

template <class C> DEVICE void flash_backward(const BackwardArgs &args) {
    __shared__ typename BackwardBlock<C>::Shared tables;
    const BackwardBlock<C> block{args, tables};
    block.set_up();
    FlashBackward<C, BackwardBlock<C>> warp(block);
    block.walk(warp);
    warp.finish();
}
