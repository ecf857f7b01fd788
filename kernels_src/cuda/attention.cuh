// What the attention kernels share: which rows and keys a block takes, masks, and the softmax.
//
// A block's rows are the query heads of one KV head, for consecutive queries, so each key is read
// once for the whole group. The job's y picks one of several splits of the keys.
//
// Config: T, Out, tile_rows, tile_keys, and the hooks Keys, Scores, Dropout and Rounding.
#pragma once
#include "attention_keys.cuh"
#include "attention_rounding.cuh"
#include "attention_weights.cuh"
#include "row_softmax.cuh"

// One query of one head.
struct QueryRow {
    i64 index;      // Its row of q; negative for a row that only fills its tile.
    int begin, end; // The keys that it may see.
    float sink;
};

// `ring` is the number of key tiles whose addresses a kernel needs at one time.
template <class C, int ring, class Job = OwnBlock> struct AttentionBlock {
    using T = typename C::T;
    using Keys = typename C::Keys;
    using Scores = typename C::Scores;
    using Dropout = typename C::Dropout;
    using Rounding = typename C::Rounding;
    using Softmax = RowSoftmax<Scores::unbounded, Rounding::present>;
    using Tile = TokenTile<false, C::tile_rows>;
    struct Row : QueryRow, Scores::Row, Dropout::Row {};
    static_assert(greater(C::tile_rows, C::tile_keys) <= lesser(C::threads, Job::planners));

    // Registers are scarce, so what the whole block knows is kept in shared memory.
    struct Shared {
        const T *k, *v;           // The start of this block's KV head,
        i64 first_key_row;        // which is this row of theirs.
        int begin, end;           // The keys that this block goes through.
        int open_begin, open_end; // Those in the range of every row.
        Tile tile;
        bool lacks_keys;
        Job job;
        typename Rounding::Scales scales;
        Row rows[C::tile_rows];
        alignas(8) int addresses[Keys::indirect ? ring : 1][C::tile_keys];
    };

    const AttentionArgs &args;
    Shared &shared;

    // For all the threads that plan the job.
    DEVICE void set_up(Job job = {}) const {
        const BandOrder order(job.x(), args.kv_streams, args.row_tiles);
        const int batch = order.inner / args.kv_heads, kv_head = order.inner % args.kv_heads;
        if (threadIdx.x == 0) {
            // Late queries see the most keys, so they start first.
            shared.tile.find(args, batch, args.row_tiles - 1 - order.outer, args.group);
            const i64 first = Keys::first_row(args, shared.tile.sequence, kv_head);
            shared.k = static_cast<const T *>(args.k) + first * args.key_width;
            shared.v = static_cast<const T *>(args.v) + first * args.value_pitch;
            shared.first_key_row = first;
            shared.lacks_keys = false;
            shared.job = job;
            shared.scales = Rounding::load_scales(args);
        }
        Job::meet();
        if (threadIdx.x < C::tile_rows)
            shared.rows[threadIdx.x] =
                describe(shared.tile, kv_head, shared.tile.first_row + threadIdx.x);
        Job::meet();
        if (threadIdx.x < 32)
            find_keys();
        Job::meet();
    }

    DEVICE bool is_idle() const {
        return shared.rows[0].index < 0;
    }

    DEVICE Row describe(const Tile &tile, int kv_head, i64 row) const {
        if (row >= tile.end_row)
            return {{-1}};
        const Sequence &sequence = tile.sequence;
        const int query = int(row / args.group);
        const int head = kv_head * args.group + int(row - i64(query) * args.group);
        const i64 index =
            row_of_token(args.queries, sequence.index, sequence.queries, query) + head;
        QueryPlace place = place_query(args, sequence, query, head);
        if (query >= size_of(sequence.queries.real) ||
            !Keys::find_diagonal(args, sequence, query, place.diagonal))
            return {{index, 0, 0, minus_infinity()}};
        const Positions visible = Scores::visible(args, place.diagonal);
        return {{index, Keys::keys_before(args, sequence, visible.begin),
                 Keys::keys_before(args, sequence, visible.end), sink_logit(args, place)},
                Scores::describe(args, place),
                Dropout::describe(args, place)};
    }

    // Keys that no row sees are left out, and the rest are split evenly, in whole tiles.
    DEVICE void find_keys() const {
        int begin = args.keys.tokens, end = 0, open_begin = 0, open_end = args.keys.tokens;
        NO_UNROLL for (int i = lane_index(); i < C::tile_rows; i += 32) {
            const QueryRow &row = shared.rows[i];
            if (row.begin < row.end) {
                begin = lesser(begin, row.begin);
                end = greater(end, row.end);
            }
            if (row.index >= 0) {
                open_begin = greater(open_begin, row.begin);
                open_end = lesser(open_end, row.end);
            }
        }
        begin = __reduce_min_sync(all_lanes, begin);
        end = greater(begin, __reduce_max_sync(all_lanes, end));
        if (begin < end)
            begin -= lesser<int>(u32(position(begin)) % Dropout::run, begin);
        open_begin = __reduce_max_sync(all_lanes, open_begin);
        open_end = __reduce_min_sync(all_lanes, open_end);

        const int share = ceil_div(end - begin, shared.job.height() * C::tile_keys) * C::tile_keys;
        if (lane_index() == 0) {
            shared.begin = lesser<int>(begin + shared.job.y() * share, end);
            shared.end = lesser(shared.begin + share, end);
            shared.open_begin = open_begin;
            shared.open_end = open_end;
        }
    }

    DEVICE int key(int tile, int column) const {
        return shared.begin + tile * C::tile_keys + column;
    }

    DEVICE int position(int key) const {
        return Keys::position(args, shared.tile.sequence, key);
    }

    // How many of this block's keys there are from the start of `tile` on. It may be negative.
    DEVICE int keys_from(int tile) const {
        return shared.end - key(tile, 0);
    }

    // A tile's addresses are ready after fetch_addresses, publish_addresses and a barrier.
    DEVICE int fetch_addresses(int tile) const {
        if constexpr (Keys::indirect) {
            if (threadIdx.x < C::tile_keys && int(threadIdx.x) < keys_from(tile))
                return Keys::fetch(args, shared.tile.sequence, key(tile, threadIdx.x));
        }
        return 0;
    }

    DEVICE void publish_addresses(int tile, int fetched) const {
        if constexpr (Keys::indirect) {
            if (threadIdx.x >= C::tile_keys)
                return;
            const int mine = key(tile, threadIdx.x);
            const int found = mine < shared.end ? Keys::resolve(args, mine, fetched) : -1;
            shared.addresses[u32(tile) % ring][threadIdx.x] = found;
            if (!Keys::hides_keys && mine < shared.end && found < 0)
                shared.lacks_keys = true;
        }
    }

    // After the last tile. A missing key may lie between the rows' ranges, where it does no harm.
    DEVICE void report_missing_keys() const {
        if constexpr (Keys::indirect && !Keys::hides_keys) {
            if (!shared.lacks_keys || threadIdx.x >= C::tile_rows)
                return;
            const QueryRow &row = shared.rows[threadIdx.x];
            const int end = lesser(row.end, shared.end);
            NO_UNROLL for (int key = greater(row.begin, shared.begin); key < end; key++) {
                if (Keys::resolve(args, key, Keys::fetch(args, shared.tile.sequence, key)) < 0) {
                    raise_fault(args.pages.fault, position(key));
                    return;
                }
            }
        }
    }

    // -1 for a key that must not be read.
    DEVICE int address(int tile, int column) const {
        if constexpr (Keys::indirect)
            return shared.addresses[u32(tile) % ring][column];
        else
            return column < keys_from(tile) ? key(tile, column) : -1;
    }

    // Whether the key mask hides all of it. A whole warp asks together.
    DEVICE bool is_hidden(int tile) const {
        if constexpr (!Keys::hides_keys)
            return false;
        int found = -1;
        UNROLL for (int column = 0; column < C::tile_keys; column += 32) {
            found &= address(tile, column + lane_index());
        }
        return __all_sync(all_lanes, found < 0);
    }

    DEVICE bool needs_mask(int tile) const {
        return Keys::hides_keys || key(tile, 0) < shared.open_begin ||
               key(tile, C::tile_keys) > shared.open_end;
    }

    // In the next three, the column comes in two parts, so that unrolled loops work with constants.
    DEVICE bool reaches(int row, int tile, int first, int further) const {
        const QueryRow &query = shared.rows[row];
        const int from = key(tile, first);
        return (further >= query.begin - from) & (further < query.end - from);
    }

    DEVICE bool sees(int row, int tile, int first, int further) const {
        const bool usable = !Keys::hides_keys || address(tile, first + further) >= 0;
        return usable & reaches(row, tile, first, further);
    }

    DEVICE float score(float product, int row, int tile, int first, int further) const {
        float no_gradient = 0;
        return Scores::score(args, early_scaled<Scores>(product, shared.scales), shared.rows[row],
                             position(key(tile, first) + further),
                             reaches(row, tile, first, further), no_gradient);
    }

    // From scores to the softmax's exponents.
    DEVICE float factor() const {
        return late_scaled<Scores>(Scores::factor(args), shared.scales) * Softmax::per_logit;
    }

    // One bit for each of `count` columns from `column`, which may span both runs of keys.
    DEVICE u32 kept(int row, int tile, int column, int count) const {
        const int first = key(tile, column), seam = shared.tile.sequence.keys.real.count[0] - first;
        u32 bits = 0;
        NO_UNROLL for (int n = 0, end; n < count; n = end) {
            end = n < seam ? lesser(seam, count) : count;
            bits |= Dropout::kept(args, shared.rows[row], position(first + n), end - n) << n;
        }
        return bits;
    }

    // The row's place in this split's part of the outputs, or a negative number.
    DEVICE i64 result_index(int row) const {
        const i64 index = shared.rows[row].index;
        return index < 0 ? index : index + shared.job.y() * args.part_rows;
    }

    // For the `team` that shares a row, after its last tile; one of them `reports` its statistics.
    // Returns what the row's weighted sum must be multiplied by.
    template <int team> DEVICE float finish(int row, Softmax softmax, bool reports) const {
        const i64 index = result_index(row);
        if (reports && index >= 0 && args.row_max)
            args.row_max[index] = softmax.top_logit();
        softmax.total = reduce<team>(softmax.total, Sum());
        float gain = Dropout::gain(args) * shared.scales.v;
        // The sink counts once, so only the first split has it.
        if (shared.job.y() == 0 && shared.rows[row].sink != minus_infinity()) {
            const float sink = __fmul_rn(shared.rows[row].sink, Softmax::per_logit);
            gain *= softmax.raise_top(sink);
            softmax.add(sink, 1.0f);
        }
        if (reports && index >= 0 && args.lse)
            args.lse[index] = softmax.log_sum();
        return softmax.total == 0.0f ? 0.0f : gain / softmax.total;
    }
};
