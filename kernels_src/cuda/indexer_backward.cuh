// The indexer's gradients on the tensor cores: a block of four warps takes one query, and its slots
// a tile at a time. Config: see indexer_tiles.cuh.
//
// The gradient of a dot is dscore * weight where the dot is positive. Each product takes only the
// factor that varies along its depth, and the other is applied to its f32 result. So dk's operands
// are exact, and dq's, scaled to at most 1, stay within the range of f16.
#pragma once
#include "indexer_tiles.cuh"

#include "indexer_slots.cuh"

template <class C> struct HeadGroupGradients {
    using T = typename C::T;
    using Shape = IndexerShape<C>;
    using Keys = typename Shape::Keys;
    using Query = SharedTile<Shape::group_heads, 16 * Shape::steps>;
    using Gates = SharedTile<tile_keys, Shape::group_heads>;
    static constexpr int warps = 4, own_steps = ceil_div(Shape::steps, warps);

    const QuerySlots<C> &slots;
    const int first_head;
    const Keys stages = {dynamic_shared_address()};
    const Query query = {stages.address + 2 * Keys::bytes};
    const Gates gates = {query.address + Query::bytes};
    PerHead<C> weights, dweights = {};
    Sums dq[C::head_tiles][own_steps] = {}; // A warp has every fourth 16 channels.

    DEVICE HeadGroupGradients(const QuerySlots<C> &own, int first)
        : slots(own), first_head(first) {}

    DEVICE Keys stage_of(int first) const {
        return stages.stage(first / tile_keys % 2);
    }

    DEVICE void fetch(int first) const {
        if (first < slots.used)
            copy_rows<C>(stage_of(first), slots.args.in.k,
                         [&](int i) { return slots.key(first + i); });
    }

    // A warp's 16 slots. Leaves the gated dscores in shared memory, and gives the gated weights.
    DEVICE void gate(int first, const float (&dscores)[2], Fragment (&gated)[C::head_tiles]) {
        Sums dots[C::head_tiles] = {};
        UNROLL for (int step = 0; step < Shape::steps; step++) {
            const Fragment left = stage_of(first).left(16 * warp_index(), 16 * step);
            UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
                dots[tile].template add_product<T>(left,
                                                   query.right_transposed(16 * tile, 16 * step));
            }
        }
        const float shrunk[2] = {dscores[0] / slots.largest, dscores[1] / slots.largest};
        UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
            Sums by_slot, by_head;
            UNROLL for (int i = 0; i < 8; i++) {
                const float dot = dots[tile].at[i];
                dweights(tile, i) = fmaf(dscores[Sums::half(i)], rectified(dot), dweights(tile, i));
                by_slot.at[i] = dot > 0 ? shrunk[Sums::half(i)] : 0;
                by_head.at[i] = dot > 0 ? weights(tile, i) : 0;
            }
            gates.write(16 * warp_index(), 16 * tile, by_slot.narrowed<T>());
            gated[tile] = by_head.narrowed<T>();
        }
    }

    DEVICE void write_terms(int first, const float (&dscores)[2],
                            const Fragment (&gated)[C::head_tiles]) const {
        UNROLL for (int step = 0; step < Shape::steps; step++) {
            Sums sums = {};
            UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
                sums.add_product<T>(gated[tile], query.right(16 * tile, 16 * step));
            }
            UNROLL for (int i = 0; i < 8; i += 2) {
                const int slot = first + 16 * warp_index() + Sums::row(i);
                if (slot >= slots.used || 16 * step + Sums::columns_on(i) >= C::width)
                    continue;
                Floats<2> &term = floats_at<2>(slots.term(slot) + 16 * step + Sums::column(i));
                const Floats<2> before = Shape::groups > 1 && first_head ? term : Floats<2>{};
                const float factor = dscores[Sums::half(i)] * slots.args.in.scale;
                term = {fmaf(factor, sums.at[i], before.at[0]),
                        fmaf(factor, sums.at[i + 1], before.at[1])};
            }
        }
    }

    DEVICE void add_to_dq(int first) {
        NO_UNROLL for (int row = 0; row < tile_keys && first + row < slots.used; row += 16) {
            Fragment left[C::head_tiles];
            UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
                left[tile] = gates.left_transposed(row, 16 * tile);
            }
            UNROLL for (int own = 0; own < own_steps; own++) {
                if (warps * own + warp_index() >= Shape::steps)
                    break;
                const Fragment right = stage_of(first).right(row, 16 * warps * own, warp_index());
                UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
                    dq[tile][own].template add_product<T>(left[tile], right);
                }
            }
        }
    }

    DEVICE void write_dq() const {
        const T *stored = static_cast<const T *>(slots.args.in.weights) + slots.row * C::heads;
        UNROLL for (int half = 0; half < 2 * C::head_tiles; half++) {
            const int head = first_head + half / 2 * 16 + Sums::row_of_half(half % 2);
            if (head >= C::heads)
                continue;
            const float factor =
                slots.used ? load_one(stored + head) * slots.args.in.scale * slots.largest : 0;
            UNROLL for (int pair = 0; pair < 2 * own_steps; pair++) {
                const int i = pair % 2 * 4 + half % 2 * 2;
                const int column = 16 * (pair / 2 * warps + warp_index()) + Sums::column(i);
                const float *sums = dq[half / 2][pair / 2].at + i;
                if (column < C::width)
                    store(slots.dq(head) + column, {sums[0] * factor, sums[1] * factor});
            }
        }
    }

    DEVICE void write_dweights() {
        __shared__ float of_warp[warps][Shape::group_heads];
        UNROLL for (int at = 0; at < 4 * C::head_tiles; at++) {
            const int i = at / 2 % 2 * 4 + at % 2;
            float total = dweights(at / 4, i);
            UNROLL for (int distance = 4; distance < 32; distance *= 2) {
                total += __shfl_xor_sync(all_lanes, total, distance);
            }
            if (lane_index() < 4)
                of_warp[warp_index()][at / 4 * 16 + Sums::column(i)] = total;
        }
        __syncthreads();
        const int head = threadIdx.x;
        if (head < Shape::group_heads)
            slots.write_dweight(first_head + head, (of_warp[0][head] + of_warp[1][head]) +
                                                       (of_warp[2][head] + of_warp[3][head]));
        __syncthreads();
    }

    DEVICE void run() {
        if (slots.used)
            copy_rows<C>(query, slots.args.in.q, [&](int i) {
                return first_head + i < C::heads ? slots.row * C::heads + first_head + i : -1;
            });
        fetch(0);
        weights.load_weights(slots.args.in, slots.row, first_head);
        NO_UNROLL for (int first = 0; first < slots.used; first += tile_keys) {
            const int own = first + 16 * warp_index();
            const float dscores[2] = {slots.dscore(own + Sums::row_of_half(0)),
                                      slots.dscore(own + Sums::row_of_half(1))};
            await_copies<0>();
            fetch(first + tile_keys);
            if (own < slots.used) {
                Fragment gated[C::head_tiles];
                gate(first, dscores, gated);
                if (slots.args.terms)
                    write_terms(first, dscores, gated);
            }
            __syncthreads();
            add_to_dq(first);
        }
        write_dq();
        write_dweights();
    }
};

template <class C> DEVICE void indexer_backward(const weft_cuda_indexer_backward_args &args) {
    const QuerySlots<C> slots(args);
    NO_UNROLL for (int head = 0; head < C::heads; head += IndexerShape<C>::group_heads) {
        HeadGroupGradients<C>(slots, head).run();
    }
}
