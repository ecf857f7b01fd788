// Attention on the tensor cores, for 16-bit types and widths that are multiples of 16, or from
// sm_89 on for 8-bit ones and multiples of 32.
// Prefill runs it with several warps of 32 rows; decode with one warp and many splits of the keys.
// blockIdx.z picks tile_width columns of the values.
// Config: that of attention.cuh, key_width, value_width, value_pitch, tile_width and stages.
#pragma once
#include "attention_rows.cuh"

// The last slice ends with the values. Where it overlaps the one before, both write the same bits.
template <class C> DEVICE int first_channel() {
    return C::tile_width == C::value_width
               ? 0
               : lesser<int>(blockIdx.z * C::tile_width, C::value_width - C::tile_width);
}

// The rows of one warp.
template <class C, class Block> struct FlashWarp {
    using T = typename C::T;
    using Out = typename C::Out;
    static constexpr int down = C::tile_rows / (C::threads / 32) / 16;
    static constexpr int across = C::tile_keys / 16, out_across = C::tile_width / 16;

    static constexpr int steps = halfwords<T>(across);

    const Block &block;
    Sums scores[down][across];
    Fragment weights[down][steps];
    Sums out[down][out_across] = {};
    typename Block::Softmax softmax[down][2];

    DEVICE explicit FlashWarp(const Block &owner) : block(owner) {}

    static DEVICE int first_row(int i) {
        return (warp_index() * down + i) * 16;
    }

    DEVICE AttentionRows<C, Block> rows(int i) {
        return {block, first_row(i), softmax[i]};
    }

    template <class QTile, class KTile> DEVICE void multiply_keys(QTile queries, KTile keys) {
        UNROLL for (int k = 0; k < halfwords<T>(C::key_width); k += 16) {
            Fragment left[down];
            UNROLL for (int i = 0; i < down; i++) {
                left[i] = queries.left(first_row(i), k);
            }
            UNROLL for (int j = 0; j < across; j++) {
                const Fragment right = keys.right_transposed(16 * j, k);
                UNROLL for (int i = 0; i < down; i++) {
                    if (k == 0)
                        scores[i][j] = {};
                    scores[i][j].template add_product<T>(left[i], right);
                }
            }
        }
    }

    // Turns the scores into weights, and scales what came before to the new maxima.
    DEVICE void update_softmax(int tile) {
        UNROLL for (int i = 0; i < down; i++) {
            rows(i).adjust(tile, scores[i]);
        }
        if (block.needs_mask(tile)) {
            UNROLL for (int i = 0; i < down; i++) {
                rows(i).mask(tile, scores[i]);
            }
        }
        float shrink[down][2];
        bool moved = false;
        UNROLL for (int i = 0; i < down; i++) {
            rows(i).exponentiate(tile, scores[i], shrink[i]);
            moved |= (shrink[i][0] != 1.0f) | (shrink[i][1] != 1.0f);
            UNROLL for (int step = 0; step < steps; step++) {
                weights[i][step] = left_operand<T>(scores[i], step);
            }
        }
        // Far into a row, few tiles bring a new maximum.
        if (__any_sync(all_lanes, moved)) {
            UNROLL for (int i = 0; i < down; i++) {
                scale_rows(out[i], shrink[i]);
            }
        }
    }

    template <class VTile> DEVICE void multiply_values(VTile values) {
        UNROLL for (int k = 0; k < steps; k++) {
            UNROLL for (int j = 0; j < out_across; j++) {
                const Fragment right = sizeof(T) == 1 ? values.right_bytes(32 * k, 16 * j)
                                                      : values.right(16 * k, 16 * j);
                UNROLL for (int i = 0; i < down; i++) {
                    out[i][j].template add_product<T>(weights[i][k], right);
                }
            }
        }
    }

    DEVICE void normalise() {
        UNROLL for (int i = 0; i < down; i++) {
            float factors[2];
            rows(i).finish(factors, first_channel<C>() == 0);
            scale_rows(out[i], factors);
            restore_columns<T>(out[i]);
        }
    }

    // Four lanes' pairs of floats fill a sector, so they can go straight out.
    DEVICE void store_wide(float *result) const {
        UNROLL for (int part = 0; part < 2 * down; part++) {
            const int i = part / 2, half = part % 2;
            const i64 index = block.result_index(first_row(i) + Sums::row_of_half(half));
            if (index < 0)
                continue;
            UNROLL for (int e = 2 * half; e < 8 * out_across; e += 4) {
                const float *pair = &out[i][e / 8].at[e % 8];
                store(result + index * C::value_width + Sums::column(e), {pair[0], pair[1]});
            }
        }
    }

    // 16-bit results pass through shared memory, to leave in whole rows.
    template <class OutTile> DEVICE void store_narrow(Out *result, OutTile staging) const {
        UNROLL for (int i = 0; i < down; i++) {
            UNROLL for (int j = 0; j < out_across; j++) {
                staging.write(first_row(i), 16 * j, out[i][j].template narrowed<Out>());
            }
        }
        __syncthreads();
        staging.template scatter<C::threads>(result, C::value_width,
                                             [&](int row) { return block.result_index(row); });
    }
};

// Starts copying a tile of k or v, as one group. Rows in memory are `pitch` elements wide.
template <class C, class Block, class Tile>
DEVICE void request_tile(const Block &block, Tile to, const typename C::T *stream, int pitch,
                         int tile) {
    using Walk = typename Tile::template Walk<C::threads>;
    const int row_bytes = C::Keys::row_step(block.args) * pitch * sizeof(*stream);
    if constexpr (C::Keys::indirect) {
        to.template gather<C::threads>(stream, row_bytes,
                                       [&](int column) { return block.address(tile, column); });
    } else {
        const i64 first = i64(block.key(tile, Walk::row(0))) * row_bytes;
        to.template fill<C::threads>(
            global_address(reinterpret_cast<const u16 *>(stream) + Walk::column()) + first,
            i64(row_bytes) * Walk::pass_rows, block.keys_from(tile));
    }
    commit_copies();
}

template <class C> DEVICE void flash_attention(const AttentionArgs &args) {
    using T = typename C::T;
    using Block = AttentionBlock<C, C::stages + 1>;
    using QTile = SharedTile<C::tile_rows, halfwords<T>(C::key_width)>;
    using KTile = SharedTile<C::tile_keys, halfwords<T>(C::key_width)>;
    using VTile = SharedTile<C::tile_keys, halfwords<T>(C::tile_width)>;
    using OutTile = SharedTile<C::tile_rows, C::tile_width>;
    static_assert(QTile::bytes + C::stages * (KTile::bytes + VTile::bytes) <= C::shared_bytes);
    static_assert(OutTile::bytes <= C::shared_bytes);

    __shared__ typename Block::Shared tables;
    const Block block{args, tables};
    block.set_up();
    if (block.is_idle())
        return;
    const QTile queries{dynamic_shared_address()};
    const KTile keys{queries.stage(1).address};
    const VTile values{keys.stage(C::stages).address};

    auto request_keys = [&](int tile) {
        request_tile<C>(block, keys.stage(u32(tile) % C::stages), tables.k, C::key_width, tile);
    };
    auto request_values = [&](int tile) {
        request_tile<C>(block, values.stage(u32(tile) % C::stages), tables.v + first_channel<C>(),
                        C::value_pitch, tile);
    };

    // The copies go out in the order K0, V0, K1, V1..., each as soon as its buffer is free.
    constexpr int in_flight = 2 * C::stages - 2;
    queries.template gather<C::threads>(args.q, sizeof(T) * C::key_width,
                                        [&](int row) { return tables.rows[row].index; });
    UNROLL for (int tile = 0; tile < C::stages; tile++) {
        block.publish_addresses(tile, block.fetch_addresses(tile));
    }
    __syncthreads();
    NO_UNROLL for (int tile = 0; tile < C::stages; tile++) {
        request_keys(tile);
        if (tile < C::stages - 1)
            request_values(tile);
    }

    FlashWarp<C, Block> warp(block);
    NO_UNROLL for (int tile = 0; block.keys_from(tile) > 0; tile++) {
        await_copies<in_flight>();
        const int fetched = block.fetch_addresses(tile + C::stages);
        request_values(tile + C::stages - 1);
        const bool hidden = block.is_hidden(tile);
        if (!hidden)
            warp.multiply_keys(queries, keys.stage(u32(tile) % C::stages));
        block.publish_addresses(tile + C::stages, fetched);

        await_copies<in_flight>();
        // A gather needs registers, which are free once the scores have been narrowed.
        if constexpr (!C::Keys::indirect)
            request_keys(tile + C::stages);
        if (!hidden)
            warp.update_softmax(tile);
        if constexpr (C::Keys::indirect)
            request_keys(tile + C::stages);
        if (!hidden)
            warp.multiply_values(values.stage(u32(tile) % C::stages));
    }
    await_copies<0>();

    block.report_missing_keys();
    warp.normalise();
    if (args.out_is_f32)
        warp.store_wide(static_cast<float *>(args.out) + first_channel<C>());
    else
        warp.store_narrow(static_cast<typename C::Out *>(args.out) + first_channel<C>(),
                          OutTile{queries.address});
}
