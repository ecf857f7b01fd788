// An operand of attention, rounded to e4m3 under a power of two for each block. Config: Out,
// along_tokens, and see quantise_rows.cuh.
#pragma once
#include "quantise_rows.cuh"

constexpr int mx_block = WEFT_CUDA_MX_BLOCK;

// Rounding up must not leave the range of Out.
template <class Out> DEVICE float round_in_block(float x, float amax) {
    constexpr float limit = is_same<Out, f16> ? 0x1.ep15f : 0x1.ep127f;
    const float scale = power_above(least_scale<f8e4m3>(amax));
    const float value = round_to_fp8<f8e4m3>(x * (1 / scale)) * scale;
    return value > limit ? limit : value < -limit ? -limit : value;
}

// A piece is a block.
template <class C> DEVICE void round_along_channels(const QuantiseArgs &args) {
    using Out = typename C::Out;
    const RowPiece at(args, thread_in_grid(), args.tokens.held_queries);
    const TokenRow row(args, at.entry, at.row);
    const int head_blocks = ceil_div(args.width, mx_block);
    const int channel = at.piece % head_blocks * mx_block, left = args.width - channel;
    const i64 first = row.start + at.piece / head_blocks * args.width + channel;
    float values[mx_block / C::run][C::run], amax = 0;
    UNROLL for (int n = 0; n < mx_block / C::run; n++) {
        load_shown<C>(args, row.hidden || n * C::run >= left, first + n * C::run, values[n]);
        amax = largest_size(amax, values[n]);
    }
    UNROLL for (int n = 0; n < mx_block / C::run; n++) {
        UNROLL for (int i = 0; i < C::run; i++) {
            values[n][i] = round_in_block<Out>(values[n][i], amax);
        }
        if (n * C::run < left)
            store(static_cast<Out *>(args.y) + first + n * C::run, values[n]);
    }
}

DEVICE bool continues_block(const QuantiseArgs &args, int token) {
    if (token == 0 || token == args.tokens.queries.held.count[0] ||
        token >= args.tokens.held_queries)
        return false;
    const int position = position_in_sequence(args, token);
    return position > 0 && position % mx_block &&
           position_in_sequence(args, token - 1) == position - 1;
}

// A run of channels of the tokens [first, end), read twice.
template <class C>
DEVICE void round_tokens(const QuantiseArgs &args, const RowPiece &at, int first, int end) {
    using Out = typename C::Out;
    float values[C::run], amax[C::run] = {};
    NO_UNROLL for (int token = first; token < end; token++) {
        const TokenRow row(args, at.entry, token);
        load_shown<C>(args, row.hidden, row.start + at.piece * C::run, values);
        UNROLL for (int i = 0; i < C::run; i++) {
            amax[i] = fmaxf(amax[i], fabsf(values[i]));
        }
    }
    NO_UNROLL for (int token = first; token < end; token++) {
        const TokenRow row(args, at.entry, token);
        load_shown<C>(args, row.hidden, row.start + at.piece * C::run, values);
        UNROLL for (int i = 0; i < C::run; i++) {
            values[i] = round_in_block<Out>(values[i], amax[i]);
        }
        store(static_cast<Out *>(args.y) + row.start + at.piece * C::run, values);
    }
}

// A piece is a run of channels of the blocks that start within `mx_block` tokens.
template <class C> DEVICE void round_along_tokens(const QuantiseArgs &args) {
    const int tokens = args.tokens.held_queries;
    const RowPiece at(args, thread_in_grid(), ceil_div(tokens, mx_block));
    int end = at.row * mx_block;
    while (continues_block(args, end))
        end++;
    while (end < lesser((at.row + 1) * mx_block, tokens)) {
        const int first = end++;
        while (continues_block(args, end))
            end++;
        round_tokens<C>(args, at, first, end);
    }
}

template <class C> DEVICE void quantise_blocks(const QuantiseArgs &args) {
    if (thread_in_grid() >= args.pieces)
        return;
    if constexpr (C::along_tokens)
        round_along_tokens<C>(args);
    else
        round_along_channels<C>(args);
}
