// The forward pass of 16 rows whose scores a warp holds as Sums: from products to weights.
#pragma once
#include "attention.cuh"
#include "mma_tile.cuh"

template <class C, class Block> struct AttentionRows {
    static constexpr int across = C::tile_keys / 16;
    using Scores = Sums[across];

    const Block &block;
    int first_row;
    typename Block::Softmax (&softmax)[2];

    // Calls visit(score, row, further) for each score that this lane holds, `further` columns after
    // the lane's first.
    template <class Visit> DEVICE void each_score(Scores &scores, Visit visit) const {
        UNROLL for (int e = 0; e < 8 * across; e++) {
            visit(scores[e / 8].at[e % 8], first_row + Sums::row(e), Sums::columns_on(e));
        }
    }

    DEVICE void adjust(int tile, Scores &scores) const {
        each_score(scores, [&](float &score, int row, int further) {
            score = block.score(score, row, tile, Sums::column(0), further);
        });
    }

    // Only where the block says that the tile needs it.
    DEVICE void mask(int tile, Scores &scores) const {
        each_score(scores, [&](float &score, int row, int further) {
            score = block.sees(row, tile, Sums::column(0), further) ? score : minus_infinity();
        });
    }

    // Turns the scores into weights. What came before must be multiplied by `shrink`.
    DEVICE void exponentiate(int tile, Scores &scores, float (&shrink)[2]) const {
        const float factor = block.factor();
        float tops[2] = {minus_infinity(), minus_infinity()};
        UNROLL for (int e = 0; e < 8 * across; e++) {
            tops[Sums::half(e)] = fmaxf(tops[Sums::half(e)], scores[e / 8].at[e % 8]);
        }
        UNROLL for (int half = 0; half < 2; half++) {
            shrink[half] = softmax[half].raise_top(reduce<4>(tops[half], Max()) * factor);
        }
        UNROLL for (int e = 0; e < 8 * across; e++) {
            float &score = scores[e / 8].at[e % 8];
            score = C::Rounding::weight(softmax[Sums::half(e)].add(score, factor));
        }
        if constexpr (C::Dropout::present) {
            UNROLL for (int piece = 0; piece < across; piece += 4) {
                drop_weights(tile, piece, scores + piece);
            }
        }
    }

    // After the last tile. Gives what the weighted sums must be multiplied by.
    DEVICE void finish(float (&factors)[2], bool reports) const {
        UNROLL for (int half = 0; half < 2; half++) {
            factors[half] =
                block.template finish<4>(first_row + Sums::row_of_half(half), softmax[half],
                                         reports && lane_index() % 4 == 0);
        }
    }

    // Of two or four pieces. Four neighbouring lanes hold the same two rows, and take turns to draw
    // for 16 columns of one.
    DEVICE void drop_weights(int tile, int first_piece, Sums *weights) const {
        constexpr int pieces = lesser(across, 4);
        static_assert(across == 2 || across % 4 == 0);
        const int member = lane_index() % 4, row = first_row + Sums::row_of_half(member % 2);
        u32 drawn = 0;
        NO_UNROLL for (int j = 0; j < pieces; j += 2) {
            drawn |= block.kept(row, tile, 16 * (first_piece + j + member / 2), 16) << 8 * j;
        }
        UNROLL for (int turn = 0; turn < 4; turn++) {
            const u32 kept = __shfl_sync(all_lanes, drawn, turn, 4) >> Sums::column(0);
            UNROLL for (int e = 0; e < 4 * pieces; e++) {
                if (Sums::half(e) == turn % 2 && !(kept & 1u << Sums::columns_on(e)))
                    weights[e / 8 * 2 + turn / 2].at[e % 8] = 0.0f;
            }
        }
    }
};
