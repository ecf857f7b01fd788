// The indexer on sm_90a. Each of the consumers' warps has one query, as in `indexer`: the 64 rows
// of a product are 16 heads of four queries. Config: that of indexer.cuh, and mapped.
#pragma once
#include "hopper_stream.cuh"
#include "indexer.cuh"

template <class C> struct IndexerStream {
    using T = typename C::T;
    static constexpr int group_rows = 64 * C::head_tiles; // Those of one consumer.
    static constexpr int tile_rows = consumers * group_rows, tile_columns = 2 * tile_keys;
    static constexpr int key_width = C::width, value_width = C::width;
    static constexpr int latent = 1, team = 1, mapped = C::mapped;
    static_assert(C::queries == consumer_warps && C::heads <= 16 * C::head_tiles);
};

struct IndexerPlan {
    static constexpr bool keeps_keys = false, has_dout = false, mixes_forms = false;
    template <int> using Tables = Nothing; // Both roles plan each piece for themselves.
    using Spare = Histogram[consumer_warps];
};

template <class S> struct ConsumerWarps {
    StreamConsumer<S> &stream;

    static DEVICE int query() {
        return warp_index() - producer_warps;
    }
    static DEVICE bool any(bool mine) {
        return any_in_warpgroup(mine);
    }
    static DEVICE Histogram &histogram() {
        return S::memory().spare[query()];
    }
};

// Like TensorScorer. A tile in shared memory serves two calls of `score`.
template <class C, class S> class HopperScorer {
    static constexpr int pieces = S::Config::tile_columns / 16;
    const IndexerBlock &block;
    StreamConsumer<S> &stream;
    float weights[C::head_tiles][2], later[2];

    DEVICE void start(Sums (&dots)[pieces], int head_tile, u32 stage) const {
        open_products();
        start_scores<C::width>(dots, S::row_scores(),
                               stream.index * S::Config::group_rows + 64 * head_tile,
                               S::template in_stage<typename S::ColumnScores>(stage));
        commit_products();
    }

    // From a lane's sums over its own heads, for its eight among 32 keys, to lane l's for key l.
    // Each round halves the keys that a lane has, and doubles the heads.
    static DEVICE float add_lanes(float *totals) {
        UNROLL for (int kept = 4; kept > 0; kept /= 2) {
            const bool upper = lane_index() & 4 * kept;
            UNROLL for (int i = 0; i < kept; i++) {
                const float given = upper ? totals[i] : totals[kept + i];
                totals[i] = (upper ? totals[kept + i] : totals[i]) +
                            __shfl_xor_sync(all_lanes, given, 4 * kept);
            }
        }
        const int key = lane_index();
        return __shfl_sync(all_lanes, totals[0], key / 8 * 8 + key % 2 * 4 + key / 2 % 4);
    }

  public:
    DEVICE HopperScorer(const weft_cuda_indexer_inputs &in, const IndexerBlock &own,
                        ConsumerWarps<S> warps)
        : block(own), stream(warps.stream) {
        const int query = lesser(block.first_query + warps.query(), in.tokens.held_queries - 1);
        const auto *row = static_cast<const typename C::T *>(in.weights) +
                          query_row(in.tokens, block.entry, query) * C::heads;
        UNROLL for (int i = 0; i < 2 * C::head_tiles; i++) {
            const int head = i / 2 * 16 + Sums::row_of_half(i % 2);
            weights[i / 2][i % 2] = head < C::heads ? load_one(row + head) : 0;
        }
    }

    DEVICE void score(int first, KeyRange, float (&scores)[2]) {
        if ((first - block.keys.begin) / tile_keys % 2) {
            scores[0] = later[0];
            scores[1] = later[1];
            return;
        }
        if (first == block.keys.begin)
            stream.take_rows();
        const u32 stage = stream.take();
        stream.see_copies();

        // One consumer weighs a tile of heads while the other's is multiplied.
        float totals[4 * pieces] = {};
        UNROLL for (int tile = 0; tile < C::head_tiles; tile++) {
            Sums dots[pieces];
            stream.in_turn([&] { start(dots, tile, stage); });
            await_products<0>(dots);
            UNROLL for (int e = 0; e < 8 * pieces; e++) {
                float &total = totals[e / 4 * 2 + e % 2];
                total = fmaf(weights[tile][Sums::half(e)], rectified(dots[e / 8].at[e % 8]), total);
            }
            UNROLL for (float &total : totals) {
                asm volatile("" : "+f"(total)); // Or they would be made after the next product.
            }
        }
        stream.release(stage);
        if (first + 2 * tile_keys >= block.keys.end)
            stream.release_rows();
        UNROLL for (int half = 0; half < 2; half++) {
            scores[half] = add_lanes(totals + 8 * half);
            later[half] = add_lanes(totals + 8 * (2 + half));
        }
    }
};

template <class C, class S>
DEVICE void load_piece(StreamProducer<S> &producer, const weft_cuda_indexer_inputs &in,
                       const IndexerBlock &block) {
    constexpr int group_rows = S::Config::group_rows;
    producer.request_rows({in.q}, [&](int row) {
        const int query = block.first_query + row / group_rows * 4 + row / 16 % 4;
        const int head = row % group_rows / 64 * 16 + row % 16;
        return query < in.tokens.held_queries && head < C::heads
                   ? int(query_row(in.tokens, block.entry, query)) * C::heads + head
                   : -1;
    });
    NO_UNROLL for (int first = block.keys.begin; first < block.keys.end; first += 2 * tile_keys) {
        producer.request_columns({in.k}, false, [&](int i) {
            return first + i < block.keys.end ? int(key_row(in.tokens, block.entry, first + i))
                                              : -1;
        });
    }
}

template <class C> DEVICE void hopper_indexer(const HopperArgs<weft_cuda_indexer_args> &all) {
    using S = Stream<IndexerStream<C>, IndexerPlan>;
    const weft_cuda_indexer_args &args = all.own;
    auto produce = [&] {
        StreamProducer<S> producer(all.head);
        each_piece<C>(args, [&](IndexerBlock block, int part) {
            find_keys<C>(args.in, block, 0);
            block.keys = KeyParts(block.keys, args.choice.parts).part(part);
            if (block.keys.begin < block.keys.end)
                load_piece<C>(producer, args.in, block);
        });
    };
    check_tokens(args.in.tokens);
    specialise<stream_registers>(all.head, S::init, produce, [&] {
        StreamConsumer<S> stream;
        each_piece<C>(args, [&](IndexerBlock block, int part) {
            choose<C, HopperScorer<C, S>>(args, block, part, ConsumerWarps<S>{stream});
        });
    });
}
