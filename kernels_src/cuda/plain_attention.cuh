// Attention for f32, and for any widths. blockIdx.z picks tile_width columns of the values.
// Config: that of attention.cuh; tile_width; and aligned: both widths are multiples of 4.
#pragma once
#include "attention.cuh"
#include "plain_tile.cuh"

template <class C, class Block> struct PlainAttention {
    using T = typename C::T;
    static constexpr int down = C::tile_rows / 16, across = C::tile_keys / 16;
    static constexpr int quads = C::tile_width / 64;

    struct Tiles {
        PlainProduct<C::tile_rows, C::tile_keys> product;
        float weights[C::tile_rows][C::tile_keys + 16];
        float values[C::tile_keys][C::tile_width];
    };
    static_assert(C::threads == plain_threads && sizeof(Tiles) <= C::shared_bytes);

    const Block &block;
    const AttentionArgs &args;
    Tiles &tiles = *reinterpret_cast<Tiles *>(dynamic_shared);
    float out[down][quads][4] = {};
    typename Block::Softmax softmax[down];

    DEVICE explicit PlainAttention(const Block &owner) : block(owner), args(owner.args) {}

    // A thread holds four consecutive columns of every 64.
    static DEVICE int column(int quad) {
        return 64 * quad + threadIdx.x % 16 * 4;
    }
    static DEVICE int first_column() {
        return blockIdx.z * C::tile_width;
    }

    DEVICE const T *row_of(const T *stream, int width, int tile, int key) const {
        const i64 address = block.address(tile, key);
        const T *row = stream + address * C::Keys::row_step(args) * width;
        return address < 0 ? nullptr : row;
    }

    DEVICE void load_values(int tile) {
        Quad<T, C::aligned> held[across][quads];
        UNROLL for (int j = 0; j < across; j++) {
            const T *row = row_of(block.shared.v, args.value_pitch, tile, plain_row(j));
            UNROLL for (int quad = 0; quad < quads; quad++) {
                held[j][quad].load(row, first_column() + column(quad), args.value_width);
            }
        }
        UNROLL for (int j = 0; j < across; j++) {
            UNROLL for (int quad = 0; quad < quads; quad++) {
                held[j][quad].spill(&tiles.values[plain_row(j)][column(quad)]);
            }
        }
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
            scale_row(i, softmax[i].raise_top(reduce<16>(top, Max())));
            UNROLL for (int j = 0; j < across; j++) {
                scores[i][j] = softmax[i].add(scores[i][j], 1.0f);
            }
            if constexpr (C::Dropout::present)
                drop_weights(scores[i], row, tile);
            UNROLL for (int j = 0; j < across; j++) {
                tiles.weights[row][plain_column(j)] = scores[i][j];
            }
        }
    }

    // Four neighbouring lanes share four runs of columns, and each draws for one of them.
    DEVICE void drop_weights(float (&weights)[across], int row, int tile) const {
        static_assert(C::Dropout::run == 4 && across == 4);
        const int member = lane_index() % 4;
        const u32 drawn = block.kept(row, tile, plain_column(member) - member);
        UNROLL for (int j = 0; j < across; j++) {
            if (!(__shfl_sync(all_lanes, drawn, j, 4) >> member & 1))
                weights[j] = 0.0f;
        }
    }

    DEVICE void scale_row(int i, float factor) {
        UNROLL for (int e = 0; e < 4 * quads; e++) {
            out[i][e / 4][e % 4] *= factor;
        }
    }

    DEVICE void add_values(int tile) {
        const int keys = lesser<int>(C::tile_keys, block.keys_from(tile));
        NO_UNROLL for (int first = 0; first < keys; first += 4) {
            Floats<4> weights[down];
            UNROLL for (int i = 0; i < down; i++) {
                weights[i] = floats_at<4>(&tiles.weights[plain_row(i)][first]);
            }
            UNROLL for (int step = 0; step < 4 * quads; step++) {
                const int k = step / quads, quad = step % quads;
                const Floats<4> values = floats_at<4>(&tiles.values[first + k][column(quad)]);
                UNROLL for (int e = 0; e < 4 * down; e++) {
                    out[e / 4][quad][e % 4] += weights[e / 4].at[k] * values.at[e % 4];
                }
            }
        }
    }

    template <class Out> DEVICE void store_row(int i, Out *row) const {
        constexpr int run = C::aligned ? 4 : 1;
        UNROLL for (int e = 0; e < 4 * quads; e += run) {
            const int at = first_column() + column(e / 4) + e % 4;
            if (at < args.value_width)
                Pack<Out, run>::of(&out[i][e / 4][e % 4]).store(row + at);
        }
    }

    DEVICE void finish() {
        UNROLL for (int i = 0; i < down; i++) {
            const bool reports = plain_column(0) == 0 && blockIdx.z == 0;
            scale_row(i, block.template finish<16>(plain_row(i), softmax[i], reports));
            const i64 index = block.result_index(plain_row(i));
            if (index >= 0 && (is_same<T, f32> || args.out_is_f32))
                store_row(i, static_cast<float *>(args.out) + index * args.value_width);
            else if (index >= 0)
                store_row(i, static_cast<T *>(args.out) + index * args.value_width);
        }
    }
};

template <class C> DEVICE void plain_attention(const AttentionArgs &args) {
    using Block = AttentionBlock<C, 1>;
    __shared__ typename Block::Shared tables;
    const Block block(args, tables);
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
