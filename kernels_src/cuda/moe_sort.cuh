// A stable counting sort without atomics. A slot's row is the sum of three numbers: where its
// expert starts, how many slots of that expert lie in earlier chunks, and how many earlier in its
// own. A warp counts a chunk.
#pragma once
#include "base.cuh"
#include "moe_args.h"

// The index's place among the experts that are sorted, or -1.
DEVICE int held_expert(const weft_cuda_sort_args &args, int index) {
    const u32 expert = u32(index) - u32(args.first_expert);
    return expert < u32(args.experts) ? int(expert) : -1;
}

// The row after the last chunk's holds the experts' starts, and then the total.
DEVICE int *tallies_of(const weft_cuda_sort_args &args, int chunk) {
    return args.tallies + i64(chunk) * args.experts;
}

// Leaves each slot's place within its chunk in `rows`.
DEVICE void count_chunk(const weft_cuda_sort_args &args, int chunk) {
    int *tallies = tallies_of(args, chunk);
    NO_UNROLL for (int expert = lane_index(); expert < args.experts; expert += 32) {
        tallies[expert] = 0;
    }
    const int begin = chunk * args.chunk_slots;
    const int end = begin + lesser(args.chunk_slots, args.slot_count - begin);
    NO_UNROLL for (int first = begin; first < end; first += 32) {
        const int slot = first + lane_index();
        const int index = slot < end ? __ldg(args.indices + slot) : -1;
        const int expert = held_expert(args, index);
        const u32 peers = __match_any_sync(all_lanes, expert);
        const int before = earlier_votes(peers);
        __syncwarp();
        const int earlier = expert >= 0 ? tallies[expert] : 0;
        __syncwarp();
        if (expert >= 0) {
            args.rows[slot] = earlier + before;
            if (before == 0)
                tallies[expert] = earlier + __popc(peers);
        } else if (index < -1 || index >= args.all_experts) {
            raise_fault(args.fault, index);
        }
    }
}

// Turns an expert's tallies into the counts before each chunk, and returns their sum.
DEVICE int scan_chunks(const weft_cuda_sort_args &args, int expert) {
    constexpr int in_flight = 8;
    int count = 0;
    NO_UNROLL for (int first = 0; first < args.chunks; first += in_flight) {
        int tallies[in_flight];
        UNROLL for (int i = 0; i < in_flight; i++) {
            tallies[i] = first + i < args.chunks ? tallies_of(args, first + i)[expert] : 0;
        }
        UNROLL for (int i = 0; i < in_flight; i++) {
            if (first + i < args.chunks)
                tallies_of(args, first + i)[expert] = count;
            count += tallies[i];
        }
    }
    return count;
}

// One block does this.
template <int threads> DEVICE void scan_experts(const weft_cuda_sort_args &args) {
    __shared__ int of_warp[threads / 32];
    int *starts = tallies_of(args, args.chunks), total = 0;
    NO_UNROLL for (int first = 0; first < args.experts; first += threads) {
        const int expert = first + threadIdx.x;
        const int count = expert < args.experts ? scan_chunks(args, expert) : 0;
        const int through = running_sum(count);
        __syncthreads(); // The last round may still be reading.
        if (lane_index() == 31)
            of_warp[warp_index()] = through;
        __syncthreads();
        UNROLL for (int warp = 0; warp < threads / 32; warp++) {
            if (warp == warp_index() && expert < args.experts)
                starts[expert] = total + through - count;
            total += of_warp[warp];
        }
        if (args.counts && expert < args.experts)
            args.counts[expert] = count;
    }
    if (threadIdx.x == 0)
        starts[args.experts] = total;
}

DEVICE void place_slot(const weft_cuda_sort_args &args, int slot) {
    const int *starts = tallies_of(args, args.chunks);
    const int expert = held_expert(args, __ldg(args.indices + slot));
    int row = -1;
    if (expert >= 0) {
        row = starts[expert] + tallies_of(args, slot / args.chunk_slots)[expert] + args.rows[slot];
        args.slots[row] = slot;
    }
    args.rows[slot] = row;
    if (slot >= starts[args.experts] && slot < args.row_count)
        args.slots[slot] = -1;
}

template <class C> DEVICE void moe_sort(const weft_cuda_sort_args &args) {
    if ((args.steps & WEFT_CUDA_SORT_COUNT) && thread_in_grid() / 32 < args.chunks)
        count_chunk(args, int(thread_in_grid() / 32));
    __syncthreads();
    if (args.steps & WEFT_CUDA_SORT_SCAN)
        scan_experts<C::threads>(args);
    __syncthreads();
    if (!(args.steps & WEFT_CUDA_SORT_PLACE))
        return;
    NO_UNROLL for (i64 slot = thread_in_grid(); slot < args.slot_count;
                   slot += i64(gridDim.x) * C::threads) {
        place_slot(args, int(slot));
    }
}
