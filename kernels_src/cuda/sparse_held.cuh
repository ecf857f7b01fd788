// A block packs one query's slots that name this rank's keys, in their order. Left among the other
// ranks', they would make every tile cost its products.
#pragma once
#include "base.cuh"
#include "sparse_args.h"

template <class C> DEVICE void sparse_held(const weft_cuda_sparse_held_args &args) {
    constexpr int warps = C::threads / 32;
    __shared__ int kept_in[warps];
    const i64 row = i64(blockIdx.x) * args.slots;
    int count = 0;
    NO_UNROLL for (int first = 0; first < args.slots; first += C::threads) {
        const int slot = first + threadIdx.x;
        const int index = slot < args.slots ? __ldg(args.indices + row + slot) : -1;
        // A wrong index stays, for the attention to report.
        const bool keeps = u32(index) < args.covered
                               ? u32(index % args.page_size - args.first_slot) < args.slot_count
                               : index != -1;
        const u32 votes = __ballot_sync(all_lanes, keeps);
        if (lane_index() == 0)
            kept_in[warp_index()] = __popc(votes);
        __syncthreads();
        const int kept = lane_index() < warps ? kept_in[lane_index()] : 0;
        const int before = reduce<32>(lane_index() < warp_index() ? kept : 0, Sum());
        if (keeps)
            args.held[row + count + before + earlier_votes(votes)] = index;
        count += reduce<32>(kept, Sum());
        __syncthreads();
    }
    if (threadIdx.x == 0)
        args.counts[blockIdx.x] = count;
}
