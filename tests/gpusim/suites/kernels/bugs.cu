// Kernels of 128 threads, compiled with and without their bug. `ones` holds 512 ones. A correct
// kernel stores a one for every thread.
#include "primitives.cuh"

#define KERNEL(name) extern "C" __global__ void name(int *out, const int *ones)
#define THREAD int(threadIdx.x)
#define LANE (THREAD % 32)
#define WARP (THREAD / 32)

KERNEL(global_overrun) {
    out[THREAD] = ones[384 + THREAD + BUG];
}

KERNEL(global_underrun) {
    out[THREAD - BUG] = 1;
}

KERNEL(global_misaligned) {
    int4 four = *reinterpret_cast<const int4 *>(ones + 4 - BUG);
    out[THREAD] = four.x & four.y & four.z & four.w;
}

KERNEL(address_cut_to_32_bits) {
    unsigned long long base = reinterpret_cast<unsigned long long>(ones);
    unsigned long long low = unsigned(base);
    low = BUG ? unsigned(low + 4 * THREAD) : low + 4 * THREAD;
    out[THREAD] = *reinterpret_cast<int *>((base >> 32 << 32) + low);
}

KERNEL(shared_overrun) {
    __shared__ int tile[128];
    tile[THREAD + BUG] = 1;
    __syncthreads();
    out[THREAD] = tile[127 - THREAD];
}

KERNEL(shared_misaligned_row) {
    __shared__ __align__(16) int tile[256];
    tile[THREAD] = tile[THREAD + 128] = 1;
    __syncthreads();
    out[THREAD] = load_matrices(tile + LANE * (BUG ? 6 : 4)).x;
}

KERNEL(local_overrun) {
    int frame[8];
    for (int i = 0; i < 8 * ones[0]; i++)
        frame[i] = ones[i];
    out[THREAD] = frame[7 * ones[0] + BUG];
}

KERNEL(read_before_barrier) {
    __shared__ int tile[128];
    tile[THREAD] = ones[THREAD];
    if (!BUG)
        __syncthreads();
    out[THREAD] = tile[THREAD ^ 32];
}

KERNEL(overwrite_before_barrier) {
    __shared__ int tile[128];
    int sum = 0;
    for (int step = 0; step < 2 * ones[0]; step++) {
        tile[THREAD] = step;
        __syncthreads();
        sum += tile[THREAD ^ 32];
        if (!BUG)
            __syncthreads();
    }
    out[THREAD] = sum;
}

// Everybody reads the word, so the reader that matters is rarely the latest.
KERNEL(overwrite_of_broadcast) {
    __shared__ int word;
    if (THREAD == 0)
        word = ones[0];
    __syncthreads();
    out[THREAD] = word;
    BUG ? __syncwarp() : __syncthreads();
    if (THREAD == 0)
        word = 2;
}

KERNEL(different_values_stored) {
    __shared__ int word;
    if (LANE == 0)
        word = BUG ? WARP : ones[0];
    __syncthreads();
    out[THREAD] = word;
}

KERNEL(shared_byte) {
    __shared__ char bytes[128];
    bytes[BUG ? THREAD % 127 : THREAD] = char(THREAD);
    __syncthreads();
    out[THREAD] = bytes[THREAD ^ 1] == (THREAD ^ 1);
}

KERNEL(wide_read_of_narrow_writes) {
    __shared__ __align__(16) int tile[128];
    tile[THREAD] = ones[THREAD];
    BUG ? __syncwarp() : __syncthreads();
    out[THREAD] = load_matrices(tile + 4 * LANE).x;
}

KERNEL(narrow_write_over_wide_reads) {
    __shared__ __align__(16) int tile[128];
    tile[THREAD] = ones[THREAD];
    __syncthreads();
    out[THREAD] = load_matrices(tile + 4 * LANE).x;
    if (!BUG)
        __syncthreads();
    tile[THREAD] = 2;
}

KERNEL(missing_warp_sync) {
    __shared__ int tile[128];
    tile[THREAD] = ones[THREAD];
    if (!BUG)
        __syncwarp();
    out[THREAD] = tile[THREAD ^ 1];
}

KERNEL(warp_sync_too_narrow) {
    __shared__ int tile[128];
    tile[THREAD] = ones[THREAD];
    __syncwarp(LANE < 16 ? 0xFFFF : 0xFFFF0000);
    out[THREAD] = tile[THREAD ^ (BUG ? 16 : 8)];
}

KERNEL(plain_beside_atomic) {
    __shared__ int total;
    if (THREAD == 0)
        total = 0;
    if (!BUG)
        __syncthreads();
    atomicAdd(&total, 1);
    __syncthreads();
    out[THREAD] = total == 128;
}

KERNEL(read_beside_atomics) {
    __shared__ int total;
    if (THREAD == 0)
        total = 0;
    __syncthreads();
    atomicAdd(&total, 1);
    BUG ? __syncwarp() : __syncthreads();
    out[THREAD] = THREAD > 0 || total == 128;
}

KERNEL(named_barrier_of_other_warps) {
    __shared__ int tile[128];
    tile[THREAD] = ones[THREAD];
    named_sync(1 + WARP / 2, 64);
    out[THREAD] = tile[THREAD ^ (BUG ? 64 : 32)];
}

KERNEL(write_after_arrival) {
    __shared__ int tile[64];
    if (THREAD >= 64) {
        named_sync(1, 128);
        out[THREAD] = out[THREAD - 64] = tile[THREAD - 64];
        return;
    }
    if (BUG)
        named_arrive(1, 128);
    tile[THREAD] = ones[THREAD];
    if (!BUG)
        named_arrive(1, 128);
}

// Reads the older of two copies, with one or both still in flight.
KERNEL(wait_covers_too_little) {
    __shared__ int4 stages[2][128];
    for (auto &stage : stages) {
        copy_async(&stage[THREAD], ones + 4 * THREAD);
        commit_copies();
    }
    wait_for_copies<BUG ? 2 : 1>();
    out[THREAD] = stages[0][THREAD].w;
}

KERNEL(copy_never_committed) {
    __shared__ int4 stage[128];
    copy_async(&stage[THREAD], ones + 4 * THREAD);
    if (!BUG)
        commit_copies();
    wait_for_copies<0>();
    out[THREAD] = stage[THREAD].x;
}

KERNEL(barrier_before_wait) {
    __shared__ int4 stage[128];
    copy_async(&stage[THREAD], ones + 4 * THREAD);
    commit_copies();
    if (BUG)
        __syncthreads();
    wait_for_copies<0>();
    if (!BUG)
        __syncthreads();
    out[THREAD] = load_matrices(&stage[THREAD ^ 32]).x;
}

KERNEL(stage_refilled_too_soon) {
    __shared__ int4 stage[128];
    stage[THREAD] = {1, 1, 1, 1};
    __syncthreads();
    out[THREAD] = load_matrices(&stage[THREAD ^ 32]).x;
    if (!BUG)
        __syncthreads();
    copy_async(&stage[THREAD], ones + 4 * THREAD);
}

KERNEL(copy_source_overrun) {
    __shared__ int4 stage[128];
    copy_async(&stage[THREAD], ones + 4 * THREAD + 4, THREAD < 127 ? 16 : 4 * BUG);
    commit_copies();
    wait_for_copies<0>();
    out[THREAD] = stage[THREAD].x == (THREAD < 127);
}

KERNEL(shuffle_names_exited_lanes) {
    out[THREAD] = 1;
    if (LANE < 16)
        out[THREAD] = __shfl_xor_sync(BUG ? all_lanes : 0xFFFF, ones[THREAD], 1);
}

KERNEL(lane_outside_own_mask) {
    out[THREAD] = __all_sync(BUG ? 0x7FFFFFFF : all_lanes, ones[THREAD]);
}

KERNEL(divergent_mma) {
    float sum = 16;
    if (BUG ? LANE < 16 : WARP < 2)
        sum = multiply_filled(0x3C003C00 * ones[0]);
    __syncthreads();
    out[THREAD] = sum == 16;
}

KERNEL(barrier_never_filled) {
    if (WARP < 2)
        named_sync(1, BUG ? 96 : 64);
    __syncthreads();
    out[THREAD] = 1;
}

KERNEL(barrier_counts_differ) {
    named_sync(1, BUG && WARP == 1 ? 96 : 128);
    out[THREAD] = 1;
}

// Lanes spin for a lane of their own warp, and warps for another warp.
KERNEL(flag_never_set) {
    __shared__ volatile int flag;
    if (THREAD == 0)
        flag = 0;
    __syncthreads();
    if (THREAD != 77) {
        while (flag == 0)
            __nanosleep(20);
    } else if (!BUG) {
        flag = 1;
    }
    out[THREAD] = flag;
}

KERNEL(failed_assertion) {
    assert(ones[THREAD] != BUG);
    out[THREAD] = 1;
}

KERNEL(trap_taken) {
    if (ones[THREAD] == BUG)
        __trap();
    out[THREAD] = 1;
}

// These run as two blocks. Each has half of `out`.
#define PLACE (int(blockIdx.x) * 128 + THREAD)

KERNEL(blocks_store_different_values) {
    out[THREAD] = out[128 + THREAD] = BUG ? blockIdx.x : 1;
}

KERNEL(block_reads_its_neighbour) {
    out[PLACE] = out[BUG ? (PLACE + 1) % 256 : PLACE] != 0;
}

KERNEL(block_copies_its_neighbour) {
    __shared__ int4 stage[32];
    if (THREAD < 32)
        copy_async(&stage[THREAD], out + ((blockIdx.x + BUG) % 2) * 128 + 4 * THREAD, 12);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
    out[PLACE] = 1;
}

KERNEL(store_beside_global_atomics) {
    if (BUG && blockIdx.x)
        out[THREAD] = 1;
    else
        atomicExch(out + THREAD, 1);
    atomicExch(out + 128 + THREAD, 1);
}

KERNEL(read_only_load_then_store) {
    out[PLACE] = __ldg((BUG ? out : ones) + PLACE) & 1;
}

KERNEL(store_then_read_only_load) {
    __shared__ volatile int kept[128];
    out[PLACE] = 1;
    __syncthreads();
    kept[THREAD] = __ldg((BUG ? out : ones) + (PLACE ^ 1));
}
