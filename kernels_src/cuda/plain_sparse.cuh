// The kernels of flash_sparse.cuh for f32, and for any widths.
// Config: those of sparse_block.cuh and plain_rows.cuh.
#pragma once
#include "plain_backward.cuh"
#include "sparse_block.cuh"

// What the forward pass and the targets share.
template <class C> struct PlainScores : PlainRows<C, SparseBlock<C>> {
    using Rows = PlainRows<C, SparseBlock<C>>;

    DEVICE auto pair(int tile, int i, int j) const {
        return this->block.pair(tile, {i, plain_row(0)}, {j, plain_column(0)});
    }

    // False if the tile has no key.
    DEVICE bool find_exponents(int tile, typename Rows::Pairs &scores) const {
        if (this->block.template coverage<C::tile_rows>(tile, 0) == Coverage::none)
            return false;
        this->multiply(scores, tile, Factor::scores);
        UNROLL for (int n = 0; n < Rows::down * Rows::across; n++) {
            const int i = n / Rows::across, j = n % Rows::across;
            pair(tile, i, j).prepare(scores[i][j]);
            pair(tile, i, j).hide(scores[i][j]);
        }
        return true;
    }
};

template <class C> struct PlainSparseForward : PlainScores<C> {
    using Base = PlainScores<C>;
    using Base::across, Base::block, Base::down;

    typename Base::Totals out = {};
    RowSoftmax<false> softmax[down], of_slots[down];

    DEVICE explicit PlainSparseForward(const SparseBlock<C> &owner) : Base{{owner}} {}

    DEVICE void add_tile(int tile) {
        typename Base::Pairs scores = {};
        if (!this->find_exponents(tile, scores))
            return;
        UNROLL for (int i = 0; i < down; i++) {
            float top = minus_infinity();
            UNROLL for (int j = 0; j < across; j++) {
                top = fmaxf(top, scores[i][j]);
            }
            Base::Mix::scale_row(out[i], softmax[i].raise_top(reduce<16>(top, Max())));
            UNROLL for (int j = 0; j < across; j++) {
                scores[i][j] = softmax[i].add(scores[i][j], 1.0f);
            }
            // The sinks come last.
            if (C::has_slots_lse && !block.has_sinks(tile))
                of_slots[i] = softmax[i];
        }
        this->accumulate(out, scores, 1.0f, tile, Factor::values);
    }

    DEVICE void finish() {
        UNROLL for (int i = 0; i < down; i++) {
            softmax[i].total = reduce<16>(softmax[i].total, Sum());
            if constexpr (C::has_slots_lse)
                of_slots[i].total = reduce<16>(of_slots[i].total, Sum());
            if (plain_column(0) == 0 && blockIdx.z == 0)
                block.write_lses(plain_row(i), softmax[i], of_slots[i]);
            Base::Mix::scale_row(out[i], softmax[i].normaliser());
        }
        this->store(block.args.results[0], out, block.value_width());
    }
};

template <class C> struct PlainTargets : PlainScores<C> {
    using Base = PlainScores<C>;
    using Base::across, Base::down;
    float totals[down] = {};

    DEVICE explicit PlainTargets(const SparseBlock<C> &owner) : Base{{owner}} {}

    DEVICE void add_tile(int tile) {
        typename Base::Pairs scores = {};
        if (!this->find_exponents(tile, scores))
            return;
        UNROLL for (int n = 0; n < down * across; n++) {
            const int i = n / across, j = n % across;
            totals[i] += this->pair(tile, i, j).weight(scores[i][j]);
        }
    }

    DEVICE void finish() const {
        UNROLL for (int i = 0; i < down; i++) {
            const float total = reduce<16>(totals[i], Sum());
            if (plain_column(0) == 0)
                this->block.write_target(plain_row(i), total);
        }
    }
};

template <class C> DEVICE void plain_sparse(const SparseArgs &args) {
    run_sparse<C, PlainSparseForward, PlainBackward, PlainTargets>(args);
}
