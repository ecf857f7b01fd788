// The asynchronous product of a warpgroup: 64 rows by 16 to 256 columns, 32 bytes deep. Each of its
// four warps gets 16 of the rows, in the same Sums as from `mma.sync`.
#pragma once
#include "mma_tile.cuh"

// Where an operand lies in shared memory. It is `transposed` if the depth is its outer axis.
template <bool is_transposed> struct Descriptor {
    static constexpr bool transposed = is_transposed;
    unsigned long long bits;
};

// Only 16-bit operands in shared memory can be transposed, and only they have a flag for it.
template <int element_bytes, bool... flags> constexpr char wgmma_flags[] = "";
template <bool right> constexpr char wgmma_flags<2, right>[] = {',', '0' + right, 0};
template <bool left, bool right>
constexpr char wgmma_flags<2, left, right>[] = {',', '0' + left, ',', '0' + right, 0};

// Inline assembly has no loops, so each width spells its registers out.
#define WEFT_TEXT_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define WEFT_TEXT_16 WEFT_TEXT_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WEFT_TEXT_32                                                                             \
    WEFT_TEXT_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, " \
                 "%31"
#define WEFT_TEXT_64                                                                          \
    WEFT_TEXT_32                                                                              \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
    "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WEFT_TEXT_128                                                                          \
    WEFT_TEXT_64                                                                               \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "  \
    "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "    \
    "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WEFT_SUMS_8(n)                                                                  \
    "+f"(sums[n].at[0]), "+f"(sums[n].at[1]), "+f"(sums[n].at[2]), "+f"(sums[n].at[3]), \
        "+f"(sums[n].at[4]), "+f"(sums[n].at[5]), "+f"(sums[n].at[6]), "+f"(sums[n].at[7])
#define WEFT_SUMS_16(n) WEFT_SUMS_8(n), WEFT_SUMS_8(n + 1)
#define WEFT_SUMS_32(n) WEFT_SUMS_16(n), WEFT_SUMS_16(n + 2)
#define WEFT_SUMS_64(n) WEFT_SUMS_32(n), WEFT_SUMS_32(n + 4)
#define WEFT_SUMS_128(n) WEFT_SUMS_64(n), WEFT_SUMS_64(n + 8)

// n0 to n8 are the numbers of the operands after the sums.
#define WEFT_WGMMA_START(columns, count, n0, n1, n2)    \
    "{ .reg .pred adds; setp.ne.b32 adds, %" #n2 ", 0;" \
    "wgmma.mma_async.sync.aligned.m64n" #columns "%" #n0 ".f32.%" #n1 " {" WEFT_TEXT_##count "}, "
#define WEFT_WGMMA_INPUTS(...)                                               \
    "C"(product_depth<sizeof(A)>), "C"(product_types<A, B>), "n"(int(adds)), \
        "C"(wgmma_flags<sizeof(A), __VA_ARGS__>), "l"(right.bits)
#define WEFT_WGMMA(columns, count, n0, n1, n2, n3, n4, n5, n6, n7, n8)                         \
    if constexpr (16 * pieces == columns && is_same<Left, Fragment>)                           \
        asm volatile(WEFT_WGMMA_START(columns, count, n0, n1, n2) "{%" #n5 ", %" #n6 ", %" #n7 \
                                                                  ", %" #n8 "}, %" #n4         \
                                                                  ", adds, 1, 1%" #n3 "; }"    \
                     : WEFT_SUMS_##count(0)                                                    \
                     : WEFT_WGMMA_INPUTS(Right::transposed), "r"(left.at[0]), "r"(left.at[1]), \
                       "r"(left.at[2]), "r"(left.at[3]));                                      \
    else if constexpr (16 * pieces == columns)                                                 \
    asm volatile(WEFT_WGMMA_START(columns, count, n0, n1, n2) "%" #n5 ", %" #n4                \
                                                              ", adds, 1, 1%" #n3 "; }"        \
                 : WEFT_SUMS_##count(0)                                                        \
                 : WEFT_WGMMA_INPUTS(Left::transposed, Right::transposed), "l"(left.bits))

// Starts a product of `pieces` times 16 columns, a power of two. It `adds` to the sums or replaces
// them. The left operand is a Descriptor or a Fragment.
template <int pieces, class A, class B, bool adds, class Left, class Right>
DEVICE void start_product(Sums *sums, const Left &left, const Right &right) {
    static_assert(pieces == 1 || pieces == 2 || pieces == 4 || pieces == 8 || pieces == 16);
    WEFT_WGMMA(16, 8, 8, 9, 10, 11, 12, 13, 14, 15, 16);
    WEFT_WGMMA(32, 16, 16, 17, 18, 19, 20, 21, 22, 23, 24);
    WEFT_WGMMA(64, 32, 32, 33, 34, 35, 36, 37, 38, 39, 40);
    WEFT_WGMMA(128, 64, 64, 65, 66, 67, 68, 69, 70, 71, 72);
    WEFT_WGMMA(256, 128, 128, 129, 130, 131, 132, 133, 134, 135, 136);
}

// Keeps the compiler from moving other uses of these registers past the instruction beside it.
template <int count> DEVICE void pin(Sums (&sums)[count]) {
    UNROLL for (int i = 0; i < 8 * count; i++) {
        asm volatile("" : "+f"(sums[i / 8].at[i % 8]));
    }
}

template <int count> DEVICE void pin(Fragment (&fragments)[count]) {
    UNROLL for (int i = 0; i < 4 * count; i++) {
        asm volatile("" : "+r"(fragments[i / 4].at[i % 4]));
    }
}

// Comes between writing registers and the products that use them.
template <class... Registers> DEVICE void open_products(Registers &...written) {
    (pin(written), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `pending` groups are unfinished, which frees these registers.
template <int pending, class... Registers> DEVICE void await_products(Registers &...freed) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
    (pin(freed), ...);
}
