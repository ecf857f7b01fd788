// Copies and weighs rows. A warp takes a slot, so a token's slots share its row in the cache.
// Config: T; run, which divides both widths; gated, and then that of gate_gradient.cuh.
#pragma once
#include "gate_gradient.cuh"
#include "moe_args.h"

template <class T, int run> DEVICE float dot_of(const Pack<T, run> &a, const Pack<T, run> &b) {
    float sum = 0;
    UNROLL for (int i = 0; i < run; i++) {
        sum = fmaf(a[i], b[i], sum);
    }
    return sum;
}

template <class T> DEVICE const T *row_at(const void *matrix, i64 row, i64 width) {
    return static_cast<const T *>(matrix) + row * width;
}

// This and the next two return a lane's part of the slot's dot product.
template <class C, class T>
DEVICE float copy_row(const T *x, float weight, const T *partner, T *y, int width) {
    using Run = Pack<T, C::run>;
    constexpr int in_flight = 4, step = 32 * C::run;
    float sum = 0;
    NO_UNROLL for (int first = lane_index() * C::run; first < width; first += in_flight * step) {
        Run runs[in_flight] = {}, partners[in_flight] = {};
        UNROLL for (int k = 0; k < in_flight; k++) {
            if (first + k * step < width) {
                runs[k] = Run::load(x + first + k * step);
                if (partner)
                    partners[k] = Run::stream(partner + first + k * step);
            }
        }
        UNROLL for (int k = 0; k < in_flight; k++) {
            float values[C::run];
            UNROLL for (int i = 0; i < C::run; i++) {
                values[i] = weight * runs[k][i];
            }
            if (first + k * step < width)
                store(y + first + k * step, values);
            sum += dot_of(runs[k], partners[k]);
        }
    }
    return sum;
}

template <class C, class T>
DEVICE float gate_row(const T *x, float weight, const T *partner, T *y, int width) {
    float sum = 0;
    NO_UNROLL for (int pair = lane_index() * C::run; pair < width; pair += 32 * C::run) {
        const auto run = Pack<T, C::run>::load(x + pair);
        float dy[C::run], values[C::run];
        UNROLL for (int i = 0; i < C::run; i++) {
            dy[i] = weight * run[i];
        }
        gate_gradient<C>(partner, y, width, pair, dy, values);
        UNROLL for (int i = 0; i < C::run; i++) {
            sum = fmaf(run[i], values[i], sum);
        }
    }
    return sum;
}

template <class C> DEVICE float spread_slot(const weft_cuda_spread_args &args, int slot, int row) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    const int token = slot / args.top_k;
    const i64 y_width = i64(args.width) << C::gated;
    const T *x = row_at<T>(args.x, args.by_row ? row : token, args.width);
    const T *partner = row_at<T>(args.partner, row, y_width);
    T *y = static_cast<T *>(args.y) + (args.slots ? row : slot) * y_width;
    const float weight = args.weights ? __ldg(args.weights + slot) : 1.0f;
    float sum;
    if constexpr (C::gated)
        sum = gate_row<C>(x, weight, partner, y, args.width);
    else
        sum = copy_row<C>(x, weight, args.dots ? partner : nullptr, y, args.width);
    NO_UNROLL for (int at = lane_index() * C::run; at < args.bias_width; at += 32 * C::run) {
        sum += dot_of(Run::load(row_at<T>(args.dy, token, args.bias_width) + at),
                      Run::load(row_at<T>(args.bias, args.indices[slot] - args.first_expert,
                                          args.bias_width) +
                                at));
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
    // The row of that number is cleared if no slot writes it.
    if (slot < args.filled_rows && (args.slots ? __ldg(args.slots + slot) < 0 : row < 0)) {
        const i64 width = i64(args.width) << C::gated;
        NO_UNROLL for (i64 at = lane_index() * C::run; at < width; at += 32 * C::run) {
            Pack<T, C::run>{}.store(static_cast<T *>(args.y) + slot * width + at);
        }
    }
    if (args.dots && lane_index() == 0)
        args.dots[slot] = dot;
    if (args.ids && lane_index() == 0)
        args.ids[slot] = greater(row, 0);
}
