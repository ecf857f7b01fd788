// Adds the gradients of slots to those of their keys. Integer atomics group the entries by key, in
// any order; each group is then sorted, so the floats are always added in the same one.
// Config: run, which divides both widths.
#pragma once
#include "pack.cuh"
#include "sparse_args.h"

using CollectArgs = weft_cuda_collect_args;

// One thread's run of channels in one row of dk and dv, which lie side by side in an entry.
template <int run> struct Channels {
    int row, column;

    DEVICE explicit Channels(const CollectArgs &args) {
        const int runs = (args.key_width + args.value_width) / run;
        const i64 whole = thread_in_grid() / runs;
        row = int(lesser<i64>(whole, args.keys));
        column = int(thread_in_grid() - whole * runs) * run;
    }

    // Null if that gradient is not wanted.
    DEVICE float *of_key(const CollectArgs &args, i64 key) const {
        if (column < args.key_width)
            return args.dk ? args.dk + key * args.key_width + column : nullptr;
        return args.dv ? args.dv + key * args.value_width + column - args.key_width : nullptr;
    }
};

template <int run> DEVICE void clear_keys(const CollectArgs &args) {
    const Channels<run> mine(args);
    if (mine.row == args.keys)
        return;
    if (mine.column == 0)
        args.counts[mine.row] = 0;
    if (float *to = mine.of_key(args, mine.row))
        floats_at<run>(to) = {};
}

// The steps in which a thread has one entry. They leave the counts at zero for the next batch.
DEVICE void sort_entries(const CollectArgs &args) {
    const int entry = int(thread_in_grid());
    if (args.step == WEFT_CUDA_COLLECT_COUNT && entry == 0)
        args.totals[0] = args.totals[1] = 0;
    const int key = entry < args.entry_count ? __ldg(args.chosen + entry) : -1;
    if (key < 0)
        return;
    if (args.step == WEFT_CUDA_COLLECT_COUNT) {
        args.tickets[entry] = atomicAdd(args.counts + key, 1);
    } else if (args.step == WEFT_CUDA_COLLECT_RESERVE) {
        if (args.tickets[entry] > 0)
            return;
        const int count = args.counts[key], segment = atomicAdd(args.totals, 1);
        args.segments[segment] = {key, atomicAdd(args.totals + 1, count), count};
        args.segment_of[key] = segment;
        args.counts[key] = 0;
    } else if (args.step == WEFT_CUDA_COLLECT_LIST) {
        args.listed[args.segments[args.segment_of[key]].first + args.tickets[entry]] = entry;
    } else {
        // A batch has few queries, so its segments are short.
        const weft_cuda_segment segment = args.segments[args.segment_of[key]];
        int earlier = 0;
        for (int n = 0; n < segment.count; n++)
            earlier += __ldg(args.listed + segment.first + n) < entry;
        args.order[segment.first + earlier] = entry;
    }
}

template <int run> DEVICE void add_entries(const CollectArgs &args) {
    constexpr int in_flight = 4;
    const Channels<run> mine(args);
    if (mine.row >= args.totals[0])
        return;
    const weft_cuda_segment segment = args.segments[mine.row];
    float *to = mine.of_key(args, segment.key);
    if (!to)
        return;
    Floats<run> sums = floats_at<run>(to);
    NO_UNROLL for (int next = 0; next < segment.count; next += in_flight) {
        Pack<f32, run> terms[in_flight] = {};
        UNROLL for (int n = 0; n < in_flight; n++) {
            if (next + n >= segment.count)
                continue;
            const i64 entry = __ldg(args.order + segment.first + next + n);
            terms[n] = Pack<f32, run>::stream(
                args.entries + entry * (args.key_width + args.value_width) + mine.column);
        }
        UNROLL for (int n = 0; n < in_flight * run; n++) {
            sums.at[n % run] += terms[n / run][n % run];
        }
    }
    floats_at<run>(to) = sums;
}

template <class C> DEVICE void sparse_collect(const CollectArgs &args) {
    if (args.step == WEFT_CUDA_COLLECT_CLEAR)
        clear_keys<C::run>(args);
    else if (args.step == WEFT_CUDA_COLLECT_ADD)
        add_entries<C::run>(args);
    else
        sort_entries(args);
}
