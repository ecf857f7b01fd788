// The hook `Goal`: which gradient a block of attention's backward pass makes, and from which pairs.
//
// Each element has one owner, so nothing is added atomically. A block *keeps* a tile of tile_rows
// queries or keys, and the others *stream* past it in tiles of tile_columns. It works in *rounds*,
// each within one KV head of one sequence.
#pragma once
#include "attention_weights.cuh"

using BackwardArgs = weft_cuda_backward_args;

struct Round {
    Sequence sequence;
    int kv_head;
    // Row r of the queries is head first_head + r % heads of token r / heads.
    int first_head, heads, first_row, end_row;
    Positions keys; // Some may be held elsewhere.
    int tiles;      // Of those that stream.
};

// One head of a real query, or none if the token is negative.
struct QueryHead {
    int token, head;
};

DEVICE QueryHead query_in_row(const Round &round, int row) {
    if (row >= round.end_row)
        return {-1};
    return {int(u32(row) / round.heads), int(round.first_head + u32(row) % round.heads)};
}

// Gives a round, which has its sequence, the queries of some heads that see any of `keys`.
template <class C>
DEVICE void plan_for_keys(const AttentionArgs &args, int kv_head, int first_head, int heads,
                          Positions keys, Round &round) {
    const Positions seeing = C::Scores::seeing(args, round.sequence.diagonal(), keys);
    round.kv_head = kv_head;
    round.first_head = first_head;
    round.heads = heads;
    round.first_row = tokens_before(round.sequence.queries.real, seeing.begin) * heads;
    round.end_row = tokens_before(round.sequence.queries.real, seeing.end) * heads;
    round.keys = keys;
    round.tiles = ceil_div(round.end_row - round.first_row, C::tile_columns);
}

// dq. The rows are those of the forward pass, and each run of keys is a round.
template <class C> struct QueryGoal {
    static constexpr bool keeps_keys = false, sums_logits = false;
    TokenTile<false, C::tile_rows> tile;
    int kv_head;

    DEVICE void find(const BackwardArgs &args, u32 block) {
        const AttentionArgs &a = args.attention;
        // Late queries see the most keys, so they start first.
        const BandOrder order(block, a.kv_streams, a.row_tiles);
        kv_head = order.inner % a.kv_heads;
        tile.find(a, order.inner / a.kv_heads, a.row_tiles - 1 - order.outer, a.group);
    }

    DEVICE i64 result_row(const BackwardArgs &args, int row) const {
        const AttentionArgs &a = args.attention;
        if (tile.first_row + row >= tile.end_row)
            return -1;
        const u32 index = u32(tile.first_row) + row;
        return row_of_token(a.queries, tile.sequence.index, tile.sequence.queries,
                            index / a.group) +
               kv_head * a.group + index % a.group;
    }

    // `round` comes without tiles.
    DEVICE void plan(const BackwardArgs &args, int run, Round &round) const {
        const AttentionArgs &a = args.attention;
        const Sequence &sequence = tile.sequence;
        const i64 end = lesser<i64>(lesser(tile.first_row + C::tile_rows, tile.end_row),
                                    size_of(sequence.queries.real) * a.group);
        if (tile.first_row >= end)
            return;
        auto seen_by = [&](i64 row) {
            const int position = position_of(sequence.queries.real, u32(row) / a.group);
            return C::Scores::visible(a, position + sequence.diagonal());
        };
        const Share &held = sequence.keys.real;
        const int start = held.start[run], limit = start + held.count[run];
        const Positions keys = {clamped(seen_by(tile.first_row).begin, start, limit),
                                clamped(seen_by(end - 1).end, start, limit)};
        round = {sequence,
                 kv_head,
                 kv_head * a.group,
                 a.group,
                 int(tile.first_row),
                 int(end),
                 keys,
                 ceil_div(keys.end - keys.begin, C::tile_columns)};
    }

    DEVICE QueryHead query(const BackwardArgs &, const Round &round, int, int row) const {
        return query_in_row(round, round.first_row + row);
    }
};

// dk and dv. The queries of all the heads of a group stream past. Shared keys have a round for
// each sequence, and others only one.
template <class C> struct KeyGoal {
    static constexpr bool keeps_keys = true, sums_logits = false;
    TokenTile<true, C::tile_rows> tile;
    int kv_head;

    DEVICE void find(const BackwardArgs &args, u32 block) {
        const AttentionArgs &a = args.attention;
        // Early keys are seen by the most queries, so they start first.
        const BandOrder order(block, a.kv_streams, a.row_tiles);
        kv_head = order.inner % a.kv_heads;
        tile.find(a, order.inner / a.kv_heads, order.outer, 1);
    }

    DEVICE i64 result_row(const BackwardArgs &args, int row) const {
        if (tile.first_row + row >= tile.end_row)
            return -1;
        return row_of_token(args.attention.keys, tile.sequence.index, tile.sequence.keys,
                            int(tile.first_row) + row) +
               kv_head;
    }

    DEVICE void plan(const BackwardArgs &args, int index, Round &round) const {
        const AttentionArgs &a = args.attention;
        Sequence &sequence = round.sequence;
        sequence = tile.sequence;
        if (args.shares_keys)
            find_sequence(a, index, sequence);
        forget_memory();
        const i64 end = lesser<i64>(lesser(tile.first_row + C::tile_rows, tile.end_row),
                                    size_of(sequence.keys.real));
        if (tile.first_row >= end)
            return;
        const int begin = position_of(sequence.keys.real, int(tile.first_row));
        plan_for_keys<C>(a, kv_head, kv_head * a.group, a.group,
                         {begin, begin + int(end - tile.first_row)}, round);
    }

    DEVICE QueryHead query(const BackwardArgs &, const Round &round, int tile, int column) const {
        return query_in_row(round, round.first_row + tile * C::tile_columns + column);
    }
};

// A tile of dbias: tile_rows positions of keys, by tile_columns of the bias's rows or its only one.
// There is a round for each sequence and KV head that reads it. If the bias has rows, the same
// queries stream past once for each head.
template <class C> struct BiasGoal {
    static constexpr bool keeps_keys = true, sums_logits = true;
    int sequence, head, first_bias_row, first_position;

    DEVICE void find(const BackwardArgs &args, u32 block) {
        const weft_cuda_bias_dims &dims = args.bias;
        const u32 across = ceil_div(dims.keys, C::tile_rows),
                  down = ceil_div(dims.rows, C::tile_columns);
        const u32 matrix = block / across / down;
        *this = {int(matrix / dims.heads), int(matrix % dims.heads),
                 int(block / across % down) * C::tile_columns, int(block % across) * C::tile_rows};
    }

    // Negative outside the bias.
    DEVICE i64 result_index(const BackwardArgs &args, int row, int column) const {
        const weft_cuda_bias_dims &dims = args.bias;
        if (first_position + row >= dims.keys || first_bias_row + column >= dims.rows)
            return -1;
        return ((i64(sequence) * dims.heads + head) * dims.rows + first_bias_row + column) *
                   dims.keys +
               first_position + row;
    }

    DEVICE void plan(const BackwardArgs &args, int index, Round &round) const {
        const AttentionArgs &a = args.attention;
        const bool all_heads = args.bias.heads == 1;
        const int kv_heads = all_heads ? a.kv_heads : 1;
        const int kv_head = all_heads ? index % kv_heads : head / a.group;
        find_sequence(a, sequence + index / kv_heads, round.sequence);
        plan_for_keys<C>(a, kv_head, all_heads ? kv_head * a.group : head, all_heads ? a.group : 1,
                         {first_position, first_position + C::tile_rows}, round);
        if (args.bias.rows > 1) {
            auto rows_before = [&](int bias_row) {
                return queries_before(a, round, bias_row) * round.heads;
            };
            const bool reads = greater(rows_before(first_bias_row), round.first_row) <
                               lesser(rows_before(first_bias_row + C::tile_columns), round.end_row);
            round.tiles = reads ? round.heads : 0;
        }
    }

    DEVICE QueryHead query(const BackwardArgs &args, const Round &round, int tile,
                           int column) const {
        if (args.bias.rows == 1)
            return query_in_row(round, round.first_row + tile * C::tile_columns + column);
        const int token = queries_before(args.attention, round, first_bias_row + column);
        const bool is_here =
            token < queries_before(args.attention, round, first_bias_row + column + 1);
        return {is_here ? token : -1, round.first_head + tile};
    }

  private:
    // The inverse of QueryPlace::bias_row.
    static DEVICE int queries_before(const AttentionArgs &args, const Round &round, int bias_row) {
        const Share &real = round.sequence.queries.real;
        return args.queries.lengths ? tokens_before(real, bias_row)
                                    : lesser(bias_row, size_of(real));
    }
};
