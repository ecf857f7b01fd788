// What the kernels of attention's backward pass share: tables of a tile's queries and keys, the
// walk through the tiles, and the gradient of each pair. Goal says what the rows and columns are.
//
// Config: T, Out, tile_rows, tile_columns, and the hooks Goal, Scores, Dropout and Rounding.
#pragma once
#include "attention_goals.cuh"
#include "attention_rounding.cuh"
#include "attention_tiles.cuh"

// An array for each field, so that neighbouring queries lie in different banks. A query that gives
// nothing has source -1, reads as zeros, and sees no key.
template <class C, int count> struct QueryTable {
    alignas(16) typename C::Scores::Row scores[count];
    alignas(16) float lses[count], deltas[count];
    alignas(16) Positions visible[count];
    alignas(16) typename C::Dropout::Row dropout[count];
    int sources[count]; // Rows of q and dout.
};

// Their positions follow each other. One that is masked or not here has source -1.
template <int count> struct KeyTable {
    int sources[count]; // Rows of k and v.
    int first_position;
};

// `ring` counts the tiles that have tables at one time. While one is worked on, the next is loaded,
// and the tables of a third are made.
template <class C, int ring = 3, class Job = OwnBlock> struct BackwardBlock {
    using Goal = typename C::template Goal<C>;
    using Scores = typename C::Scores;
    using Dropout = typename C::Dropout;
    using Rounding = typename C::Rounding;
    using Exponents = SoftmaxExponents<Scores::unbounded>;
    static constexpr bool keeps_keys = Goal::keeps_keys, mixes_forms = false;
    static constexpr int queries = keeps_keys ? C::tile_columns : C::tile_rows;
    static constexpr int keys = keeps_keys ? C::tile_rows : C::tile_columns;
    static constexpr int planners = lesser(C::threads, Job::planners);
    static_assert(queries <= planners && keys <= planners);

    // A block that plans for itself draws a tile's dropout only after the last but one is done.
    static constexpr int draws = is_same<Job, OwnBlock> ? 2 : ring;
    using Queries = QueryTable<C, queries>;
    using Keys = KeyTable<keys>;
    using Kept = u32[keys / 16][Dropout::present ? queries : 1]; // A bit for each of 16 keys.

    // Registers are scarce, so what the whole block knows is kept in shared memory.
    struct Shared {
        Queries queries[keeps_keys ? ring : 1];
        Keys keys[keeps_keys ? 1 : ring];
        Kept kept[draws];
        int result_rows[C::tile_rows];
        Goal goal;
        Round round;
        int first_tile, tiles; // This split's.
        Job job;
        typename Rounding::Scales scales;
    };

    const BackwardArgs &args;
    Shared &shared;

    // For all the threads that plan the job.
    DEVICE void set_up(Job job = {}) const {
        if (threadIdx.x == 0) {
            shared.job = job;
            shared.scales = Rounding::load_scales(args.attention);
            shared.goal.find(args, job.x());
        }
        Job::meet();
        if constexpr (!Goal::sums_logits) {
            if (threadIdx.x < C::tile_rows)
                shared.result_rows[threadIdx.x] = int(shared.goal.result_row(args, threadIdx.x));
        }
        Job::meet();
    }

    DEVICE Queries &queries_of(int tile) const {
        return shared.queries[keeps_keys ? u32(tile) % ring : 0];
    }
    DEVICE Keys &keys_of(int tile) const {
        return shared.keys[keeps_keys ? 0 : u32(tile) % ring];
    }
    DEVICE int row_source(int row) const {
        return (keeps_keys ? keys_of(0).sources : queries_of(0).sources)[row];
    }
    DEVICE const int &column_source(int tile, int column) const {
        return (keeps_keys ? queries_of(tile).sources : keys_of(tile).sources)[column];
    }

    DEVICE int tiles() const {
        return Job::agreed(shared.tiles);
    }

    DEVICE Operands operands(bool of_keys, int) const {
        const AttentionArgs &a = args.attention;
        return of_keys ? Operands{a.k, a.v, a.value_pitch}
                       : Operands{a.q, args.dout, a.value_width};
    }
    DEVICE int key_width() const {
        return args.attention.key_width;
    }
    DEVICE int value_width() const {
        return args.attention.value_width;
    }
    // What the sums of the scores' gradients, and of the weights, are to be multiplied by.
    DEVICE float scale() const {
        const auto &scales = shared.scales;
        return args.attention.scale * scales.ds * (keeps_keys ? scales.q : scales.k);
    }
    DEVICE float gain() const {
        return Dropout::gain(args.attention) * (shared.scales.dout / Rounding::weight_scale);
    }

    // Takes a kernel through all the block's tiles.
    template <class Kernel> DEVICE void walk(Kernel &kernel) const {
        NO_UNROLL for (int round = Job::y() % args.round_splits; round < args.rounds;
                       round += args.round_splits) {
            if (start_round(round))
                walk_tiles(*this, kernel);
        }
    }

    // Makes the table of the rows. False if the round gives nothing.
    DEVICE bool start_round(int index) const {
        Job::meet();
        if (threadIdx.x == 0) {
            shared.round.tiles = 0;
            shared.goal.plan(args, index, shared.round);
            shared.first_tile = shared.job.y() / args.round_splits;
            shared.tiles = ceil_div(shared.round.tiles - shared.first_tile, args.tile_splits);
        }
        Job::meet();
        if (tiles() <= 0)
            return false;
        publish<keeps_keys>(0, fetch<keeps_keys>(0, true));
        return Job::meet_any(threadIdx.x < C::tile_rows && row_source(threadIdx.x) >= 0);
    }

    // Loads that are in flight while the block does other work.
    struct Fetched {
        float lse, delta;
        int usable;
    };

    DEVICE Fetched fetch_column(int tile) const {
        return fetch<!keeps_keys>(tile, tile < shared.tiles);
    }
    DEVICE void publish_column(int tile, const Fetched &fetched) const {
        if (tile < shared.tiles)
            publish<!keeps_keys>(tile, fetched);
    }

    // The block draws a tile's dropout together, so that every Philox block is made once, however
    // the pairs lie in the registers.
    DEVICE void draw(int tile) const {
        if constexpr (Dropout::present) {
            NO_UNROLL for (u32 i = threadIdx.x; i < keys / 16 * queries; i += planners) {
                const int piece = i / queries, query = i % queries;
                const int first = keys_of(tile).first_position + 16 * piece;
                const Positions visible = queries_of(tile).visible[query];
                if (visible.begin < first + 16 && visible.end > first)
                    shared.kept[u32(tile) % draws][piece][query] =
                        Dropout::kept(args.attention, queries_of(tile).dropout[query], first, 16);
            }
        }
    }

    // Of some rows of a tile, by all its columns. A whole warp asks together.
    template <int rows> DEVICE Coverage coverage(int tile, int first_row) const {
        constexpr int query_count = keeps_keys ? queries : rows,
                      key_count = keeps_keys ? rows : keys;
        const int first_query = keeps_keys ? 0 : first_row, first_key = keeps_keys ? first_row : 0;
        const int begin = keys_of(tile).first_position + first_key, end = begin + key_count;
        bool any_query = false, any_key = false, all = true;
        UNROLL for (int i = 0; i < query_count; i += 32) {
            const Positions visible =
                queries_of(tile).visible[first_query + i + lane_index() % query_count];
            any_query |= (visible.begin < end) & (visible.end > begin);
            all &= (visible.begin <= begin) & (visible.end >= end);
        }
        UNROLL for (int i = 0; i < key_count; i += 32) {
            const bool usable =
                keys_of(tile).sources[first_key + i + lane_index() % key_count] >= 0;
            any_key |= usable;
            all &= usable;
        }
        if (__all_sync(all_lanes, all))
            return Coverage::full;
        return __any_sync(all_lanes, any_query) & __any_sync(all_lanes, any_key) ? Coverage::partial
                                                                                 : Coverage::none;
    }

    // One query and one key. Their products go through `prepare`, `hide` and `finish`.
    struct Pair {
        const AttentionArgs &args;
        const Queries &queries;
        const Keys &keys;
        const Kept &kept;
        const typename Rounding::Scales &scales;
        int query;
        Spot key;

        // From q . k to the score, and from dout . v to the factor between a weight and its
        // gradient.
        DEVICE void prepare(float &score, float &gradient) const {
            const float gain =
                Dropout::gain(args) * (scales.dout * scales.v * per_gradient(scales));
            gradient = dropped(gradient) * gain - queries.deltas[query];
            float past_softcap = gradient;
            score = Scores::score(args, early_scaled<Scores>(score, scales), queries.scores[query],
                                  keys.first_position + key.index(), reaches(), past_softcap);
            if constexpr (!Goal::sums_logits)
                gradient = past_softcap;
        }

        // Only needed where the coverage is not full.
        DEVICE void hide(float &score) const {
            score = reaches() & (keys.sources[key.index()] >= 0) ? score : minus_infinity();
        }

        // To the weight after dropout, and the score's gradient. They lack the gain and the scale.
        DEVICE void finish(float &score, float &gradient) const {
            const float factor =
                late_scaled<Scores>(Scores::factor(args), scales) * Exponents::per_logit;
            const float weight = Exponents::power(fmaf(score, factor, -queries.lses[query]));
            score = Rounding::weight(dropped(weight) * Rounding::weight_scale);
            gradient *= weight;
            if constexpr (!Goal::sums_logits)
                gradient = Rounding::gradient(gradient);
        }

        DEVICE bool reaches() const {
            const Positions visible = queries.visible[query];
            const int from = keys.first_position + key.within;
            return (16 * key.piece + from >= visible.begin) & (16 * key.piece + from < visible.end);
        }

        DEVICE float dropped(float value) const {
            if constexpr (Dropout::present)
                return kept[key.piece][query] >> key.within & 1 ? value : 0.0f;
            return value;
        }
    };

    DEVICE Pair pair(int tile, Spot row, Spot column) const {
        return {args.attention,
                queries_of(tile),
                keys_of(tile),
                shared.kept[u32(tile) % draws],
                shared.scales,
                (keeps_keys ? column : row).index(),
                keeps_keys ? row : column};
    }

    // Where a row's gradients go, or -1.
    DEVICE int result_row(int row) const {
        return shared.result_rows[row];
    }

    static DEVICE int result_pitch(int width) {
        return width;
    }

    DEVICE void write_bias(int row, int column, float sum) const {
        const i64 index = shared.goal.result_index(args, row, column);
        if (index >= 0)
            part_of(args.results[0])[index] = sum;
    }

  private:
    // From a score's gradient to its code. That of a logit is not rounded.
    static DEVICE float per_gradient(const typename Rounding::Scales &scales) {
        return Goal::sums_logits ? 1.0f : scales.per_ds;
    }

    // With `publish`, this makes a tile's table, in which each thread has one entry.
    template <bool of_keys> DEVICE Fetched fetch(int tile, bool exists) const {
        const int index = of_keys == keeps_keys ? 0 : shared.first_tile + tile * args.tile_splits;
        if (!exists || threadIdx.x >= (of_keys ? keys : queries))
            return {0, 0, 1};
        if constexpr (of_keys)
            return describe_key(keys_of(tile), shared.round.keys.begin + index * keys);
        else
            return describe_query(queries_of(tile),
                                  shared.goal.query(args, shared.round, index, threadIdx.x));
    }

    template <bool of_keys> DEVICE void publish(int tile, const Fetched &fetched) const {
        if constexpr (of_keys) {
            if (!fetched.usable)
                keys_of(tile).sources[threadIdx.x] = -1;
        } else if (threadIdx.x < queries) {
            Queries &table = queries_of(tile);
            const bool gives = fetched.lse != minus_infinity();
            table.lses[threadIdx.x] = gives ? fetched.lse * Exponents::per_logit : 0.0f;
            table.deltas[threadIdx.x] = gives ? fetched.delta * per_gradient(shared.scales) : 0.0f;
            if (!gives) {
                table.sources[threadIdx.x] = -1;
                table.visible[threadIdx.x] = {};
            }
        }
    }

    DEVICE Fetched describe_key(Keys &table, int first_position) const {
        const AttentionArgs &a = args.attention;
        const Sequence &sequence = shared.round.sequence;
        const int position = first_position + threadIdx.x;
        const int key = token_at(sequence.keys.real, position);
        if (threadIdx.x == 0)
            table.first_position = first_position;
        if (key < 0 || position >= shared.round.keys.end)
            return {0, 0, 0};
        table.sources[threadIdx.x] =
            int(row_of_token(a.keys, sequence.index, sequence.keys, key)) + shared.round.kv_head;
        return {0, 0, a.key_mask ? mask_of(a, sequence, key) : 1};
    }

    DEVICE Fetched describe_query(Queries &table, QueryHead query) const {
        if (query.token < 0)
            return {minus_infinity()};
        const AttentionArgs &a = args.attention;
        const Sequence &sequence = shared.round.sequence;
        const int source =
            int(row_of_token(a.queries, sequence.index, sequence.queries, query.token)) +
            query.head;
        const QueryPlace place = place_query(a, sequence, query.token, query.head);
        const Positions visible = Scores::visible(a, place.diagonal);
        table.sources[threadIdx.x] = source;
        table.visible[threadIdx.x] = {visible.begin, lesser(visible.end, sequence.keys.length)};
        table.scores[threadIdx.x] = Scores::describe(a, place);
        table.dropout[threadIdx.x] = Dropout::describe(a, place);
        return {__ldg(args.lse + source), __ldg(args.delta + source)};
    }
};
