// Attention's backward pass for f32, and for any widths.
// Config: those of attention_backward.cuh and plain_rows.cuh, and latent.
#pragma once
#include "attention_backward.cuh"
#include "plain_rows.cuh"

template <class C, class Block> struct PlainBackward : PlainRows<C, Block> {
    using Rows = PlainRows<C, Block>;
    using Goal = typename Block::Goal;
    using Rows::across, Rows::block, Rows::down;
    using typename Rows::Pairs;
    static constexpr bool makes_dv = Goal::keeps_keys && !Goal::sums_logits;

    typename Rows::Totals sums = {}, dv = {};
    Pairs dbias = {};

    DEVICE explicit PlainBackward(const Block &owner) : Rows{owner} {}

    DEVICE void add_tile(int tile) {
        if (block.template coverage<C::tile_rows>(tile, 0) == Coverage::none)
            return;
        Pairs scores = {}, gradients = {};
        this->multiply(scores, tile, Factor::scores);
        this->multiply(gradients, tile, Factor::values);
        UNROLL for (int n = 0; n < down * across; n++) {
            const int i = n / across, j = n % across;
            const auto pair = block.pair(tile, {i, plain_row(0)}, {j, plain_column(0)});
            pair.prepare(scores[i][j], gradients[i][j]);
            pair.hide(scores[i][j]);
            pair.finish(scores[i][j], gradients[i][j]);
            dbias[i][j] += gradients[i][j];
        }
        if constexpr (!Goal::sums_logits)
            this->accumulate(sums, gradients, block.scale(), tile, Factor::scores);
        if constexpr (makes_dv)
            this->accumulate(C::latent ? sums : dv, scores, block.gain(), tile, Factor::values);
    }

    DEVICE void store_bias() const {
        UNROLL for (int i = 0; i < down; i++) {
            float total = 0;
            UNROLL for (int j = 0; j < across; j++) {
                total += dbias[i][j];
                if (block.args.bias.rows > 1)
                    block.write_bias(plain_row(i), plain_column(j), dbias[i][j]);
            }
            total = reduce<16>(total, Sum());
            if (block.args.bias.rows == 1)
                block.write_bias(plain_row(i), plain_column(0), total);
        }
    }

    DEVICE void finish() const {
        if constexpr (Goal::sums_logits)
            store_bias();
        else
            this->store(block.args.results[0], sums, block.key_width());
        if constexpr (makes_dv && !C::latent)
            this->store(block.args.results[1], dv, block.value_width());
    }
};

template <class C> DEVICE void plain_backward(const BackwardArgs &args) {
    __shared__ typename BackwardBlock<C>::Shared tables;
    const BackwardBlock<C> block{args, tables};
    block.set_up();
    PlainBackward<C, BackwardBlock<C>> rows(block);
    block.walk(rows);
    rows.finish();
}
