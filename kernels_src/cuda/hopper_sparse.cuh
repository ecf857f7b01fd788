// Sparse attention on sm_90a, with or without sinks, and its gradients. A block's rows are at least
// 64 heads of one query, or as many of its slots. Config: those of sparse_block.cuh and
// hopper_stream.cuh.
#pragma once
#include "hopper_forward.cuh"
#include "hopper_gradients.cuh"
#include "sparse_block.cuh"

template <class C, class Block> struct SparseRows {
    static constexpr int across = C::tile_columns / 16;
    const Block &block;
    int first_row;
    RowSoftmax<false> softmax[2], of_slots[2];

    DEVICE void weigh(int tile, Sums (&scores)[across], float (&shrink)[2]) {
        auto each_pair = [&](auto visit) {
            UNROLL for (int n = 0; n < 8 * across; n++) {
                visit(
                    block.pair(tile, {first_row / 16, Sums::row(n)}, {n / 8, Sums::column(n % 8)}),
                    scores[n / 8].at[n % 8], Sums::half(n));
            }
        };
        each_pair([](auto pair, float &score, int) { pair.prepare(score); });
        if (block.template coverage<16>(tile, first_row) != Coverage::full)
            each_pair([](auto pair, float &score, int) { pair.hide(score); });
        float tops[2] = {minus_infinity(), minus_infinity()};
        each_pair([&](auto, float &score, int half) { tops[half] = fmaxf(tops[half], score); });
        UNROLL for (int half = 0; half < 2; half++) {
            shrink[half] = softmax[half].raise_top(reduce<4>(tops[half], Max()));
        }
        each_pair([&](auto, float &score, int half) { score = softmax[half].add(score, 1.0f); });
        // The sinks come last.
        if (C::has_slots_lse && !block.has_sinks(tile)) {
            of_slots[0] = softmax[0];
            of_slots[1] = softmax[1];
        }
    }

    DEVICE void finish(float (&factors)[2]) {
        UNROLL for (int half = 0; half < 2; half++) {
            softmax[half].total = reduce<4>(softmax[half].total, Sum());
            of_slots[half].total = reduce<4>(of_slots[half].total, Sum());
            if (lane_index() % 4 == 0)
                block.write_lses(first_row + Sums::row_of_half(half), softmax[half],
                                 of_slots[half]);
            factors[half] = softmax[half].normaliser();
        }
    }

    template <int count>
    static DEVICE void store(const Block &block, int row, int first_channel,
                             const Sums (&sums)[count], int half) {
        const i64 index = block.result_row(row);
        store_half<typename C::Out, 16>(block.args.results[0], block.shared.job.y(), index >= 0,
                                        index * C::value_width + first_channel, sums, half,
                                        [](int) { return true; });
    }
};

template <class C>
struct SparsePlan : Either<C::goal == WEFT_CUDA_SPARSE_OUT, ForwardPlan<C>, GradientPlan<C>>::Type {
    static constexpr bool keeps_keys = C::goal == WEFT_CUDA_SPARSE_DKEYS;
    static constexpr bool mixes_forms = C::mixes_forms;
    template <int ring> using Tables = typename SparseBlock<C, ring, ListedJob>::Shared;
};

template <class C> DEVICE void hopper_sparse(const HopperArgs<SparseArgs> &args) {
    using S = Stream<C, SparsePlan<C>>;
    using Block = SparseBlock<C, S::ring, ListedJob>;
    auto block_of = [&](typename Block::Shared &tables) { return Block{args.own, tables}; };
    auto produce = [&] {
        StreamProducer<S> producer(args.head);
        each_job(args.head, [&](ListedJob job) {
            const Block block = block_of(producer.draft());
            block.set_up(job);
            producer.send(block, block.describe_rows());
        });
        producer.close();
    };
    check_tokens(args.own.tokens);
    specialise<stream_registers>(args.head, S::init, produce, [&] {
        if constexpr (C::goal == WEFT_CUDA_SPARSE_OUT)
            consume_forward<S, Block, SparseRows<C, Block>>(block_of);
        else
            consume_gradients<S, Block>(block_of);
    });
}
