// The gradient of a table. Each element belongs to one thread, which adds its tokens in their
// order, so nothing is sorted and nothing is atomic. Config: T and run, which divides the width.
#pragma once
#include "pack.cuh"

// A thread's columns of the row that it met last. A frequent id seldom leaves the registers.
template <int run> struct OpenRow {
    Floats<run> *place = nullptr;
    Floats<run> sums;

    DEVICE void close() const {
        if (place)
            *place = sums;
    }

    template <class T> DEVICE void add(float *to, const Pack<T, run> &values) {
        if (place != &floats_at<run>(to)) {
            close();
            place = &floats_at<run>(to);
            sums = *place;
        }
        UNROLL for (int i = 0; i < run; i++) {
            sums.at[i] += values[i];
        }
    }
};

template <class C>
DEVICE void add_tokens(const weft_cuda_embedding_backward_args &args, const int *tokens, int count,
                       int column, OpenRow<C::run> &row) {
    using T = typename C::T;
    constexpr int batch = 8; // Loads in flight.
    NO_UNROLL for (int first = 0; first < count; first += batch) {
        Pack<T, C::run> values[batch];
        i64 rows[batch];
        UNROLL for (int b = 0; b < batch; b++) {
            const i64 token = tokens[lesser(first + b, count - 1)];
            rows[b] = load_index(args.ids, token) - args.first_row;
            values[b] =
                values[b].load(static_cast<const T *>(args.dy) + token * args.width + column);
        }
        UNROLL for (int b = 0; b < batch; b++) {
            if (first + b < count)
                row.add(args.dtable + rows[b] * args.width + column, values[b]);
        }
    }
}

template <class C> DEVICE void embedding_backward(const weft_cuda_embedding_backward_args &args) {
    const int slices = ceil_div(args.width / C::run, 32), warp = int(thread_in_grid() / 32);
    const int owner = warp / slices, column = (warp % slices * 32 + lane_index()) * C::run;
    if (owner > args.owner_mask)
        return;
    const bool has_columns = column < args.width;
    for (i64 at = owner; has_columns && at < args.rows; at += args.owner_mask + 1)
        floats_at<C::run>(args.dtable + at * args.width + column) = {};

    __shared__ int queues[C::threads / 32][64];
    int *queue = queues[warp_index()], queued = 0;
    OpenRow<C::run> row;
    NO_UNROLL for (int first = 0; first < args.tokens; first += 32) {
        const int token = first + lane_index();
        const i64 id = token < args.tokens ? load_index(args.ids, token) : 0;
        if (token < args.tokens && warp == 0 && (id < 0 || id >= args.vocabulary))
            raise_fault(args.fault, id);
        const bool is_mine = token < args.tokens && id >= args.first_row &&
                             id < args.first_row + args.rows &&
                             ((id - args.first_row) & args.owner_mask) == owner;
        const u32 found = __ballot_sync(all_lanes, is_mine);
        if (is_mine)
            queue[queued + earlier_votes(found)] = token;
        queued += __popc(found);
        if (queued < 32 && first + 32 < args.tokens)
            continue;
        __syncwarp();
        if (has_columns)
            add_tokens<C>(args, queue, queued, column, row);
        __syncwarp();
        queued = 0;
    }
    row.close();
}
