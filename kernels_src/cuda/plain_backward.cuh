// Attention's backward pass for f32, and for any widths. blockIdx.z picks tile_width channels of
// the gradients. Config: that of attention_backward.cuh; tile_width; latent; and aligned: both
// widths are multiples of 4.
#pragma once
#include "attention_backward.cuh"
#include "plain_mix.cuh"

template <class C> struct PlainBackward {
    using T = typename C::T;
    using Block = BackwardBlock<C>;
    using Goal = typename Block::Goal;
    using Mix = PlainMix<C::tile_rows, C::tile_columns, C::tile_width>;
    static constexpr int down = C::tile_rows / 16, across = C::tile_columns / 16;
    static constexpr bool makes_dv = Goal::keeps_keys && !Goal::sums_logits;
    using Pairs = float[down][across];

    struct Tiles {
        PlainProduct<C::tile_rows, C::tile_columns> product;
        Mix mix;
    };
    static_assert(C::threads == plain_threads && sizeof(Tiles) <= C::shared_bytes);

    // A tensor with a row for each query, or for each key.
    struct Operand {
        const void *data;
        int pitch;

        DEVICE auto rows(const int *sources) const {
            return [*this, sources](int index) {
                return sources[index] < 0
                           ? nullptr
                           : static_cast<const T *>(data) + i64(sources[index]) * pitch;
            };
        }
    };

    const Block &block;
    const AttentionArgs &args;
    Tiles &tiles = *reinterpret_cast<Tiles *>(dynamic_shared);
    typename Mix::Totals sums = {}, dv = {};
    Pairs dbias = {};

    DEVICE explicit PlainBackward(const Block &owner) : block(owner), args(owner.args.attention) {}

    DEVICE Operand for_scores(bool of_keys) const {
        return {of_keys ? args.k : args.q, args.key_width};
    }
    DEVICE Operand for_values(bool of_keys) const {
        return of_keys ? Operand{args.v, args.value_pitch}
                       : Operand{block.args.dout, args.value_width};
    }

    // The products load their operands themselves.
    DEVICE void request_rows() const {}
    DEVICE void request_columns(int) const {}
    DEVICE void await(int) const {
        __syncthreads();
    }

    DEVICE void multiply(Pairs &products, int tile, Operand rows, Operand columns, int depth) {
        PanelLoader<T, C::tile_rows, C::aligned> left(rows.rows(block.row_sources()));
        PanelLoader<T, C::tile_columns, C::aligned> right(columns.rows(block.column_sources(tile)));
        tiles.product.add_to(products, left, right, depth);
    }

    DEVICE void accumulate(typename Mix::Totals &totals, const Pairs &weights, float factor,
                           int tile, Operand columns, int channels) {
        if (blockIdx.z * C::tile_width >= channels)
            return;
        __syncthreads();
        tiles.mix.template load_values<T, C::aligned>(columns.rows(block.column_sources(tile)),
                                                      channels);
        UNROLL for (int n = 0; n < down * across; n++) {
            tiles.mix.weights[plain_row(n / across)][plain_column(n % across)] =
                weights[n / across][n % across] * factor;
        }
        __syncthreads();
        tiles.mix.add_to(totals, C::tile_columns);
    }

    DEVICE void add_tile(int tile) {
        if (block.template coverage<C::tile_rows>(tile, 0) == Coverage::none)
            return;
        constexpr bool keys = Goal::keeps_keys;
        Pairs scores = {}, gradients = {};
        multiply(scores, tile, for_scores(keys), for_scores(!keys), args.key_width);
        multiply(gradients, tile, for_values(keys), for_values(!keys), args.value_width);
        UNROLL for (int n = 0; n < down * across; n++) {
            const int i = n / across, j = n % across;
            const auto pair = block.pair(tile, {i, plain_row(0)}, {j, plain_column(0)});
            pair.prepare(scores[i][j], gradients[i][j]);
            pair.hide(scores[i][j]);
            pair.finish(scores[i][j], gradients[i][j]);
            dbias[i][j] += gradients[i][j];
        }
        if constexpr (!Goal::sums_logits)
            accumulate(sums, gradients, args.scale, tile, for_scores(!keys), args.key_width);
        if constexpr (makes_dv)
            accumulate(C::latent ? sums : dv, scores, C::Dropout::gain(args), tile,
                       for_values(!keys), args.value_width);
    }

    DEVICE void store(const weft_cuda_gradient &result, const typename Mix::Totals &totals,
                      int channels) const {
        UNROLL for (int i = 0; i < down; i++) {
            const i64 row = block.result_row(plain_row(i));
            if (!result.data || row < 0)
                continue;
            if (is_same<T, f32> || result.is_f32)
                Mix::template store_row<C::aligned>(Block::part_of(result) + row * channels,
                                                    totals[i], channels);
            else
                Mix::template store_row<C::aligned>(static_cast<T *>(result.data) + row * channels,
                                                    totals[i], channels);
        }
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
            store(block.args.results[0], sums, args.key_width);
        if constexpr (makes_dv && !C::latent)
            store(block.args.results[1], dv, args.value_width);
    }
};

template <class C> DEVICE void plain_backward(const BackwardArgs &args) {
    __shared__ typename BackwardBlock<C>::Shared tables;
    const BackwardBlock<C> block(args, tables);
    PlainBackward<C> rows(block);
    block.walk(rows);
    rows.finish();
}
