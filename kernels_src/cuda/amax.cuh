// The largest magnitude in each block's runs. Config: see quantise_rows.cuh.
#pragma once
#include "quantise_rows.cuh"

template <class C> DEVICE void amax(const QuantiseArgs &args) {
    float largest = 0;
    NO_UNROLL for (i64 n = thread_in_grid(); n < args.pieces; n += i64(gridDim.x) * C::threads) {
        const RowPiece at(args, n, args.tokens.held_queries);
        const TokenRow row(args, at.entry, at.row);
        float values[C::run];
        load_shown<C>(args, row.hidden, row.start + at.piece * C::run, values);
        largest = largest_size(largest, values);
    }
    largest = reduce<C::threads>(largest, Max());
    if (threadIdx.x == 0)
        static_cast<float *>(args.y)[blockIdx.x] = largest;
}
