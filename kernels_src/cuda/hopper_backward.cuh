// Attention's backward pass on sm_90a, for dq or for dk and dv.
// Config: those of attention_backward.cuh and hopper_stream.cuh.
#pragma once
#include "attention_backward.cuh"
#include "hopper_gradients.cuh"

template <class C> struct BackwardPlan : GradientPlan<C> {
    static constexpr bool keeps_keys = C::template Goal<C>::keeps_keys, mixes_forms = false;
    template <int ring> using Tables = typename BackwardBlock<C, ring, ListedJob>::Shared;
};

template <class C> DEVICE void hopper_backward(const HopperArgs<BackwardArgs> &args) {
    using S = Stream<C, BackwardPlan<C>>;
    using Block = BackwardBlock<C, S::ring, ListedJob>;
    auto block_of = [&](typename Block::Shared &tables) { return Block{args.own, tables}; };
    // Each round has its own rows, and so is a message. The last is sent even if it gives nothing.
    auto produce = [&] {
        const int rounds = args.own.rounds, step = args.own.round_splits;
        StreamProducer<S> producer(args.head);
        each_job(args.head, [&](ListedJob job) {
            NO_UNROLL for (int round = job.y() % step; round < greater(rounds, 1); round += step) {
                const Block block = block_of(producer.draft());
                block.set_up(job);
                const bool gives = round < rounds && block.start_round(round);
                if (gives || round + step >= rounds)
                    producer.send(block, gives, round + step >= rounds);
            }
        });
        producer.close();
    };
    // The producer also draws the dropout.
    specialise<stream_registers + 16 * C::Dropout::present>(
        args.head, S::init, produce, [&] { consume_gradients<S, Block>(block_of); });
}
