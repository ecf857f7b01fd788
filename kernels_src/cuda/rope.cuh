// Rotary positions. Config: T, interleaved, inverse, heads_per_thread, and run, which divides the
// width, the start and the number of pairs.
#pragma once
#include "pack.cuh"

DEVICE i64 rope_position(const weft_cuda_rope_args &args, i64 token) {
    i64 at = 0;
    NO_UNROLL for (int axis = args.rank - 1; axis >= 0; axis--) {
        i64 outer = axis == 0 ? 0 : token / args.dims[axis];
        at += (token - outer * args.dims[axis]) * args.strides[axis];
        token = outer;
    }
    return load_index(args.positions, at);
}

// The whole turns are dropped in double precision. What is left of the angle fits a float.
DEVICE void rope_rotation(const weft_cuda_rope_args &args, double position, int pair, float &sine,
                          float &cosine) {
    constexpr double turns_per_radian = 0.15915494309189535;
    double frequency = args.inv_freq ? double(args.inv_freq[pair]) : args.frequencies[pair];
    double turns = position * frequency * turns_per_radian;
    sincospif(2.0f * float(turns - rint(turns)), &sine, &cosine);
    sine *= args.scale;
    cosine *= args.scale;
}

template <class C> DEVICE void rope(const weft_cuda_rope_args &args) {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    const int per_token = args.head_groups * args.slots;
    const i64 token = thread_in_grid() / per_token;
    if (token >= args.tokens)
        return;
    const u32 within = u32(thread_in_grid() - token * per_token);
    const int first_head = within / args.slots * C::heads_per_thread;
    const int heads = lesser<int>(C::heads_per_thread, args.heads - first_head);
    const int pair = within % args.slots * C::run;
    const i64 offset = (token * args.heads + first_head) * args.width;
    const T *x = static_cast<const T *>(args.x) + offset;
    T *y = static_cast<T *>(args.y) + offset;

    if (pair >= args.pairs) {
        const int copied = pair - args.pairs;
        const int channel = copied < args.start ? copied : copied + 2 * args.pairs;
        NO_UNROLL for (int head = 0; head < heads; head++) {
            const i64 at = i64(head) * args.width + channel;
            Run::load(x + at).store(y + at);
        }
        return;
    }

    // Two runs hold the thread's pairs, either side by side or one member in each.
    const int low = args.start + (C::interleaved ? 2 * pair : pair);
    const int high = low + (C::interleaved ? C::run : args.pairs);
    Run runs[C::heads_per_thread][2];
    UNROLL for (int head = 0; head < C::heads_per_thread; head++) {
        const T *row = x + i64(lesser(head, heads - 1)) * args.width;
        runs[head][0] = Run::load(row + low);
        runs[head][1] = Run::load(row + high);
    }

    const double position = (C::inverse ? -1.0 : 1.0) * double(rope_position(args, token));
    float sines[C::run], cosines[C::run];
    UNROLL for (int i = 0; i < C::run; i++) {
        rope_rotation(args, position, pair + i, sines[i], cosines[i]);
    }

    UNROLL for (int head = 0; head < C::heads_per_thread; head++) {
        if (head >= heads)
            break;
        float results[2][C::run];
        UNROLL for (int i = 0; i < C::run; i++) {
            const int at_a = C::interleaved ? 2 * i : i;
            const int at_b = C::interleaved ? 2 * i + 1 : C::run + i;
            const float a = runs[head][at_a / C::run][at_a % C::run];
            const float b = runs[head][at_b / C::run][at_b % C::run];
            results[at_a / C::run][at_a % C::run] = a * cosines[i] - b * sines[i];
            results[at_b / C::run][at_b % C::run] = b * cosines[i] + a * sines[i];
        }
        store(y + i64(head) * args.width + low, results[0]);
        store(y + i64(head) * args.width + high, results[1]);
    }
}
