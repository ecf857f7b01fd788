// Attention on sm_90a. Config: those of attention.cuh and hopper_stream.cuh.
#pragma once
#include "attention_rows.cuh"
#include "hopper_forward.cuh"
#include "row_store.cuh"

// AttentionBlock, in the terms of attention_tiles.cuh.
template <class C, int ring> struct StreamedAttention : AttentionBlock<C, ring, ListedJob> {
    using Base = AttentionBlock<C, ring, ListedJob>;
    using Base::args, Base::shared;

    DEVICE int tiles() const {
        return uniform(ceil_div(this->keys_from(0), C::tile_keys));
    }
    DEVICE Operands operands(bool of_keys, int) const {
        return of_keys ? Operands{args.k, args.v, args.value_pitch} : Operands{args.q};
    }
    DEVICE int row_source(int row) const {
        return int(shared.rows[row].index);
    }
    DEVICE int column_source(int tile, int column) const {
        const int address = this->address(tile, column);
        return address < 0 ? -1 : int(shared.first_key_row) + address * C::Keys::row_step(args);
    }

    static DEVICE void draw(int) {}
    DEVICE int fetch_column(int tile) const {
        return this->fetch_addresses(tile);
    }
    DEVICE void publish_column(int tile, int fetched) const {
        if (this->keys_from(tile) > 0)
            this->publish_addresses(tile, fetched);
    }
};

template <class C, class Block> struct StreamedRows {
    const Block &block;
    int first_row;
    typename Block::Softmax softmax[2];

    DEVICE void weigh(int tile, Sums (&scores)[C::tile_keys / 16], float (&shrink)[2]) {
        const AttentionRows<C, Block> rows{block, first_row, softmax};
        rows.adjust(tile, scores);
        if (block.needs_mask(tile))
            rows.mask(tile, scores);
        rows.exponentiate(tile, scores, shrink);
    }

    DEVICE void finish(float (&factors)[2]) {
        AttentionRows<C, Block>{block, first_row, softmax}.finish(factors, true);
    }

    template <int count>
    static DEVICE void store(const Block &block, int row, int first_channel,
                             const Sums (&sums)[count], int half) {
        const i64 index = block.result_index(row);
        store_half<typename C::Out, 16>({block.args.out, 0, block.args.out_is_f32}, 0, index >= 0,
                                        index * C::value_width + first_channel, sums, half,
                                        [](int) { return true; });
    }
};

template <class C> struct AttentionPlan : ForwardPlan<C> {
    static constexpr bool mixes_forms = false;
    template <int ring> using Tables = typename StreamedAttention<C, ring>::Shared;
};

template <class C> DEVICE void hopper_attention(const HopperArgs<AttentionArgs> &args) {
    using S = Stream<C, AttentionPlan<C>>;
    using Block = StreamedAttention<C, S::ring>;
    auto block_of = [&](typename Block::Shared &tables) { return Block{{args.own, tables}}; };
    auto produce = [&] {
        StreamProducer<S> producer(args.head);
        each_job(args.head, [&](ListedJob job) {
            const Block block = block_of(producer.draft());
            block.set_up(job);
            if (uniform(block.is_idle()))
                return;
            producer.send(block, block.tiles() > 0);
            block.report_missing_keys();
        });
        producer.close();
    };
    specialise<stream_registers>(args.head, S::init, produce, [&] {
        consume_forward<S, Block, StreamedRows<C, Block>>(block_of);
    });
}
