// Which heads, slots and sinks the tiles of a sparse kernel hold, in any layout or from pages.
// See attention_tiles.cuh for the terms, and sparse_args.h for the goals.
//
// Config: goal, tile_rows, tile_columns; latent, for the keys that the block keeps, or else for
// the slots; mixes_forms: sinks of the other form stream past too, in tiles of tile_sinks; and
// has_slots_lse, if the arguments may have one.
#pragma once
#include "attention_tiles.cuh"
#include "row_softmax.cuh"
#include "sparse_args.h"
#include "tokens.cuh"

using SparseArgs = weft_cuda_sparse_args;

// The slots of one query.
struct SlotList {
    i64 row; // Of the query's token.
    int entry;
    QueryKeys keys;
    int count;

    static DEVICE SlotList find(const SparseArgs &args, int number) {
        const int entry = number / args.tokens.held_queries,
                  query = number % args.tokens.held_queries;
        const i64 row = query_row(args.tokens, entry, query);
        const QueryKeys keys = find_query(args.tokens, entry, query);
        const int count = args.held_counts ? __ldg(args.held_counts + row) : args.slots.count;
        return {row, entry, keys, keys.is_real ? count : 0};
    }

    DEVICE int fetch(const SparseArgs &args, int slot) const {
        return slot < count ? __ldg(args.indices + row * args.slots.count + slot) : -1;
    }

    // From what a slot holds to its row of k and v, or -1 if it is unused.
    DEVICE int resolve(const SparseArgs &args, int index, int kv_head) const {
        const bool is_key = u32(index) < u32(keys.all.end - keys.all.begin);
        if (!is_key && index != -1)
            raise_fault(args.tokens.pages.fault, WEFT_CUDA_INDEX_FAULT + index);
        if (!is_key || (args.causal && keys.all.begin + index >= keys.causal_end))
            return -1;
        const weft_cuda_pages &pages = args.tokens.pages;
        if (!pages.page_size)
            return int(key_row(args.tokens, entry, keys.all.begin + index, kv_head, args.kv_heads));
        // No other rank's key has got past sparse_held.
        return int(cached_row(pages, entry, u32(index) / pages.page_size,
                              u32(index) % pages.page_size - pages.first_slot, kv_head,
                              args.kv_heads));
    }
};

// What the forward pass and the seeds say of one head of a query. Its lses are exponents of 2, and
// +inf where they are to give no weight.
struct alignas(16) HeadStatistics {
    float lse, delta, slots_lse, dslots_lse;
};

// `ring` is that of BackwardBlock.
template <class C, int ring = 3, class Job = OwnBlock> struct SparseBlock {
    static constexpr bool keeps_keys = C::goal >= WEFT_CUDA_SPARSE_DKEYS, sums_logits = false;
    static constexpr bool mixes_forms = C::mixes_forms;
    static constexpr int heads = keeps_keys ? C::tile_columns : C::tile_rows;
    static constexpr int keys = keeps_keys ? C::tile_rows : C::tile_columns;
    static_assert(greater(heads, keys) <= lesser(C::threads, Job::planners));
    using Goal = SparseBlock;

    // Registers are scarce, so what the whole block knows is kept in shared memory.
    struct Shared {
        HeadStatistics statistics[keeps_keys ? ring : 1]
                                 [C::goal == WEFT_CUDA_SPARSE_OUT ? 1 : heads];
        int rows[C::tile_rows], columns[ring][C::tile_columns]; // Sources, or -1 for zeros.
        SlotList slots;
        int kv_head, first_row;
        int slot_tiles, streamed_heads; // Of all splits.
        int tiles;                      // This split's.
        Job job;
    };

    const SparseArgs &args;
    Shared &shared;

    // Loads that are in flight while the block does other work.
    struct Fetched {
        int index;
        HeadStatistics statistics;
    };

    // For all the threads that plan the job.
    DEVICE void set_up(Job job = {}) const {
        if (threadIdx.x == 0)
            plan(job);
        Job::meet();
    }

    // Takes a kernel through the block's tiles. The targets go through the KV heads in turn.
    template <class Kernel> DEVICE void walk(Kernel &kernel) const {
        NO_UNROLL while (describe_rows()) {
            walk_tiles(*this, kernel);
            if (C::goal != WEFT_CUDA_SPARSE_TARGETS || !next_kv_head())
                return;
        }
    }

    static DEVICE void draw(int) {}

    DEVICE int row_source(int row) const {
        return shared.rows[row];
    }
    DEVICE const int &column_source(int tile, int column) const {
        return shared.columns[u32(tile) % ring][column];
    }

    DEVICE int tiles() const {
        return Job::agreed(shared.tiles);
    }

    DEVICE bool has_sinks(int tile) const {
        return keeps_keys ? args.keeps_sinks : among_all(tile) >= shared.slot_tiles;
    }

    DEVICE Operands operands(bool of_keys, int tile) const {
        if (!of_keys)
            return {args.q, args.dout, args.value_width};
        const weft_cuda_sparse_keys &set = has_sinks(tile) ? args.sinks : args.slots;
        return {set.k, set.v, set.value_pitch};
    }
    DEVICE int key_width() const {
        return args.key_width;
    }
    DEVICE int value_width() const {
        return args.value_width;
    }

    // Slots and sinks may differ in scale, so each pair applies its own.
    DEVICE float scale_of(int tile) const {
        return has_sinks(tile) ? args.sinks.scale : args.slots.scale;
    }
    static DEVICE float scale() {
        return 1.0f;
    }
    static DEVICE float gain() {
        return 1.0f;
    }

    // Of some rows of a tile, by all its columns. A whole warp asks together. Heads need no mask,
    // for their lse does that; nor do keys that are rows, for their results are dropped.
    template <int rows> DEVICE Coverage coverage(int tile, int first_row) const {
        constexpr int count = keeps_keys ? rows : keys;
        const int *sources = keeps_keys ? shared.rows + first_row : &column_source(tile, 0);
        bool any = false, all = true;
        UNROLL for (int i = 0; i < count; i += 32) {
            const bool used = sources[i + lane_index() % count] >= 0;
            any |= used;
            all &= used;
        }
        if (!__any_sync(all_lanes, any))
            return Coverage::none;
        return keeps_keys || __all_sync(all_lanes, all) ? Coverage::full : Coverage::partial;
    }

    // One head and one key, as BackwardBlock::Pair.
    struct Pair {
        const HeadStatistics &head;
        const int &key_source;
        float scale;
        bool is_sink;

        // From q . k to the exponent of 2.
        DEVICE void prepare(float &score) const {
            score = __fmul_rn(score, scale * log2_e);
        }
        DEVICE void prepare(float &score, float &gradient) const {
            prepare(score);
            gradient -= head.delta;
        }

        DEVICE void hide(float &score) const {
            score = key_source >= 0 ? score : minus_infinity();
        }

        DEVICE float weight(float score) const {
            return fast_exp2(score - head.lse);
        }

        DEVICE void finish(float &score, float &gradient) const {
            gradient *= weight(score);
            if constexpr (C::has_slots_lse)
                gradient += is_sink ? 0.0f : head.dslots_lse * fast_exp2(score - head.slots_lse);
            gradient *= scale;
            score = weight(score);
        }
    };

    DEVICE Pair pair(int tile, Spot row, Spot column) const {
        return {keeps_keys
                    ? shared.statistics[u32(tile) % ring][column.index()]
                    : shared.statistics[0][C::goal == WEFT_CUDA_SPARSE_OUT ? 0 : row.index()],
                keeps_keys ? shared.rows[row.index()] : column_source(tile, column.index()),
                scale_of(tile), has_sinks(tile)};
    }

    // Where a row's results go, or -1.
    DEVICE int result_row(int row) const {
        if constexpr (!keeps_keys)
            return head_in_tile(row);
        const int source = shared.rows[row];
        return source < 0 || args.keeps_sinks ? source : shared.job.x() * C::tile_rows + row;
    }
    DEVICE int result_pitch(int width) const {
        return keeps_keys ? args.result_pitch : width;
    }

    // For one of the threads that share a row, with the totals of them all.
    DEVICE void write_lses(int row, const RowSoftmax<false> &whole,
                           const RowSoftmax<false> &slots) const {
        const int index = result_row(row);
        if (index >= 0 && args.lse)
            args.lse[index + shared.job.y() * args.part_rows] = whole.log_sum();
        if (C::has_slots_lse && index >= 0 && args.slots_lse)
            args.slots_lse[index] = slots.log_sum();
    }

    // The same, with the sum of a slot's weights in all heads.
    DEVICE void write_target(int row, float total) const {
        const int slot = shared.first_row + row;
        if (slot < args.slots.count)
            part_of(args.results[0])[shared.slots.row * args.slots.count + slot] =
                shared.rows[row] < 0 ? -1.0f : total / greater(args.kv_heads * args.group, 1);
    }

    // Makes the table of the rows. False if they give nothing.
    DEVICE bool describe_rows() const {
        const int row = threadIdx.x, n = shared.first_row + row;
        int source = -1;
        if (row < C::tile_rows) {
            if constexpr (C::goal == WEFT_CUDA_SPARSE_OUT)
                source = head_in_tile(row);
            else if constexpr (C::goal == WEFT_CUDA_SPARSE_DQ)
                source = publish_head(fetch_head(head_in_tile(row)), shared.statistics[0][row]);
            else if (args.keeps_sinks)
                source = sink_source(n);
            else
                source = shared.slots.resolve(args, shared.slots.fetch(args, n), shared.kv_head);
            shared.rows[row] = source;
            if (C::goal == WEFT_CUDA_SPARSE_DKEYS && args.chosen && blockIdx.z == 0)
                args.chosen[shared.job.x() * C::tile_rows + row] = source;
        }
        return Job::meet_any(source >= 0) && tiles() > 0;
    }

    // With `publish_column`, this makes a tile's table, in which each thread has one entry.
    DEVICE Fetched fetch_column(int tile) const {
        const int n = among_all(tile) * C::tile_columns + threadIdx.x;
        const bool exists = tile < shared.tiles && threadIdx.x < C::tile_columns;
        if constexpr (keeps_keys)
            return fetch_head(exists && n < shared.streamed_heads ? head_source(n) : -1);
        else
            return {exists ? shared.slots.fetch(args, n) : -1};
    }

    DEVICE void publish_column(int tile, const Fetched &fetched) const {
        const int column = threadIdx.x, place = u32(tile) % ring;
        if (column >= C::tile_columns || tile >= shared.tiles)
            return;
        int &source = shared.columns[place][column];
        if constexpr (keeps_keys) {
            source = publish_head(fetched, shared.statistics[place][column]);
        } else if (has_sinks(tile)) {
            const int first = (among_all(tile) - shared.slot_tiles) * C::tile_sinks;
            source = column < C::tile_sinks ? sink_source(first + column) : -1;
        } else {
            source = shared.slots.resolve(args, fetched.index, shared.kv_head);
        }
    }

  private:
    DEVICE void plan(Job job) const {
        shared.job = job;
        const i64 block = args.first_block + job.x();
        const int kv_heads = C::goal == WEFT_CUDA_SPARSE_TARGETS ? 1 : args.kv_heads;
        const int stream = int(block / args.row_tiles);
        shared.first_row = int(block - i64(stream) * args.row_tiles) * C::tile_rows;
        shared.kv_head = stream % kv_heads;
        shared.slots = args.keeps_sinks ? SlotList{} : SlotList::find(args, stream / kv_heads);
        int tiles = 0;
        if constexpr (keeps_keys) {
            const int tokens = args.keeps_sinks ? args.tokens.batch * args.tokens.held_queries : 1;
            shared.streamed_heads = tokens * args.group;
            tiles = ceil_div(shared.streamed_heads, C::tile_columns);
        } else {
            // Packed padding sees nothing, but a paged query without a position has the sinks.
            tiles = shared.slot_tiles = ceil_div(shared.slots.count, C::tile_columns);
            if (shared.slots.keys.is_real || !args.tokens.queries.lengths)
                tiles += ceil_div(args.sinks.count, C::tile_sinks);
        }
        shared.tiles = ceil_div(tiles - int(job.y()), job.height());
    }

    // The splits take turns at the tiles.
    DEVICE int among_all(int tile) const {
        return shared.job.y() + tile * shared.job.height();
    }

    DEVICE bool next_kv_head() const {
        const int next = shared.kv_head + 1;
        __syncthreads();
        if (threadIdx.x == 0)
            shared.kv_head = next;
        __syncthreads();
        return next < args.kv_heads;
    }

    // The row of q of the n-th head that reads this KV head, from the block's query on.
    DEVICE int head_source(u32 n) const {
        return int((shared.slots.row + n / args.group) * args.kv_heads + shared.kv_head) *
                   args.group +
               n % args.group;
    }

    DEVICE int head_in_tile(int row) const {
        const int head = shared.first_row + row;
        const int first = int(shared.slots.row * args.kv_heads + shared.kv_head) * args.group;
        return head < args.group ? first + head : -1;
    }

    DEVICE int sink_source(int sink) const {
        return sink < args.sinks.count ? sink * args.kv_heads + shared.kv_head : -1;
    }

    DEVICE Fetched fetch_head(int source) const {
        if (source < 0)
            return {-1, {minus_infinity()}};
        Fetched fetched = {source, {__ldg(args.lse + source), 0.0f, minus_infinity()}};
        if constexpr (C::goal != WEFT_CUDA_SPARSE_TARGETS)
            fetched.statistics.delta = __ldg(args.delta + source);
        if (C::has_slots_lse && args.dslots_lse) {
            fetched.statistics.slots_lse = __ldg(args.slots_lse + source);
            fetched.statistics.dslots_lse = __ldg(args.dslots_lse + source);
        }
        return fetched;
    }

    // Returns the head's source. One that saw nothing reads as zeros, since it may hold NaN.
    static DEVICE int publish_head(const Fetched &fetched, HeadStatistics &to) {
        const HeadStatistics &raw = fetched.statistics;
        const float never = -minus_infinity();
        const bool gives = raw.lse != minus_infinity();
        const bool has_slots = gives && raw.slots_lse != minus_infinity();
        to = {gives ? raw.lse * log2_e : never, gives ? raw.delta : 0.0f,
              has_slots ? raw.slots_lse * log2_e : never, has_slots ? raw.dslots_lse : 0.0f};
        return gives ? fetched.index : -1;
    }
};

// Runs the one of three kernels that serves the goal.
template <class C, template <class> class Forward, template <class, class> class Backward,
          template <class> class Targets>
DEVICE void run_sparse(const SparseArgs &args) {
    __shared__ typename SparseBlock<C>::Shared tables;
    const SparseBlock<C> block{args, tables};
    check_tokens(args.tokens);
    block.set_up();
    auto kernel = [&] {
        if constexpr (C::goal == WEFT_CUDA_SPARSE_OUT)
            return Forward<C>(block);
        else if constexpr (C::goal == WEFT_CUDA_SPARSE_TARGETS)
            return Targets<C>(block);
        else
            return Backward<C, SparseBlock<C>>(block);
    }();
    block.walk(kernel);
    kernel.finish();
}
