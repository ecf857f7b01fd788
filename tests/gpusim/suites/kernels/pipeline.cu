// A persistent, warp-specialised product with a choice of bugs. One lane loads A by TMA, one warp
// gathers B by cp.async, and two warpgroups keep two groups of wgmma in flight.
#include "primitives.cuh"

struct alignas(128) CUtensorMap {
    unsigned char opaque[128];
};

#include "pipeline.h"

using Barrier = unsigned long long;
constexpr int row_bytes = 128;

struct Shared {
    char a[STAGES][TILE_M * row_bytes];
    char b[STAGES][TILE_N * row_bytes];
    char c[2][64 * row_bytes];
    Barrier full[STAGES], empty[STAGES];
};

__device__ char *swizzled(char *tile, int row, int line) {
    return tile + row * row_bytes + (line ^ row % 8) * 16;
}

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

__device__ bool try_wait(Barrier &barrier, int parity) {
    int over;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "selp.b32 %0, 1, 0, p; }"
                 : "=r"(over)
                 : "r"(shared_address(&barrier)), "r"(parity)
                 : "memory");
    return over;
}

__device__ void wait(const pipeline_args &args, Barrier &barrier, int parity) {
    auto gave_up = reinterpret_cast<volatile int *>(args.gave_up);
    unsigned long long start = now();
    while (!try_wait(barrier, parity) && !*gave_up) {
        __nanosleep(100);
        if (now() - start > 2000000000)
            *gave_up = 1;
    }
}

__device__ void arrive(Barrier &barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
                 : "memory");
}

__device__ void fence_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ bool elected() {
    int chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

__device__ void load_a(const pipeline_args &args, Shared &shared, int stage, int tile, int step) {
    unsigned full = shared_address(&shared.full[stage]);
    int bytes = sizeof shared.a[0] + 16 * (args.bug == EXPECTS_TOO_MANY_BYTES);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full), "r"(bytes)
                 : "memory");
    for (int row = 0; row < TILE_M; row += 64)
        asm volatile(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(shared.a[stage] + row * row_bytes)),
            "l"(&args.a), "r"(step * TILE_K), "r"(tile * TILE_M + row), "r"(full)
            : "memory");
}

__device__ void gather_b(const pipeline_args &args, Shared &shared, int stage, int step) {
    auto b = reinterpret_cast<const char *>(args.b);
    for (int at = threadIdx.x % 32; at < TILE_N * 8; at += 32)
        copy_async(swizzled(shared.b[stage], at / 8, at % 8),
                   b + (at / 8 * args.steps + step) * row_bytes + at % 8 * 16);
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(
                     shared_address(&shared.full[stage]))
                 : "memory");
}

__device__ void produce(const pipeline_args &args, Shared &shared) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    int warp = threadIdx.x / 32;
    if (warp > 1 || (warp == 0 && !elected()))
        return;
    asm volatile("prefetch.tensormap [%0];" ::"l"(&args.a) : "memory");
    for (int tile = blockIdx.x, round = 0; tile < args.tiles; tile += gridDim.x) {
        for (int step = 0; step < args.steps; step++, round++) {
            // Without this, the skipped wait would first show as too many arrivals.
            if (args.bug == SKIPS_EMPTY_WAIT)
                wait(args, shared.full[round % STAGES], (round / STAGES + 1) % 2);
            else
                wait(args, shared.empty[round % STAGES], (round / STAGES + 1) % 2);
            if (warp == 0)
                load_a(args, shared, round % STAGES, tile, step);
            else
                gather_b(args, shared, round % STAGES, step);
        }
    }
}

struct Sums {
    float at[TILE_N / 2];

    // Keeps the compiler from moving their uses across this point.
    __device__ void pin() {
#pragma unroll
        for (float &sum : at)
            asm volatile("" : "+f"(sum)::"memory");
    }
};

__device__ unsigned long long descriptor(const char *tile) {
    return 1ull << 62 | (8ull * row_bytes / 16) << 32 | shared_address(tile) / 16;
}

#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])

__device__ void multiply(Sums &sums, const char *a, const char *b, int keeps) {
    float *d = sums.at;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0;"
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, "
                 "%6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, "
                 "%23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, p, 1, 1, 0, 0; }"
                 : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
                 : "l"(descriptor(a)), "l"(descriptor(b)), "r"(keeps));
}

template <int InFlight> __device__ void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(InFlight) : "memory");
}

// One thread speaks for the warpgroup.
__device__ void release(const pipeline_args &args, Shared &shared, int round) {
    if (threadIdx.x % 128 == 0 && args.bug != NEVER_RELEASES)
        arrive(shared.empty[round % STAGES]);
}

__device__ void sum_tile(const pipeline_args &args, Shared &shared, int group, int &round,
                         Sums &sums) {
    for (int step = 0; step < args.steps; step++, round++) {
        int stage = round % STAGES;
        if (args.bug == TRIES_ONLY_ONCE && group == 1)
            try_wait(shared.full[stage], round / STAGES % 2);
        else if (args.bug != SKIPS_FULL_WAIT || group == 0)
            wait(args, shared.full[stage], round / STAGES % 2);
        if (args.bug != NO_FENCE_AFTER_GATHER)
            fence_proxy();
        sums.pin();
        if (args.bug != NO_WGMMA_FENCE)
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        if (args.bug == SCALES_AFTER_WGMMA_FENCE && step == 0)
            asm volatile("add.f32 %0, %0, %0;" : "+f"(sums.at[3]));
#pragma unroll
        for (int k = 0; k < row_bytes; k += 32)
            multiply(sums, shared.a[stage] + group * 64 * row_bytes + k, shared.b[stage] + k,
                     step + k);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        if (args.bug == RELEASES_BEFORE_WGMMA_WAIT)
            release(args, shared, round);
        wait_for_products<1>();
        if (step > 0 && args.bug != RELEASES_BEFORE_WGMMA_WAIT)
            release(args, shared, round - 1);
    }
    if (args.bug == READS_SUMS_IN_FLIGHT)
        asm volatile("add.f32 %0, %0, %0;" : "+f"(sums.at[3]));
    wait_for_products<0>();
    sums.pin();
    if (args.bug != RELEASES_BEFORE_WGMMA_WAIT)
        release(args, shared, round - 1);
}

__device__ void stage_sums(const Sums &sums, char *staging) {
    int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16;
#pragma unroll
    for (int line = 0; line < 8; line += 2) {
        unsigned pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
                : "=r"(pairs[i])
                : "f"(sums.at[4 * line + 2 * i + 1]), "f"(sums.at[4 * line + 2 * i]));
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         shared_address(swizzled(staging, row, line + threadIdx.x % 32 / 16))),
                     "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                     : "memory");
    }
}

__device__ void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

__device__ void consume(const pipeline_args &args, Shared &shared, int group) {
    if (args.bug == TAKES_TOO_MANY_REGISTERS)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    else
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    for (int tile = blockIdx.x, round = 0; tile < args.tiles; tile += gridDim.x) {
        Sums sums;
        sum_tile(args, shared, group, round, sums);
        if (args.bug != REUSES_STAGING_TOO_SOON)
            wait_for_stores();
        named_sync(1 + group, 128);
        stage_sums(sums, shared.c[group]);
        if (args.bug != NO_FENCE_BEFORE_STORE)
            fence_proxy();
        if (args.bug != NO_BARRIER_BEFORE_STORE)
            named_sync(1 + group, 128);
        if (threadIdx.x % 128 == 0)
            asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], "
                         "[%2]; cp.async.bulk.commit_group;" ::"l"(&args.c),
                         "r"(tile * (TILE_M - (args.bug == STORES_OVERLAP)) + 64 * group),
                         "r"(shared_address(shared.c[group]))
                         : "memory");
    }
    if (args.bug != EXITS_BEFORE_STORE_WAIT)
        wait_for_stores();
}

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS, 1)
    pipeline(const __grid_constant__ pipeline_args args) {
    extern __shared__ __align__(1024) Shared memory[];
    Shared &shared = memory[0];
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; stage++)
            asm volatile(
                "mbarrier.init.shared::cta.b64 [%0], 33;"
                "mbarrier.init.shared::cta.b64 [%1], 2;" ::"r"(shared_address(&shared.full[stage])),
                "r"(shared_address(&shared.empty[stage]))
                : "memory");
        if (args.bug != NO_FENCE_AFTER_INIT)
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (args.bug != NO_BARRIER_AFTER_INIT)
        __syncthreads();
    if (threadIdx.x < 128)
        produce(args, shared);
    else
        consume(args, shared, threadIdx.x / 128 - 1);
}
