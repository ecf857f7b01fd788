// Kernels of 96 threads that work out one thing in two ways, and store a one where both agree.
// `counting` holds 0, 1, 2 and so on.
#include "primitives.cuh"

#define KERNEL(name) extern "C" __global__ void name(int *out, const int *counting)
#define THREAD int(threadIdx.x)
#define LANE (THREAD % 32)

KERNEL(shuffles) {
    int own = counting[THREAD];
    out[THREAD] = __shfl_sync(all_lanes, own, 11, 8) == THREAD / 8 * 8 + 3 &&
                  __shfl_up_sync(all_lanes, own, 3, 16) == THREAD - (LANE % 16 >= 3 ? 3 : 0) &&
                  __shfl_down_sync(all_lanes, own, 5) == THREAD + (LANE < 27 ? 5 : 0) &&
                  __shfl_xor_sync(all_lanes, own, 6) == (THREAD ^ 6);
}

KERNEL(votes) {
    int own = counting[LANE];
    unsigned half = LANE < 16 ? 0xFFFF : 0xFFFF0000;
    int same;
    out[THREAD] = (__ballot_sync(half, own % 2) == (half & 0xAAAAAAAA)) &
                  (__any_sync(half, own == 3) == (LANE < 16)) &
                  (__uni_sync(all_lanes, own < 5) == 0) &
                  (__match_any_sync(all_lanes, own / 4) == 0xFu << LANE / 4 * 4) &
                  (__match_all_sync(half, own / 16, &same) == half) & same &
                  (__reduce_add_sync(half, own) == (LANE < 16 ? 120 : 376)) &
                  (__reduce_min_sync(all_lanes, own - 7) == -7);
}

KERNEL(block_votes) {
    int own = counting[THREAD];
    out[THREAD] = (__syncthreads_count(own % 3 == 0) == 32) & !__syncthreads_and(own > 0) &
                  (__syncthreads_or(own == 95) != 0);
}

KERNEL(lanes_loop_unequally) {
    int sum = 0;
    for (int i = 0; i <= THREAD; i++) {
        if (counting[i] % 2)
            continue;
        sum += counting[i];
    }
    int neighbour = __shfl_xor_sync(all_lanes, sum, 1);
    out[THREAD] = neighbour == THREAD / 2 * (THREAD / 2 + 1);
}

KERNEL(lanes_meet_in_both_branches) {
    __shared__ int tile[96];
    if (THREAD % 2) {
        tile[THREAD] = counting[THREAD];
        asm volatile("bar.warp.sync -1; // odd" ::: "memory");
        out[THREAD] = tile[THREAD - 1] == 1 - THREAD;
    } else {
        tile[THREAD] = -counting[THREAD];
        asm volatile("bar.warp.sync -1; // even" ::: "memory");
        out[THREAD] = tile[THREAD + 1] == THREAD + 1;
    }
}

KERNEL(exited_threads_skip_the_barrier) {
    __shared__ int tile[40];
    out[THREAD] = 1;
    if (THREAD >= 40)
        return;
    tile[THREAD] = counting[THREAD];
    __syncthreads();
    out[THREAD] = tile[39 - THREAD] == 39 - THREAD;
}

struct Tally {
    double sum;
    short count;
};

__device__ __noinline__ int element(const int *anywhere, int index) {
    return anywhere[index];
}

__device__ __noinline__ Tally add_up(const int *anywhere, int count, Tally tally) {
    for (int i = 0; i < count; i++)
        tally = {tally.sum + element(anywhere, i), short(tally.count + 1)};
    return tally;
}

// One call reads local, shared and global memory in different lanes.
KERNEL(calls_with_generic_pointers) {
    __shared__ int tile[96];
    int frame[8];
    for (int i = 0; i < 8; i++)
        frame[i] = counting[i];
    tile[THREAD] = counting[THREAD];
    __syncthreads();
    const int *from = THREAD % 3 == 0 ? frame : THREAD % 3 == 1 ? tile : counting;
    int count = THREAD % 8;
    Tally tally = add_up(from, count, {0.5, -2});
    out[THREAD] = tally.sum == 0.5 + count * (count - 1) / 2 && tally.count == count - 2 &&
                  bool(__isShared(from)) == (THREAD % 3 == 1);
}

__constant__ short squares[4] = {0, 1, 4, 9};
__device__ double halves[3] = {0.5, 1.0};
__device__ double *last_half = &halves[1];

KERNEL(module_variables) {
    int i = counting[THREAD] % 4;
    out[THREAD] = squares[i] == i * i && *last_half == 1.0 && halves[2 + i / 4] == 0;
}

KERNEL(vectors) {
    __shared__ short4 tile[96];
    int4 four = __ldg(reinterpret_cast<const int4 *>(counting) + THREAD);
    tile[THREAD] = {short(-four.x), short(four.y), short(four.z), short(-four.w)};
    __syncthreads();
    short4 other = tile[95 - THREAD];
    longlong2 pairs = reinterpret_cast<const longlong2 *>(counting)[THREAD];
    out[THREAD] = other.x == -4 * (95 - THREAD) && other.w == other.x - 3 &&
                  other.y + other.z == 3 - 2 * other.x && pairs.y >> 32 == four.w;
}

KERNEL(partial_copies_fill_with_zero) {
    __shared__ int4 stage[96];
    copy_async(&stage[THREAD], counting + 4, THREAD % 5 * 4);
    commit_copies();
    wait_for_copies<0>();
    int4 got = stage[THREAD];
    int words = THREAD % 5;
    out[THREAD] = got.x + got.y + got.z + got.w == 4 * words + words * (words - 1) / 2;
}

__device__ unsigned long long highest;
__device__ float total;

KERNEL(atomics) {
    __shared__ int lock, winners, bits;
    if (THREAD == 0)
        lock = winners = bits = 0;
    __syncthreads();
    if (atomicCAS(&lock, 0, THREAD + 1) == 0)
        atomicAdd(&winners, 1);
    atomicXor(&bits, 1 << LANE);
    atomicMax(&highest, 1ull << THREAD / 2);
    atomicAdd(&total, 0.25f);
    __threadfence();
    __syncthreads();
    out[THREAD] = winners == 1 && bits == -1 && highest == 1ull << 47 && total == 24;
}

struct Arguments {
    char tag;
    int table[5];
    int *out;
};

extern "C" __global__ void parameters(char first, const __grid_constant__ Arguments fixed,
                                      Arguments copied) {
    extern __shared__ int dynamic[];
    __shared__ char statics[3];
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    copied.table[thread % 5] += first;
    dynamic[thread] = copied.table[thread % 5];
    if (thread < 3)
        statics[thread] = fixed.tag;
    __syncthreads();
    int other = 23 - thread;
    fixed.out[block * 24 + thread] = dynamic[other] == fixed.table[other % 5] - 3 &&
                                     element(fixed.table, thread % 5) == 10 + thread % 5 &&
                                     statics[thread % 3] == 7;
}

// Notes the order in which warps run.
extern "C" __global__ void take_tickets(int *order, int *next) {
    if (LANE == 0)
        order[atomicAdd(next, 1)] = blockIdx.x * 4 + THREAD / 32;
}

// One warp. Each counter's expected value is worked out in the test.
KERNEL(counted) {
    __shared__ int4 tile[8 * 32];
    int *words = reinterpret_cast<int *>(tile);
    words[2 * THREAD] = counting[16 * THREAD];
    __syncwarp();
    uint4 rows = load_matrices(&tile[8 * THREAD]);
    out[THREAD] = words[counting[0]] + multiply_filled(rows.x) + multiply_filled(rows.y);
}
