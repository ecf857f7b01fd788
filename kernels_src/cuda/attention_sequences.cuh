// Which sequence a block works on, and which of its tokens this rank holds.
//
// A *position* is global: it counts from the start of the unsharded sequence. A *token*, be it a
// query or a key, counts those of one sequence that this rank holds, in the order of their
// positions, and then its padding. Only a block's set-up asks whether the sequences are packed, so
// all layouts, ranks and ring steps share their kernels.
#pragma once
#include "base.cuh"

using AttentionArgs = weft_cuda_attention_args;
using Share = weft_cuda_share;
using Side = weft_cuda_side;

DEVICE int size_of(const Share &share) {
    return share.count[0] + share.count[1];
}

DEVICE int position_of(const Share &share, int token) {
    return token + (token < share.count[0] ? share.start[0] : share.start[1] - share.count[0]);
}

DEVICE int tokens_before(const Share &share, int position) {
    return clamped(position, share.start[0], share.start[0] + share.count[0]) - share.start[0] +
           (clamped(position, share.start[1], share.start[1] + share.count[1]) - share.start[1]);
}

// -1 if it is not held here.
DEVICE int token_at(const Share &share, int position) {
    const int token = tokens_before(share, position);
    return token < tokens_before(share, position + 1) ? token : -1;
}

// The queries or the keys of one sequence.
struct Tokens {
    Share real;
    int length;       // On all ranks.
    int first;        // How many packed tokens this rank holds before them.
    int with_padding; // How many it holds up to the next sequence.
};

struct Sequence {
    int index;
    Tokens queries, keys;

    // Of position 0.
    DEVICE int diagonal() const {
        return keys.length - queries.length;
    }
};

// A token's row in a tensor [rows,heads,width], for head 0.
DEVICE i64 row_of_token(const Side &side, int sequence, const Tokens &tokens, int token) {
    return sequence * side.batch_stride + i64(tokens.first + token) * side.stride;
}

DEVICE u8 mask_of(const AttentionArgs &args, const Sequence &sequence, int key) {
    return __ldg(args.key_mask + sequence.index * args.mask_batch_stride + sequence.keys.first +
                 key);
}

// One more packed sequence, of length 0, has the padding after the last.
DEVICE int first_packed_token(const AttentionArgs &args, const Side &side, int b) {
    return b == 0               ? 0
           : b > args.sequences ? size_of(side.held)
                                : tokens_before(side.held, __ldg(side.starts + b));
}

DEVICE bool side_fits(const AttentionArgs &args, const Side &side, int b) {
    if (!side.lengths)
        return side.tokens <= side.longest || b == args.sequences;
    const int next = lesser(b + 1, args.sequences);
    const i64 before = __ldg(side.lengths + b), length = __ldg(side.lengths + next) - before;
    const i64 start = __ldg(side.starts + b), limit = __ldg(side.starts + next);
    return (b > 0 || (before == 0 && start == 0)) && start >= 0 && length >= 0 &&
           length <= side.longest && start + length <= limit && limit <= side.tokens;
}

DEVICE const Side &side_of(const AttentionArgs &args, bool of_keys) {
    return of_keys ? args.keys : args.queries;
}

// The sides take turns, since a producer has few registers.
DEVICE bool is_packed_well(const AttentionArgs &args, int b) {
    bool fits = true;
    NO_UNROLL for (int of_keys = 0; of_keys < 2; of_keys++) {
        fits &= side_fits(args, side_of(args, of_keys), b);
    }
    return fits;
}

DEVICE Tokens find_tokens(const AttentionArgs &args, const Side &side, int b, bool is_real) {
    if (!side.lengths)
        return {side.held, side.tokens, 0, size_of(side.held)};
    Tokens tokens = {{}, 0, first_packed_token(args, side, b)};
    tokens.with_padding = first_packed_token(args, side, b + 1) - tokens.first;
    if (!is_real)
        return tokens;
    tokens.length = __ldg(side.lengths + b + 1) - __ldg(side.lengths + b);
    UNROLL for (int run = 0; run < 2; run++) {
        const int from = side.held.start[run] - __ldg(side.starts + b);
        tokens.real.start[run] = clamped(from, 0, tokens.length);
        tokens.real.count[run] =
            clamped(from + side.held.count[run], 0, tokens.length) - tokens.real.start[run];
    }
    return tokens;
}

// Makes the compiler store what it has, and read again what it needs. That saves registers.
DEVICE void forget_memory() {
    asm volatile("" ::: "memory");
}

// A sequence that is packed wrongly is all padding. `out` is in shared memory.
DEVICE void find_sequence(const AttentionArgs &args, int b, Sequence &out) {
    const bool is_real = args.queries.lengths && b < args.sequences && is_packed_well(args, b);
    out.index = b;
    NO_UNROLL for (int of_keys = 0; of_keys < 2; of_keys++) {
        (of_keys ? out.keys : out.queries) = find_tokens(args, side_of(args, of_keys), b, is_real);
    }
}

// A block's tile of the queries or of the keys, where each token has `per_token` rows. It lies in
// one run of one sequence, so that its positions follow each other.
template <bool of_keys, int tile_rows> struct TokenTile {
    Sequence sequence;
    i64 first_row, end_row; // The end is that of the run.

    // For one thread, with the tile in shared memory.
    DEVICE void find(const AttentionArgs &args, int batch, int tile, int per_token) {
        const Side &side = side_of(args, of_keys);
        find_sequence(args, side.lengths ? search(args, side, tile, per_token) : batch, sequence);
        const Tokens &tokens = of_keys ? sequence.keys : sequence.queries;
        const i64 seam = tokens.real.count[1] ? i64(tokens.real.count[0]) * per_token : 0;
        const i64 into_second = i64(tile) - (seam + tile_rows - 1) / tile_rows;
        first_row = into_second < 0 ? i64(tile) * tile_rows : seam + into_second * tile_rows;
        end_row = into_second < 0 ? seam : i64(tokens.with_padding) * per_token;
    }

  private:
    // Returns a packed tile's sequence, and makes `tile` count from its start. Sequence b has the
    // tiles from b + (its first row) / tile_rows on, and one later past the end of the first run.
    // That leaves room for its rows without a sum over the sequences before it.
    static DEVICE int search(const AttentionArgs &args, const Side &side, int &tile,
                             int per_token) {
        // There are more tiles than sequences, so all are checked, whatever the search visits.
        if (tile < greater(args.sequences, 1) && !is_packed_well(args, tile))
            raise_fault(args.fault, tile);
        int b = 0, start = 0;
        NO_UNROLL for (int last = args.sequences; b < last;) {
            const int middle = last - (last - b) / 2;
            const int token = first_packed_token(args, side, middle);
            const i64 first =
                middle + i64(token) * per_token / tile_rows + (token > side.held.count[0]);
            if (first <= tile) {
                b = middle;
                start = int(first);
            } else {
                last = middle - 1;
            }
        }
        tile -= start;
        return b;
    }
};
