// Copies and weighs rows. A warp takes a slot, so a token's slots share its row in the cache.
// Config: T and run, which divides both widths.
#pragma once
#include "moe_args.h"
#include "pack.cuh"

template <class T, int run> DEVICE float dot_of(const Pack<T, run> &a, const Pack<T, run> &b) {
    float sum = 0;
    UNROLL for (int i = 0; i < run; i++) {
        sum = fmaf(a[i], b[i], sum);
    }
    return sum;
}

template <class T> DEVICE const T *row_at(const void *matrix, i64 row, int width) {
    return static_cast<const T *>(matrix) + row * width;
}

// Returns this lane's part of the slot's dot product.
template <class C> DEVICE float spread_slot(const weft_cuda_spread_args &args, int slot, int row) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    constexpr int in_flight = 4, step = 32 * C::run;
    const int token = slot / args.top_k;
    const T *x = row_at<T>(args.x, args.by_row ? row : token, args.width);
    const T *partner = row_at<T>(args.partner, row, args.width);
    T *y = static_cast<T *>(args.y) + i64(args.slots ? row : slot) * args.width;
    const float weight = args.weights ? __ldg(args.weights + slot) : 1.0f;
    float sum = 0;
    NO_UNROLL for (int first = lane_index() * C::run; first < args.width;
                   first += in_flight * step) {
        Run runs[in_flight] = {}, partners[in_flight] = {};
        UNROLL for (int k = 0; k < in_flight; k++) {
            if (first + k * step < args.width) {
                runs[k] = Run::load(x + first + k * step);
                if (args.dots)
                    partners[k] = Run::stream(partner + first + k * step);
            }
        }
        UNROLL for (int k = 0; k < in_flight; k++) {
            float values[C::run];
            UNROLL for (int i = 0; i < C::run; i++) {
                values[i] = weight * runs[k][i];
            }
            if (first + k * step < args.width)
                store(y + first + k * step, values);
            sum += dot_of(runs[k], partners[k]);
        }
    }
    NO_UNROLL for (int at = lane_index() * C::run; at < args.bias_width; at += step) {
        sum += dot_of(Run::load(row_at<T>(args.dy, token, args.bias_width) + at),
                      Run::load(row_at<T>(args.bias, args.indices[slot], args.bias_width) + at));
    }
    return sum;
}

template <class C> DEVICE void moe_spread(const weft_cuda_spread_args &args) {
    using T = typename C::T;
    if (thread_in_grid() / 32 >= args.slot_count)
        return;
    const int slot = int(thread_in_grid() / 32);
    int row = __ldg(args.rows + slot);
    if (row < -1 || row >= args.row_count) {
        raise_fault(args.fault, row);
        row = -1;
    }
    const float dot = reduce<32>(row >= 0 ? spread_slot<C>(args, slot, row) : 0.0f, Sum());
    if (args.slots ? __ldg(args.slots + slot) < 0 : row < 0) { // No slot writes that row.
        NO_UNROLL for (int at = lane_index() * C::run; at < args.width; at += 32 * C::run) {
            Pack<T, C::run>{}.store(static_cast<T *>(args.y) + i64(slot) * args.width + at);
        }
    }
    if (args.dots && lane_index() == 0)
        args.dots[slot] = dot;
    if (args.ids && lane_index() == 0)
        args.ids[slot] = greater(row, 0);
}
