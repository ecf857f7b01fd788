// The product on sm_90a, for the operands of `gemm`. Each consumer has 64 of a tile's 128 rows.
// Config: that of linear.cuh; x_mapped and w_mapped, which say that the operand has a tensor map.
#pragma once
#include "hopper_gemm_feeds.cuh"

template <class C> struct HopperGemm {
    using T = typename C::T;
    using XLayout = PanelLayout<T, C::tile_rows, C::x_transposed>;
    using WLayout = PanelLayout<T, C::tile_features, C::w_transposed>;
    using XTile = typename XLayout::Tile;
    using WTile = typename WLayout::Tile;
    static constexpr bool feeds = !C::x_mapped || !C::w_mapped;
    static constexpr int working_warps = feeds ? producer_warps : 1;
    static constexpr int pieces = C::tile_features / 16;
    static_assert(C::tile_rows == 64 * consumers);

    // A warp's results leave through shared memory, in *parts* of eight rows.
    static constexpr int part_features = lesser<int>(C::tile_features, 128);
    static constexpr int pitch = part_features + 8;
    using Parts = float[consumer_warps][8 * pitch];

    static constexpr int stage_bytes = XTile::bytes + WTile::bytes;
    static constexpr int stages = (hopper_room - sizeof(Parts) - 512) / stage_bytes;

    struct Memory {
        char tiles[stages][stage_bytes];
        alignas(16) Parts parts;
        LinearTile jobs[2]; // One without rows is the last.
        Ring<2> job_ring;
        Ring<stages> ring;
    };

    const weft_cuda_hopper_head &head;
    const weft_cuda_linear_args &args;
    Memory &memory = hopper_memory<Memory>();
    Cursor<2> next_job;
    Cursor<stages> next_stage;

    DEVICE XTile x_tile(u32 stage) const {
        return {shared_address(memory.tiles) + stage * stage_bytes};
    }
    DEVICE WTile w_tile(u32 stage) const {
        return {x_tile(stage).address + XTile::bytes};
    }

    DEVICE void init() {
        memory.job_ring.init(working_warps);
        memory.ring.init(feeds ? gathered_arrivals : 1);
    }

    DEVICE void post(const LinearTile &job) {
        const u32 slot = memory.job_ring.acquire(next_job);
        if (threadIdx.x == 0)
            memory.jobs[slot] = job;
        memory.job_ring.full[slot].arrive();
    }

    DEVICE void copy_mapped(const LinearBlock<C> &block, u32 stage, int k) const {
        const Barrier &landed = memory.ring.full[stage];
        if constexpr (C::x_mapped)
            XLayout::copy(x_tile(stage), head.maps[0], landed, int(block.first_row), k,
                          C::grouping == by_head ? block.group : 0);
        if constexpr (C::w_mapped)
            WLayout::copy(w_tile(stage), head.maps[1], landed,
                          block.first_feature / (C::pairing == halves ? 2 : 1), k, block.group);
    }

    DEVICE void load(const LinearBlock<C> &block) {
        auto x_feed = [&] {
            if constexpr (C::x_mapped)
                return NoFeed();
            else
                return feed_of_x<XLayout>(block);
        }();
        auto w_feed = [&] {
            if constexpr (C::w_mapped)
                return NoFeed();
            else if constexpr (is_quantised<typename C::W>)
                return WideWideningFeed<WLayout, C>(block);
            else
                return feed_of_w<WLayout>(block);
        }();
        NO_UNROLL for (int k = 0; k < block.depth; k += gemm_tile_depth) {
            const u32 stage = memory.ring.acquire(next_stage);
            x_feed.copy(x_tile(stage), 0, 1);
            w_feed.copy(w_tile(stage), 0, 1);
            if constexpr (feeds)
                memory.ring.full[stage].arrive_after_copies();
            memory.ring.full[stage].arrive_expecting(C::x_mapped * XTile::bytes +
                                                     C::w_mapped * WTile::bytes);
            if (threadIdx.x == 0)
                copy_mapped(block, stage, block.first_k + k);
        }
    }

    DEVICE void produce() {
        each_job(head, [&](ListedJob job) {
            const LinearBlock<C> block(args, job);
            if (block.idle())
                return;
            post(block);
            if (block.depth > 0)
                load(block);
        });
        post({});
    }

    // One stage's products run while the next stage is awaited.
    DEVICE void multiply(Sums (&sums)[pieces], int consumer, int depth) {
        u32 previous = 0;
        int done = 0;
        pin(sums);
        NO_UNROLL do {
            const u32 stage = memory.ring.take(next_stage);
            if constexpr (feeds)
                fence_async();
            open_products();
            UNROLL for (int k = 0; k < gemm_tile_depth; k += 16) {
                start_product<pieces, T, T, true>(sums,
                                                  XLayout::operand(x_tile(stage), 64 * consumer, k),
                                                  WLayout::operand(w_tile(stage), 0, k));
            }
            commit_products();
            await_products<1>();
            if (done > 0)
                memory.ring.release(previous);
            previous = stage;
            done += gemm_tile_depth;
        }
        while (done < depth)
            ;
        await_products<0>(sums);
        memory.ring.release(previous);
    }

    DEVICE void finish(const Sums (&sums)[pieces], const LinearTile &job) const {
        constexpr int parts = 2 * C::tile_features / part_features;
        constexpr int span = LinearBlock<C>::span, width = lesser(32 * span, part_features);
        const int warp = warp_index() - producer_warps;
        float *spilled = memory.parts[warp];
        NO_UNROLL for (int part = 0; part < parts; part++) {
            __syncwarp();
            UNROLL for (int n = 0; n < 2 * pieces; n++) {
                const int piece = n % pieces, half = n / pieces;
                if (16 * piece / part_features * 2 + half == part)
                    sums[piece].template spill_half<C::w_transposed && C::pairing == halves>(
                        half, spilled + 16 * piece % part_features, pitch);
            }
            __syncwarp();
            NO_UNROLL for (int skipped = 0; skipped < part_features; skipped += width) {
                LinearBlock<C>(args, job)
                    .corner(16 * warp + part % 2 * 8, 8, part / 2 * part_features + skipped)
                    .template write<8, width, 32>(spilled + skipped, pitch);
            }
        }
    }

    DEVICE void consume() {
        const int consumer = consumer_index();
        NO_UNROLL while (true) {
            const u32 slot = memory.job_ring.take(next_job);
            const LinearTile &job = memory.jobs[slot];
            if (uniform(job.rows) == 0)
                return;
            Sums sums[pieces] = {};
            const int depth = uniform(job.depth);
            if (depth > 0)
                multiply(sums, consumer, depth);
            finish(sums, job);
            memory.job_ring.release(slot);
        }
    }
};

template <class C> DEVICE void hopper_gemm(const HopperArgs<weft_cuda_linear_args> &args) {
    HopperGemm<C> kernel{args.head, args.own};
    specialise<104, HopperGemm<C>::working_warps>(
        args.head, [&] { kernel.init(); }, [&] { kernel.produce(); }, [&] { kernel.consume(); });
}
