// Sparse attention on the tensor cores: the forward pass, with or without sinks, its gradients, and
// the targets of the indexer's loss. Config: those of sparse_block.cuh and flash_team.cuh.
#pragma once
#include "flash_backward.cuh"
#include "sparse_block.cuh"

// What the forward pass and the targets share. A warp has 16 rows.
template <class C> struct FlashScores : FlashTeam<C, SparseBlock<C>, false> {
    using Team = FlashTeam<C, SparseBlock<C>, false>;
    using Scores = Sums[1][Team::share];
    static_assert(Team::down == 1 && Team::across % Team::team == 0);

    static DEVICE int row_of_half(int half) {
        return 16 * Team::row_piece(0) + Sums::row_of_half(half);
    }

    DEVICE Coverage coverage(int tile) const {
        return this->block.template coverage<16>(tile, 16 * Team::row_piece(0));
    }

    // Calls visit(pair, score, half) for each score of this lane.
    template <class Visit> DEVICE void each_pair(int tile, Scores &scores, Visit visit) const {
        UNROLL for (int n = 0; n < 8 * Team::share; n++) {
            visit(this->block.pair(tile, {Team::row_piece(0), Sums::row(n)},
                                   {Team::member() * Team::share + n / 8, Sums::column(n % 8)}),
                  scores[0][n / 8].at[n % 8], Sums::half(n));
        }
    }

    DEVICE void find_exponents(int tile, Scores &scores) const {
        Team::template multiply<C::key_width>(scores, Team::rows().for_scores(),
                                              this->columns(tile).for_scores());
        each_pair(tile, scores, [](auto pair, float &score, int) { pair.prepare(score); });
    }
};

template <class C> struct FlashSparseForward : FlashScores<C> {
    using Base = FlashScores<C>;
    using Base::block, Base::member, Base::row_of_half, Base::team;
    static constexpr int pieces = greater(ceil_div(C::value_width / 16, team), 1);
    static_assert(Base::bytes_with_swaps(1) <= C::shared_bytes);

    Sums out[1][pieces] = {};
    RowSoftmax<false> softmax[2], of_slots[2];

    DEVICE explicit FlashSparseForward(const SparseBlock<C> &owner) : Base{{owner}} {}

    // Over the lanes and the team that share this lane's two rows. A barrier must pass between two
    // calls with the same type of `combine`.
    template <class Combine> static DEVICE void reduce_rows(float (&values)[2], Combine combine) {
        UNROLL for (int half = 0; half < 2; half++) {
            values[half] = reduce<4>(values[half], combine);
        }
        if constexpr (team > 1) {
            __shared__ float of_member[team][C::tile_rows];
            if (lane_index() % 4 < 2)
                of_member[member()][row_of_half(lane_index() % 2)] =
                    lane_index() % 2 ? values[1] : values[0];
            __syncthreads();
            UNROLL for (int n = 0; n < 2 * team; n++) {
                const float other = of_member[n / 2][row_of_half(n % 2)];
                values[n % 2] = n < 2 ? other : combine(values[n % 2], other);
            }
        }
    }

    DEVICE void add_tile(int tile) {
        const Coverage coverage = this->coverage(tile);
        if (coverage == Coverage::none)
            return;
        typename Base::Scores scores = {};
        this->find_exponents(tile, scores);
        if (coverage != Coverage::full)
            this->each_pair(tile, scores, [](auto pair, float &score, int) { pair.hide(score); });

        float tops[2] = {minus_infinity(), minus_infinity()};
        this->each_pair(tile, scores, [&](auto, float &score, int half) {
            tops[half] = fmaxf(tops[half], score);
        });
        reduce_rows(tops, Max());
        const float shrink[2] = {softmax[0].raise_top(tops[0]), softmax[1].raise_top(tops[1])};
        this->each_pair(tile, scores, [&](auto, float &score, int half) {
            score = softmax[half].add(score, 1.0f);
        });
        // The sinks come last.
        if (C::has_slots_lse && !block.has_sinks(tile)) {
            of_slots[0] = softmax[0];
            of_slots[1] = softmax[1];
        }
        if constexpr (C::value_width > 0) {
            typename Base::template Factors<0> weights;
            weights.set(scores);
            // Far into a row, few tiles bring a new maximum.
            if (__any_sync(all_lanes, shrink[0] != 1.0f || shrink[1] != 1.0f))
                scale_rows(out[0], shrink);
            if constexpr (team > 1)
                __syncthreads();
            Base::template accumulate<C::value_width>(out, weights,
                                                      this->columns(tile).for_values());
        }
    }

    static DEVICE void gather_totals(RowSoftmax<false> (&rows)[2]) {
        float totals[2] = {rows[0].total, rows[1].total};
        if constexpr (team > 1)
            __syncthreads();
        reduce_rows(totals, Sum());
        rows[0].total = totals[0];
        rows[1].total = totals[1];
    }

    DEVICE void finish() {
        gather_totals(softmax);
        if constexpr (C::has_slots_lse)
            gather_totals(of_slots);
        UNROLL for (int half = 0; half < 2; half++) {
            if (member() == 0 && lane_index() % 4 == 0)
                block.write_lses(row_of_half(half), softmax[half], of_slots[half]);
        }
        if constexpr (C::value_width > 0) {
            scale_rows(out[0], {softmax[0].normaliser(), softmax[1].normaliser()});
            this->template store<C::value_width>(block.args.results[0], out, 1.0f);
        }
    }
};

template <class C> struct FlashTargets : FlashScores<C> {
    using Base = FlashScores<C>;
    static_assert(Base::team == 1 && Base::tile_bytes <= C::shared_bytes);
    float totals[2] = {};

    DEVICE explicit FlashTargets(const SparseBlock<C> &owner) : Base{{owner}} {}

    DEVICE void add_tile(int tile) {
        if (this->coverage(tile) == Coverage::none)
            return;
        typename Base::Scores scores = {};
        this->find_exponents(tile, scores);
        this->each_pair(tile, scores, [&](auto pair, float &score, int half) {
            totals[half] += pair.weight(score);
        });
    }

    DEVICE void finish() const {
        UNROLL for (int half = 0; half < 2; half++) {
            const float total = reduce<4>(totals[half], Sum());
            if (lane_index() % 4 == 0)
                this->block.write_target(Base::row_of_half(half), total);
        }
    }
};

template <class C> DEVICE void flash_sparse(const SparseArgs &args) {
    run_sparse<C, FlashSparseForward, FlashBackward, FlashTargets>(args);
}
