// What the kernels of attention's backward pass share: tables of a tile's queries and keys, the
// walk through the tiles, and the gradient of each pair. Goal says what the rows and columns are.
//
// Config: T, tile_rows, tile_columns, and the hooks Goal, Scores and Dropout.
#pragma once
#include "attention_goals.cuh"
#include "attention_tiles.cuh"

// An array for each field, so that neighbouring queries lie in different banks. A query that gives
// nothing has source -1, reads as zeros, and sees no key.
template <class C, int count> struct QueryTable {
    struct alignas(8) Statistics {
        float lse, delta;
    };
    alignas(16) typename C::Scores::Row scores[count];
    alignas(16) Statistics statistics[count];
    alignas(16) Positions visible[count];
    alignas(16) typename C::Dropout::Row dropout[count];
    int sources[count]; // Rows of q and dout.
};

// Their positions follow each other. One that is masked or not here has source -1.
template <int count> struct KeyTable {
    int sources[count]; // Rows of k and v.
    int first_position;
};

template <class C> struct BackwardBlock {
    using Goal = typename C::template Goal<C>;
    using Scores = typename C::Scores;
    using Dropout = typename C::Dropout;
    using Exponents = SoftmaxExponents<Scores::unbounded>;
    static constexpr bool keeps_keys = Goal::keeps_keys, mixes_forms = false;
    static constexpr int queries = keeps_keys ? C::tile_columns : C::tile_rows;
    static constexpr int keys = keeps_keys ? C::tile_rows : C::tile_columns;
    static_assert(queries <= C::threads && keys <= C::threads);

    // While one tile is worked on, the next is loaded, and the tables of a third are made.
    static constexpr int ring = 3;
    using Queries = QueryTable<C, queries>;
    using Keys = KeyTable<keys>;
    using Kept = u32[keys / 16][Dropout::present ? queries : 1]; // A bit for each of 16 keys.

    // Registers are scarce, so what the whole block knows is kept in shared memory.
    struct Shared {
        Queries queries[keeps_keys ? ring : 1];
        Keys keys[keeps_keys ? 1 : ring];
        Kept kept[2];
        int result_rows[C::tile_rows];
        Goal goal;
        Round round;
        int first_tile, tiles; // This split's.
    };

    const BackwardArgs &args;
    Shared &shared;

    // The whole block constructs it together.
    DEVICE BackwardBlock(const BackwardArgs &all, Shared &tables) : args(all), shared(tables) {
        const Goal goal = Goal::find(args);
        if (threadIdx.x == 0)
            shared.goal = goal;
        if constexpr (!Goal::sums_logits) {
            if (threadIdx.x < C::tile_rows)
                shared.result_rows[threadIdx.x] = int(goal.result_row(args, threadIdx.x));
        }
        __syncthreads();
    }

    DEVICE Queries &queries_of(int tile) const {
        return shared.queries[keeps_keys ? u32(tile) % ring : 0];
    }
    DEVICE Keys &keys_of(int tile) const {
        return shared.keys[keeps_keys ? 0 : u32(tile) % ring];
    }
    DEVICE const int *row_sources() const {
        return keeps_keys ? keys_of(0).sources : queries_of(0).sources;
    }
    DEVICE const int *column_sources(int tile) const {
        return keeps_keys ? queries_of(tile).sources : keys_of(tile).sources;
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
    DEVICE float scale() const {
        return args.attention.scale;
    }
    DEVICE float gain() const {
        return Dropout::gain(args.attention);
    }

    // Takes a kernel through all the block's tiles. Its `await` holds a barrier, after which
    // nothing older is in use, and what was requested has arrived.
    template <class Kernel> DEVICE void walk(Kernel &kernel) const {
        NO_UNROLL for (int round = blockIdx.y % args.round_splits; round < args.rounds;
                       round += args.round_splits) {
            if (!start_round(round))
                continue;
            kernel.request_rows();
            NO_UNROLL for (int tile = 1 - ring; tile < shared.tiles; tile++) {
                kernel.await(tile);
                if (u32(tile + 1) < shared.tiles) {
                    kernel.request_columns(tile + 1);
                    draw(tile + 1);
                }
                const Fetched fetched = fetch<!keeps_keys>(tile + 2, tile + 2 < shared.tiles);
                if (tile >= 0)
                    kernel.add_tile(tile);
                publish<!keeps_keys>(tile + 2, fetched);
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
        int query;
        Spot key;

        // From q . k to the score, and from dout . v to the factor between a weight and its
        // gradient.
        DEVICE void prepare(float &score, float &gradient) const {
            gradient = dropped(gradient) * Dropout::gain(args) - queries.statistics[query].delta;
            float past_softcap = gradient;
            score = Scores::score(args, score, queries.scores[query],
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
            const float factor = Scores::factor(args) * Exponents::per_logit;
            const float weight =
                Exponents::power(fmaf(score, factor, -queries.statistics[query].lse));
            score = dropped(weight);
            gradient *= weight;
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
                shared.kept[tile & 1],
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
    // Loads that are in flight while the block does other work.
    struct Fetched {
        float lse, delta;
        int usable;
    };

    // Makes the table of the rows. False if the round gives nothing.
    DEVICE bool start_round(int index) const {
        __syncthreads();
        if (threadIdx.x == 0) {
            shared.round = shared.goal.plan(args, index);
            shared.first_tile = blockIdx.y / args.round_splits;
            shared.tiles = ceil_div(shared.round.tiles - shared.first_tile, args.tile_splits);
        }
        __syncthreads();
        if (shared.tiles <= 0)
            return false;
        publish<keeps_keys>(0, fetch<keeps_keys>(0, true));
        return __syncthreads_or(threadIdx.x < C::tile_rows && row_sources()[threadIdx.x] >= 0);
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
            table.statistics[threadIdx.x] = {gives ? fetched.lse * Exponents::per_logit : 0.0f,
                                             gives ? fetched.delta : 0.0f};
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

    // The block draws a tile's dropout together, so that every Philox block is made once, however
    // the pairs lie in the registers.
    DEVICE void draw(int tile) const {
        if constexpr (Dropout::present) {
            NO_UNROLL for (u32 i = threadIdx.x; i < keys / 16 * queries; i += C::threads) {
                const int piece = i / queries, query = i % queries;
                const int first = keys_of(tile).first_position + 16 * piece;
                const Positions visible = queries_of(tile).visible[query];
                if (visible.begin < first + 16 && visible.end > first)
                    shared.kept[tile & 1][piece][query] =
                        Dropout::kept(args.attention, queries_of(tile).dropout[query], first, 16);
            }
        }
    }
};
