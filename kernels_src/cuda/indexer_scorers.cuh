// The two ways to score a tile of keys for a block's queries. The whole block calls both methods.
// Warp w gets the unscaled scores of query w, and lane l those of keys l and l + 32. The order of a
// score's additions depends on nothing but the widths, so all ranks and parts agree on it.
#pragma once
#include "indexer_tiles.cuh"
#include "plain_tile.cuh"

// A block's queries, and its part of their keys.
struct IndexerBlock {
    int entry, first_query;
    KeyRange keys;
};

// Each warp keeps its query in registers, and they share the keys in two stages.
template <class C> struct TensorScorer : IndexerShape<C> {
    using Shape = IndexerShape<C>;
    using T = typename C::T;
    const weft_cuda_indexer_inputs &in;
    const IndexerBlock &block;
    Fragment query[C::head_tiles][Shape::steps];
    PerHead<C> weights;

    template <class Warps>
    DEVICE TensorScorer(const weft_cuda_indexer_inputs &inputs, const IndexerBlock &own, Warps)
        : in(inputs), block(own) {
        __syncthreads(); // The block's previous queries may still be reading.
        fetch(block.keys.begin);
        if (Shape::groups == 1)
            load_query(0);
    }

    DEVICE typename Shape::Keys stage_of(int first) const {
        return typename Shape::Keys{dynamic_shared_address()}.stage(u32(first) / tile_keys % 2);
    }

    DEVICE void fetch(int first) const {
        if (first < block.keys.end)
            copy_rows<C>(stage_of(first), in.k, [&](int i) {
                return first + i < block.keys.end ? key_row(in.tokens, block.entry, first + i) : -1;
            });
    }

    DEVICE void load_query(int first_head) {
        const int own = lesser(block.first_query + warp_index(), in.tokens.held_queries - 1);
        const i64 row = query_row(in.tokens, block.entry, own);
        const int head = first_head + lane_index() / 4;
        const u32 *pairs = static_cast<const u32 *>(in.q) +
                           (row * C::heads + head) * (C::width / 2) + lane_index() % 4;
        UNROLL for (int i = 0; i < C::head_tiles * Shape::steps * 4; i++) {
            const int tile = i / 4 / Shape::steps, step = i / 4 % Shape::steps;
            const int down = 16 * tile + i / 2 % 2 * 8, along = 16 * step + i % 2 * 8;
            const bool exists =
                along < C::width && (C::heads % Shape::group_heads == 0 || head + down < C::heads);
            query[tile][step].at[i % 4] = exists ? __ldg(pairs + (down * C::width + along) / 2) : 0;
        }
        weights.load_weights(in, row, first_head);
    }

    // Lane l gets the score of key l % 16 of the piece.
    DEVICE float score_piece(typename Shape::Keys keys, int piece) {
        Sums dots[C::head_tiles] = {};
        UNROLL for (int step = 0; step < Shape::steps; step++) {
            const Fragment left = keys.left(16 * piece, 16 * step);
            UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
                dots[tile].template add_product<T>(left, query[tile][step]);
            }
        }
        float totals[2] = {};
        UNROLL for (int i = 0; i < 8 * C::head_tiles; i++) {
            float &total = totals[Sums::half(i % 8)];
            total = fmaf(weights(i / 8, i % 8), rectified(dots[i / 8].at[i % 8]), total);
        }
        // Of a row's four lanes, the even ones finish its upper half and the odd ones its lower.
        const int lane = lane_index();
        float total = lane % 2 ? totals[1] : totals[0];
        total += __shfl_xor_sync(all_lanes, lane % 2 ? totals[0] : totals[1], 1);
        total += __shfl_xor_sync(all_lanes, total, 2);
        return __shfl_sync(all_lanes, total, lane % 8 * 4 + lane / 8 % 2);
    }

    DEVICE void score(int first, KeyRange seen, float (&scores)[2]) {
        await_copies<0>();
        fetch(first + tile_keys);
        NO_UNROLL for (int group = 0; group < Shape::groups && seen.overlaps(first, tile_keys);
                       group++) {
            if (Shape::groups > 1)
                load_query(group * Shape::group_heads);
            NO_UNROLL for (int piece = 0; piece < 4 && first + 16 * piece < seen.end; piece++) {
                const float total = score_piece(stage_of(first), piece);
                scores[0] += piece == lane_index() / 16 ? total : 0;
                scores[1] += piece == lane_index() / 16 + 2 ? total : 0;
            }
        }
    }
};

// For any dtype and width. The product's rows are the keys, and its columns 16 heads of each query.
template <class C> struct PlainScorer {
    using T = typename C::T;
    static constexpr int columns = 16 * C::queries;
    const weft_cuda_indexer_inputs &in;
    const IndexerBlock &block;

    template <class Warps>
    DEVICE PlainScorer(const weft_cuda_indexer_inputs &inputs, const IndexerBlock &own, Warps)
        : in(inputs), block(own) {}

    // Its row of q and of the weights, or -1.
    DEVICE i64 head_of(int column, int first_head) const {
        const int query = block.first_query + column / 16, head = first_head + column % 16;
        return query < in.tokens.held_queries && head < C::heads
                   ? query_row(in.tokens, block.entry, query) * C::heads + head
                   : -1;
    }

    DEVICE void score(int first, KeyRange, float (&scores)[2]) {
        __shared__ PlainProduct<tile_keys, columns> product;
        __shared__ float of_query[C::queries][tile_keys];
        const auto address = [](const void *matrix, i64 row) {
            return row < 0 ? nullptr : static_cast<const T *>(matrix) + row * C::width;
        };
        PanelLoader<T, tile_keys, C::width % 4 == 0> keys([&](int i) {
            return address(
                in.k, first + i < block.keys.end ? key_row(in.tokens, block.entry, first + i) : -1);
        });
        float totals[tile_keys / 16][C::queries] = {};
        NO_UNROLL for (int first_head = 0; first_head < C::heads; first_head += 16) {
            PanelLoader<T, columns, C::width % 4 == 0> heads(
                [&](int column) { return address(in.q, head_of(column, first_head)); });
            float dots[tile_keys / 16][C::queries] = {};
            product.add_to(dots, keys, heads, C::width);
            UNROLL for (int j = 0; j < C::queries; j++) {
                const i64 head = head_of(plain_column(j), first_head);
                if (head < 0)
                    continue;
                const float weight = load_one(static_cast<const T *>(in.weights) + head);
                UNROLL for (int i = 0; i < tile_keys / 16; i++) {
                    totals[i][j] = fmaf(weight, rectified(dots[i][j]), totals[i][j]);
                }
            }
        }
        UNROLL for (int i = 0; i < tile_keys / 16 * C::queries; i++) {
            const float total = reduce<16>(totals[i / C::queries][i % C::queries], Sum());
            if (plain_column(0) == 0)
                of_query[i % C::queries][plain_row(i / C::queries)] = total;
        }
        __syncthreads();
        UNROLL for (int half = 0; half < 2; half++) {
            scores[half] = of_query[warp_index() % C::queries][32 * half + lane_index()];
        }
    }
};
