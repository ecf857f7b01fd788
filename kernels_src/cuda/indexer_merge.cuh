// A block chooses among the candidates that the parts of one query's keys have listed.
#pragma once
#include "top_k.cuh"

template <class C> DEVICE void indexer_merge(const weft_cuda_choice &choice) {
    constexpr int warps = C::threads / 32;
    __shared__ Histogram histogram;
    __shared__ int above_in[warps], tied_in[warps];
    const i64 row = blockIdx.x;
    const Candidate *list =
        static_cast<const Candidate *>(choice.lists) + row * choice.parts * choice.capacity;
    const int count = choice.counts[row];
    const Cut cut = find_cut<C::threads>(list, count, choice.top_k, histogram);

    // Each warp writes the winners of one run of the list, after those of the warps before it.
    const int run = ceil_div(count, C::threads) * 32, first = lesser(warp_index() * run, count);
    const int own = lesser(run, count - first);
    int above = 0, tied = 0;
    _Pragma("unroll 4") for (int at = lane_index(); at < own; at += 32) {
        above += list[first + at].rank > cut.rank;
        tied += list[first + at].rank == cut.rank;
    }
    above = reduce<32>(above, Sum());
    tied = reduce<32>(tied, Sum());
    if (lane_index() == 0) {
        above_in[warp_index()] = above;
        tied_in[warp_index()] = tied;
    }
    __syncthreads();
    const bool is_earlier = lane_index() < warp_index();
    above = reduce<32>(is_earlier ? above_in[lane_index()] : 0, Sum());
    tied = lesser(reduce<32>(is_earlier ? tied_in[lane_index()] : 0, Sum()), cut.ties);
    const ChosenRow chosen(choice, row);
    keep_winners(list + first, own, {cut.rank, cut.ties - tied}, above + tied, chosen);
    above = reduce<32>(lane_index() < warps ? above_in[lane_index()] : 0, Sum());
    chosen.close<C::threads>(above + cut.ties, choice.top_k);
}
