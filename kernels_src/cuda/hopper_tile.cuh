// Tiles in shared memory as `wgmma` and the tensor memory accelerator want them, and their
// products.
#pragma once
#include "hopper_wgmma.cuh"

constexpr int warpgroup = 128; // Threads.

// The widest swizzle for rows of that many bytes. For several widths, pass their bitwise or.
DEVICE constexpr int swizzle_for(int row_bytes) {
    return row_bytes % 128 == 0 ? 128 : row_bytes % 64 == 0 ? 64 : 32;
}

// A matrix that is cut into *panels*, each with `swizzle` bytes of every row. Within one, the
// chunks of 16 bytes change places so that the same chunk of eight rows covers all banks. Its
// address is a multiple of 1,024.
template <class Element, int row_count, int width,
          int swizzle = swizzle_for(width * sizeof(Element))>
struct PanelTile {
    using T = Element;
    static constexpr int rows = row_count, row_bytes = width * sizeof(T);
    static constexpr int panels = row_bytes / swizzle, panel_bytes = rows * swizzle;
    static constexpr int panel_width = swizzle / sizeof(T), bytes = panels * panel_bytes;
    static constexpr int step = 32 / sizeof(T); // The depth of one instruction.
    static_assert(row_bytes % swizzle == 0 && bytes % 1024 == 0);
    u32 address;

    static DEVICE u32 offset(u32 row, u32 chunk) {
        constexpr u32 chunks = swizzle / 16;
        const u32 plain = row * swizzle + chunk % chunks * 16;
        return chunk / chunks * panel_bytes + (plain ^ plain / 128 % chunks * 16);
    }

    // The operand from this row and column on. Its depth runs along the rows, or if it is
    // `transposed` down them.
    template <bool transposed> DEVICE Descriptor<transposed> operand(u32 row, u32 column) const {
        constexpr u32 mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
        constexpr u32 next_panel = transposed ? panel_bytes / 16 : 1, next_rows = 8 * swizzle / 16;
        const u32 along = column / panel_width * panel_bytes + column % panel_width * sizeof(T);
        const u32 low = address / 16 + row * (swizzle / 16) + (along / 16 + (next_panel << 16));
        return {(unsigned long long)(mode << 30 | next_rows) << 32 | low};
    }

    // The first warpgroup starts filling each row from row `source_of(row)` of a global matrix, or
    // with zeros for -1.
    template <class SourceOf>
    DEVICE void gather(const void *matrix, int pitch_bytes, SourceOf source_of) const {
        constexpr int lanes = swizzle / 16, pass_rows = warpgroup / lanes;
        constexpr int batch = rows % (4 * pass_rows) == 0 ? 4 : rows % (2 * pass_rows) == 0 ? 2 : 1;
        const u32 chunk = threadIdx.x % lanes;
        NO_UNROLL for (u32 done = 0; done < rows; done += batch * pass_rows) {
            const u32 row = done + threadIdx.x / lanes;
            if (rows % pass_rows != 0 && row >= rows)
                continue;
            // Sources come first, since a read of memory would hold up the copy after it.
            int sources[batch];
            UNROLL for (int i = 0; i < batch; i++) {
                sources[i] = source_of(row + i * pass_rows);
            }
            const u32 to = address + offset(row, chunk);
            UNROLL for (int i = 0; i < batch; i++) {
                const i64 from =
                    global_address(matrix) + i64(sources[i]) * pitch_bytes + 16 * chunk;
                UNROLL for (int panel = 0; panel < panels; panel++) {
                    copy_async(to + i * pass_rows * swizzle + panel * panel_bytes,
                               from + panel * swizzle, sources[i] >= 0);
                }
            }
        }
    }

    // 8-bit operands cannot be transposed by `wgmma`, so they are turned in memory. Within each 16,
    // the rows come to lie in the order of left_operand.
    using Turned = PanelTile<T, width, rows>;

    // For the first warpgroup. `ldmatrix` turns pairs of bytes, which are then sorted apart.
    DEVICE void turn(Turned into) const {
        constexpr int across = row_bytes / 16, count = rows / 32 * across;
        const u32 lane = lane_index(), matrix = lane / 8;
        // Half of a matrix takes the odd channels, or its eight rows would share four banks.
        const u32 channel = lane % 8 * 2 + (lane / 4 + matrix) % 2;
        const u32 first = lane < 16 ? 0x6420 : 0x7531, second = first ^ 0x1111;
        NO_UNROLL for (u32 done = 0; done < count; done += 4) {
            const u32 n = done + warp_index();
            if (count % 4 != 0 && n >= count)
                continue;
            const u32 down = n / across, chunk = n % across;
            const Fragment read = read_matrices<true>(address + offset(32 * down + lane, chunk));
            const u32 *at = read.at;
            asm volatile(
                "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                    into.address + Turned::offset(16 * chunk + channel, 2 * down + matrix / 2)),
                "r"(__byte_perm(at[0], at[1], first)), "r"(__byte_perm(at[0], at[1], second)),
                "r"(__byte_perm(at[2], at[3], first)), "r"(__byte_perm(at[2], at[3], second))
                : "memory");
        }
    }
};

// Starts one step of a product of any number of pieces. `right_from(column)` describes the right
// operand from that column of the sums on.
template <int pieces, class A, class B, bool adds, int first = 0, class Left, class RightFrom>
DEVICE void start_step(Sums *sums, const Left &left, RightFrom right_from) {
    constexpr int rest = pieces - first;
    constexpr int count = rest >= 16 ? 16 : rest >= 8 ? 8 : rest >= 4 ? 4 : rest >= 2 ? 2 : 1;
    start_product<count, A, B, adds>(sums + first, left, right_from(16 * first));
    if constexpr (count < rest)
        start_step<pieces, A, B, adds, first + count>(sums, left, right_from);
}

// Starts the products of 64 rows of `left` with all rows of `right`, over their first channels.
template <int channels, int pieces, class Left, class Right>
DEVICE void start_scores(Sums (&scores)[pieces], Left left, int first_row, Right right) {
    using A = typename Left::T;
    using B = typename Right::T;
    UNROLL for (int k = 0; k < channels; k += Left::step) {
        const auto rows = left.template operand<false>(first_row, k);
        auto columns = [&](int column) { return right.template operand<false>(column, k); };
        if (k == 0)
            start_step<pieces, A, B, false>(scores, rows, columns);
        else
            start_step<pieces, A, B, true>(scores, rows, columns);
    }
}

// Scores, rounded to T, as the left operand of another product.
template <class T, int pieces> struct Weights {
    static constexpr int steps = halfwords<T>(pieces);
    Fragment at[steps];

    DEVICE void set(const Sums (&scores)[pieces]) {
        UNROLL for (int step = 0; step < steps; step++) {
            at[step] = left_operand<T>(scores, step);
        }
    }

    // Starts adding their product with `count` channels of a tile, from `first` on. An 8-bit tile
    // is a turned one.
    template <int first, int count, class Right>
    DEVICE void start_adding(Sums *totals, Right right) const {
        UNROLL for (int step = 0; step < steps; step++) {
            start_step<count / 16, T, typename Right::T, true>(totals, at[step], [&](int channel) {
                if constexpr (sizeof(T) == 2)
                    return right.template operand<true>(16 * step, first + channel);
                else
                    return right.template operand<false>(first + channel, 32 * step);
            });
        }
    }
};
