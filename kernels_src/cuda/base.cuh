// What every kernel needs: element types, scalar functions, reductions and the entry point.
#pragma once
#include "attention_args.h"
#include "copy_args.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

using i64 = long long;
using u32 = unsigned;
using u16 = unsigned short;
using u8 = unsigned char;
using f32 = float;
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};
struct f8e4m3 {
    u8 bits;
};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <bool first, class A, class B> struct Either {
    using Type = A;
};
template <class A, class B> struct Either<false, A, B> {
    using Type = B;
};

// Exports `kernel<Config>`, which is all that the generated source does besides defining Config.
template <class Args> __device__ Args argument_of(void (*)(const Args &));
#define WEFT_KERNEL(kernel, Config)                                                 \
    using Args = decltype(argument_of(&kernel<Config>));                            \
    static_assert(sizeof(Args) == Config::args_bytes, "wrong arguments");           \
    extern "C" __global__ void __launch_bounds__(Config::threads, Config::resident) \
        weft_##kernel(const __grid_constant__ Args args) {                          \
        kernel<Config>(args);                                                       \
    }

extern __shared__ __align__(128) char dynamic_shared[];

constexpr u32 all_lanes = 0xffffffff;
constexpr float log2_e = 1.4426950408889634f;
constexpr float ln_2 = 0.6931471805599453f;

template <class T> DEVICE constexpr T lesser(T a, T b) {
    return a < b ? a : b;
}

template <class T> DEVICE constexpr T greater(T a, T b) {
    return a > b ? a : b;
}

template <class T> DEVICE constexpr T clamped(T value, T least, T most) {
    return lesser(greater(value, least), most);
}

DEVICE constexpr int ceil_div(int a, int b) {
    return (a + b - 1) / b;
}

DEVICE int lane_index() {
    return threadIdx.x % 32;
}

DEVICE int warp_index() {
    return threadIdx.x / 32;
}

DEVICE i64 thread_in_grid() {
    return i64(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Which job a block has, and how the threads that plan it meet. See also ListedJob.
struct OwnBlock {
    static constexpr int planners = 1024; // At most.

    static DEVICE u32 x() {
        return blockIdx.x;
    }
    static DEVICE u32 y() {
        return blockIdx.y;
    }
    static DEVICE u32 height() {
        return gridDim.y;
    }
    static DEVICE void meet() {
        __syncthreads();
    }
    static DEVICE bool meet_any(bool mine) {
        return __syncthreads_or(mine);
    }
    // For a value that all of them have, and will branch on.
    static DEVICE int agreed(int value) {
        return value;
    }
};

DEVICE float minus_infinity() {
    return __uint_as_float(0xff800000);
}

DEVICE float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float fast_exp(float x) {
    return fast_exp2(x * log2_e);
}

// What to subtract from logits whose maximum is `top`. Subtracting -inf would give NaN.
DEVICE float softmax_shift(float top) {
    return top == minus_infinity() ? 0.0f : top;
}

DEVICE i64 load_index(const weft_cuda_indices &indices, i64 at) {
    return indices.is_i64 ? static_cast<const i64 *>(indices.data)[at]
                          : static_cast<const int *>(indices.data)[at];
}

// Any number of threads may do this at once, and one index stays.
DEVICE void raise_fault(volatile weft_cuda_fault *fault, i64 index) {
    fault->raised = 1;
    fault->index = index;
}

struct Sum {
    template <class T> DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

struct Max {
    DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

// Combines the values of each `team` consecutive threads, in a fixed order, and gives all of them
// the result. A team is a power of two; above one warp it must be the whole block.
template <int team, class T, class Combine> DEVICE T reduce(T value, Combine combine) {
    UNROLL for (int distance = lesser(team, 32) / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
    }
    if constexpr (team > 32) {
        __shared__ T of_warp[team / 32];
        __syncthreads(); // An earlier reduction may still be reading.
        if (lane_index() == 0)
            of_warp[warp_index()] = value;
        __syncthreads();
        value = reduce<team / 32>(of_warp[lane_index() % (team / 32)], combine);
    }
    return value;
}

// How many lanes before this one have their bit set.
DEVICE int earlier_votes(u32 votes) {
    return __popc(votes & ((1u << lane_index()) - 1));
}

// Of this lane and those before it.
DEVICE int running_sum(int value) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_up_sync(all_lanes, value, distance);
        value += lane_index() >= distance ? earlier : 0;
    }
    return value;
}

// Walks a grid of tiles in bands of eight along `inner`, so that the blocks which run together
// share their operands in the L2 cache.
struct BandOrder {
    int inner, outer;

    DEVICE BandOrder(u32 block, u32 inner_count, u32 outer_count) {
        u32 band = lesser(8u, inner_count);
        u32 first = block / (band * outer_count) * band;
        u32 within = block - first * outer_count;
        u32 size = lesser(band, inner_count - first);
        inner = first + within % size;
        outer = within / size;
    }
};
