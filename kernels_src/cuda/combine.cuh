// Gives each token the weighted sum of its rows, in the order of its slots.
// Config: T, Out and run, which divides the width and the pitches.
#pragma once
#include "pack.cuh"

template <class C> DEVICE void combine(const weft_cuda_combine_args &args) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    constexpr int in_flight = 4;
    const i64 token = thread_in_grid() / args.row_runs;
    const int column = int(thread_in_grid() - token * args.row_runs) * C::run;
    if (token >= args.tokens)
        return;

    float totals[C::run] = {};
    const i64 end = (token + 1) * args.top_k;
    NO_UNROLL for (i64 first = token * args.top_k; first < end; first += in_flight) {
        int rows[in_flight];
        UNROLL for (int t = 0; t < in_flight; t++) {
            rows[t] = first + t < end ? __ldg(args.rows + first + t) : -1;
        }
        Run runs[in_flight] = {};
        float weights[in_flight] = {};
        UNROLL for (int t = 0; t < in_flight; t++) {
            if (rows[t] >= 0 && rows[t] < args.x_rows) {
                runs[t] = Run::stream(static_cast<const T *>(args.x) + i64(rows[t]) * args.x_pitch +
                                      column);
                weights[t] = args.weights ? __ldg(args.weights + first + t) : 1.0f;
            } else if (rows[t] != -1 && args.fault) {
                raise_fault(args.fault, rows[t]);
            }
        }
        UNROLL for (int t = 0; t < in_flight; t++) {
            UNROLL for (int i = 0; i < C::run; i++) {
                totals[i] = fmaf(weights[t], runs[t][i], totals[i]);
            }
        }
    }
    store(static_cast<typename C::Out *>(args.y) + token * args.y_pitch + column, totals);
}
