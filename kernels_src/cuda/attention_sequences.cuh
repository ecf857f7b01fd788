// The hook `Sequences`: which sequence a block works on, and where its tokens lie.
//
// A *query* counts the tokens of q that this rank holds: those of one sequence, or all packed ones.
// A *row* counts the same, times the query heads of one KV head. No block spans two sequences.
#pragma once
#include "base.cuh"

using AttentionArgs = weft_cuda_attention_args;

struct Span {
    int start, length;
};

// One block's sequence.
struct Sequence {
    int index;
    int diagonal;      // Of position 0.
    Span queries;      // Packed only: its real tokens, among those of all ranks.
    Span keys;         // The start is 0 unless they are packed.
    i64 first_row;     // The block's.
    i64 queries_until; // The first query that is not this sequence's, nor its padding.
};

// A query's place among those of all ranks.
DEVICE i64 unsharded(const AttentionArgs &args, i64 query) {
    return query + (query < args.first_run ? args.shifts[0] : args.shifts[1]);
}

struct BatchedSequences {
    static constexpr bool packed = false;

    static DEVICE Sequence find(const AttentionArgs &args, int batch, int tile, int tile_rows) {
        return {batch, args.diagonal, {}, {0, args.keys}, i64(tile) * tile_rows, args.queries};
    }
    // False for padding.
    static DEVICE bool find_position(const AttentionArgs &args, const Sequence &, i64 query,
                                     int &position) {
        position = int(unsharded(args, query));
        return true;
    }
};

// Sequence b has the tiles from b + (its first row) / tile_rows on. That leaves room for its rows
// and padding, and at most one idle tile, without a sum over the sequences before it. One more
// sequence, of length 0, has the padding after the last.
struct PackedSequences {
    static constexpr bool packed = true;

    static DEVICE Sequence find(const AttentionArgs &args, int, int tile, int tile_rows) {
        const int count = args.packing.sequences;
        // There are more tiles than sequences, so all are checked, whatever the search visits.
        if (threadIdx.x == 0 && tile < count && !read_spans(args, tile).valid)
            raise_fault(args.packing.fault, tile);

        auto first_tile = [&](int b) { return b + first_query(args, b) * args.group / tile_rows; };
        int b = 0;
        NO_UNROLL for (int last = count; b < last;) {
            const int middle = last - (last - b) / 2;
            if (first_tile(middle) <= tile)
                b = middle;
            else
                last = middle - 1;
        }
        const Spans spans = b < count ? read_spans(args, b) : Spans{};
        return {b,
                spans.keys.length - spans.queries.length,
                spans.queries,
                spans.keys,
                first_query(args, b) * args.group + (tile - first_tile(b)) * tile_rows,
                b < count ? first_query(args, b + 1) : args.queries};
    }

    static DEVICE bool find_position(const AttentionArgs &args, const Sequence &sequence, i64 query,
                                     int &position) {
        position = int(unsharded(args, query) - sequence.queries.start);
        return position >= 0 && position < sequence.queries.length;
    }

  private:
    struct Spans {
        bool valid; // Otherwise both are empty.
        Span queries, keys;
    };

    // How many of this rank's queries come before sequence b.
    static DEVICE i64 first_query(const AttentionArgs &args, int b) {
        if (b == 0)
            return 0;
        const i64 start = __ldg(args.packing.queries.starts + b);
        const i64 in_second = start - args.shifts[1] - args.first_run;
        return clamped<i64>(start - args.shifts[0], 0, args.first_run) +
               clamped<i64>(in_second, 0, args.queries - args.first_run);
    }

    static DEVICE bool read_span(const weft_cuda_packed_side &side, int b, Span &span) {
        const i64 before = __ldg(side.lengths + b), length = __ldg(side.lengths + b + 1) - before;
        const i64 start = __ldg(side.starts + b), next = __ldg(side.starts + b + 1);
        span = {int(start), int(length)};
        return (b > 0 || (before == 0 && start == 0)) && start >= 0 && length >= 0 &&
               start + length <= next && next <= side.tokens;
    }

    static DEVICE Spans read_spans(const AttentionArgs &args, int b) {
        const weft_cuda_packing &packing = args.packing;
        Span queries, keys = {0, args.keys};
        const bool valid = read_span(packing.queries, b, queries) &&
                           (!packing.keys.lengths || read_span(packing.keys, b, keys)) &&
                           queries.length <= packing.queries.longest &&
                           keys.length <= packing.keys.longest;
        return valid ? Spans{true, queries, keys} : Spans{};
    }
};
