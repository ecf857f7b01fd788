// Reading an operand of attention, without the tokens that it hides. Config: In, and a run that
// divides the width.
#pragma once
#include "fp8.cuh"
#include "quantise_args.h"
#include "tokens.cuh"

using QuantiseArgs = weft_cuda_quantise_args;

// A token's position in its sequence, or -1 for padding.
DEVICE int position_in_sequence(const QuantiseArgs &args, int token) {
    const QueryKeys keys = find_query(args.tokens, 0, token);
    return keys.is_real ? keys.causal_end - 1 - keys.all.begin : -1;
}

struct TokenRow {
    i64 start;
    bool hidden;

    DEVICE TokenRow(const QuantiseArgs &args, int entry, int token)
        : start(query_row(args.tokens, entry, token) * args.row_elements),
          hidden(position_in_sequence(args, token) < 0 ||
                 (args.mask && !__ldg(args.mask + i64(entry) * args.tokens.held_queries + token))) {
    }
};

// Where a piece is, if each entry of the batch has `rows` of them.
struct RowPiece {
    int entry, row, piece;

    DEVICE RowPiece(const QuantiseArgs &args, i64 number, int rows) {
        const i64 whole_rows = number / args.row_pieces;
        piece = number - whole_rows * args.row_pieces;
        entry = whole_rows / rows;
        row = whole_rows - i64(entry) * rows;
    }
};

// Infinities become NaN.
template <class C>
DEVICE void load_shown(const QuantiseArgs &args, bool hidden, i64 at, float (&values)[C::run]) {
    using In = typename C::In;
    Pack<In, C::run> pack = {};
    if (!hidden)
        pack = pack.load(static_cast<const In *>(args.x) + at);
    UNROLL for (int i = 0; i < C::run; i++) {
        values[i] = pack[i] + (pack[i] - pack[i]);
    }
}

template <int count> DEVICE float largest_size(float so_far, const float (&values)[count]) {
    UNROLL for (int i = 0; i < count; i++) {
        so_far = fmaxf(so_far, fabsf(values[i]));
    }
    return so_far;
}
