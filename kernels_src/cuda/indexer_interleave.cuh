// Merges the ranks' winners, each in ascending order, into one list by position, which is the order
// that settles ties. A thread finds one candidate's place by counting those that come before it.
#pragma once
#include "top_k.cuh"

// Without a sign, the -1 of an unused slot is above all positions.
DEVICE int count_below(const int *indices, int count, i64 limit) {
    int low = 0;
    NO_UNROLL while (low < count) {
        const int middle = (low + count) / 2;
        if (u32(__ldg(indices + middle)) < limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

template <class C> DEVICE void indexer_interleave(const weft_cuda_interleave_args &args) {
    const int top_k = args.choice.top_k, parts = args.choice.parts;
    const i64 at = thread_in_grid(), part_size = args.rows * top_k;
    if (at >= parts * part_size)
        return;
    const int own = int(at / part_size), index = __ldg(args.indices + at);
    const i64 row = at % part_size / top_k;
    int place = int(at % top_k);
    NO_UNROLL for (int part = 0; part < parts; part++) {
        if (part != own)
            place += count_below(args.indices + part * part_size + row * top_k, top_k,
                                 i64(u32(index)) + (part < own));
    }
    static_cast<Candidate *>(args.choice.lists)[row * parts * top_k + place] = {
        index < 0 ? 0 : rank_of(__ldg(args.scores + at)), index};
    if (place == 0)
        args.choice.counts[row] = parts * top_k;
}
