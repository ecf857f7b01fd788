// An operand of attention as codes under one scale. Config: Out, and see quantise_rows.cuh.
#pragma once
#include "quantise_rows.cuh"

template <class C> DEVICE void quantise(const QuantiseArgs &args) {
    if (thread_in_grid() >= args.pieces)
        return;
    const RowPiece at(args, thread_in_grid(), args.tokens.held_queries);
    const TokenRow row(args, at.entry, at.row);
    const i64 first = row.start + at.piece * C::run;
    const float inverse = 1 / __ldg(args.scale);
    float values[C::run];
    load_shown<C>(args, row.hidden, first, values);
    Pack<u8, C::run> codes = {};
    UNROLL for (int i = 0; i < C::run; i += 2) {
        const float next = values[lesser(i + 1, C::run - 1)];
        codes.words[i / 4] |= fp8_pair<typename C::Out>(values[i] * inverse, next * inverse)
                              << i % 4 * 8;
    }
    u8 *const to = static_cast<u8 *>(args.y) + first;
    if constexpr (C::run == 1)
        *to = u8(codes.words[0]);
    else
        codes.store(to);
}
