// Attention for f32, and for any widths. blockIdx.z picks tile_width columns of the values.
// Config: that of attention.cuh; tile_width; and aligned: both widths are multiples of 4.
#pragma once
#include "attention.cuh"
#include "plain_mix.cuh"

template <class C, class Block> struct PlainAttention {
    using T = typename C::T;
    static constexpr int down = C::tile_rows / 16, across = C::tile_keys / 16;
    using Mix = PlainMix<C::tile_rows, C::tile_keys, C::tile_width>;

    struct Tiles {
        PlainProduct<C::tile_rows, C::tile_keys> product;
        Mix mix;
    };
    static_assert(C::threads == plain_threads && sizeof(Tiles) <= C::shared_bytes);

    const Block &block;
    const AttentionArgs &args;
    Tiles &tiles = *reinterpret_cast<Tiles *>(dynamic_shared);
    typename Mix::Totals out = {};
    typename Block::Softmax softmax[down];

    DEVICE explicit PlainAttention(const Block &owner) : block(owner), args(owner.args) {}

    DEVICE const T *row_of(const T *stream, int width, int tile, int key) const {
        const i64 address = block.address(tile, key);
        const T *row = stream + address * C::Keys::row_step(args) * width;
        return address < 0 ? nullptr : row;
    }

    DEVICE void load_values(int tile) {
        tiles.mix.template load_values<T, C::aligned>(
            [&](int key) { return row_of(block.shared.v, args.value_pitch, tile, key); },
            args.value_width);
    }

    DEVICE void find_weights(int tile) {
        PanelLoader<T, C::tile_rows, C::aligned> queries([&](int row) {
            const i64 index = block.shared.rows[row].index;
            return index < 0 ? nullptr : static_cast<const T *>(args.q) + index * args.key_width;
        });
        PanelLoader<T, C::tile_keys, C::aligned> keys(
            [&](int key) { return row_of(block.shared.k, args.key_width, tile, key); });
        float scores[down][across] = {};
        tiles.product.add_to(scores, queries, keys, args.key_width);

        UNROLL for (int i = 0; i < down; i++) {
            const int row = plain_row(i);
            float top = minus_infinity();
            UNROLL for (int j = 0; j < across; j++) {
                // Rounded here, so that the largest weight is exactly 1 however large the logits.
                const float score = block.score(scores[i][j], row, tile, plain_column(0), 16 * j);
                scores[i][j] = block.sees(row, tile, plain_column(0), 16 * j)
                                   ? __fmul_rn(score, block.factor())
                                   : minus_infinity();
                top = fmaxf(top, scores[i][j]);
            }
            Mix::scale_row(out[i], softmax[i].raise_top(reduce<16>(top, Max())));
            UNROLL for (int j = 0; j < across; j++) {
                scores[i][j] = softmax[i].add(scores[i][j], 1.0f);
            }
            if constexpr (C::Dropout::present)
                drop_weights(scores[i], row, tile);
            UNROLL for (int j = 0; j < across; j++) {
                tiles.mix.weights[row][plain_column(j)] = C::Rounding::weight(scores[i][j]);
            }
        }
    }

    // Four neighbouring lanes share four runs of columns, and each draws for one of them.
    DEVICE void drop_weights(float (&weights)[across], int row, int tile) const {
        static_assert(across == 4);
        const int member = lane_index() % 4;
        const u32 drawn = block.kept(row, tile, plain_column(member) - member, 4);
        UNROLL for (int j = 0; j < across; j++) {
            if (!(__shfl_sync(all_lanes, drawn, j, 4) >> member & 1))
                weights[j] = 0.0f;
        }
    }

    DEVICE void add_values(int tile) {
        tiles.mix.add_to(out, lesser<int>(C::tile_keys, block.keys_from(tile)));
    }

    template <class Out> DEVICE void store_row(int i, Out *row) const {
        Mix::template store_row<C::aligned>(row, out[i], args.value_width);
    }

    DEVICE void finish() {
        UNROLL for (int i = 0; i < down; i++) {
            const bool reports = plain_column(0) == 0 && blockIdx.z == 0;
            Mix::scale_row(out[i], block.template finish<16>(plain_row(i), softmax[i], reports));
            const i64 index = block.result_index(plain_row(i));
            if (index >= 0 && (is_same<T, f32> || args.out_is_f32))
                store_row(i, static_cast<float *>(args.out) + index * args.value_width);
            else if (index >= 0)
                store_row(i, static_cast<typename C::Out *>(args.out) + index * args.value_width);
        }
    }
};

template <class C> DEVICE void plain_attention(const AttentionArgs &args) {
    using Block = AttentionBlock<C, 1>;
    __shared__ typename Block::Shared tables;
    const Block block{args, tables};
    block.set_up();
    if (block.is_idle())
        return;
    PlainAttention<C, Block> rows(block);
    NO_UNROLL for (int tile = 0; block.keys_from(tile) > 0; tile++) {
        block.publish_addresses(tile, block.fetch_addresses(tile));
        __syncthreads();
        if (block.is_hidden(tile)) {
            __syncthreads(); // The next addresses take the place of these.
            continue;
        }
        rows.load_values(tile);
        rows.find_weights(tile);
        __syncthreads();
        rows.add_values(tile);
    }
    block.report_missing_keys();
    rows.finish();
}
