// Tiles for the tensor cores: 16-bit matrices in shared memory, and 16x16 pieces in registers.
// An 8-bit matrix passes for a 16-bit one of half the width.
#pragma once
#include "fp8.cuh"

DEVICE u32 dynamic_shared_address() {
    return u32(__cvta_generic_to_shared(dynamic_shared));
}

DEVICE i64 global_address(const void *pointer) {
    return i64(__cvta_generic_to_global(pointer));
}

// Starts copying 16 bytes to shared memory. Unless `wanted`, it reads nothing and writes zeros.
DEVICE void copy_async(u32 to, i64 from, bool wanted) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(wanted ? 16 : 0));
}

DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;");
}

// Waits until at most `pending` groups of copies are unfinished, in the whole block.
template <int pending> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
    __syncthreads();
}

// How many 16-bit elements take the room of `count` of T.
template <class T> DEVICE constexpr int halfwords(int count) {
    return count * sizeof(T) / 2;
}

// The gradients that go with operands of type T.
template <class T> using GradientOf = typename Either<sizeof(T) == 1, f8e5m2, T>::Type;

// How an instruction names the types of its operands.
template <class A, class B> constexpr char product_types[] = "";
template <> constexpr char product_types<f16, f16>[] = "f16.f16";
template <> constexpr char product_types<bf16, bf16>[] = "bf16.bf16";
template <> constexpr char product_types<f8e4m3, f8e4m3>[] = "e4m3.e4m3";
template <> constexpr char product_types<f8e4m3, f8e5m2>[] = "e4m3.e5m2";
template <> constexpr char product_types<f8e5m2, f8e4m3>[] = "e5m2.e4m3";

// And the depth, which is 32 bytes.
template <int element_bytes> constexpr char product_depth[] = "k16";
template <> constexpr char product_depth<1>[] = "k32";

// A 16x16 operand. The right one of a product is held as its transpose.
struct Fragment {
    u32 at[4];
};

// 16x16 sums. Each lane has two rows, each shared with three other lanes, and four columns.
struct Sums {
    float at[8];

    static DEVICE constexpr int half(int i) {
        return i / 2 % 2;
    }
    static DEVICE int row_of_half(int half) {
        return lane_index() / 4 + 8 * half;
    }
    static DEVICE int row(int i) {
        return row_of_half(half(i));
    }
    static DEVICE constexpr int columns_on(int i) {
        return 8 * (i / 4) + i % 2;
    }
    static DEVICE int column(int i) {
        return lane_index() % 4 * 2 + columns_on(i);
    }

    template <class A, class B = A>
    DEVICE void add_product(const Fragment &left, const Fragment &right) {
        UNROLL for (int side = 0; side < 2; side++) {
            float *sums = at + 4 * side;
            asm("mma.sync.aligned.m16n8%10.row.col.f32.%11.f32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]),
                  "r"(right.at[2 * side]), "r"(right.at[2 * side + 1]),
                  "C"(product_depth<sizeof(A)>), "C"(product_types<A, B>));
        }
    }

    // Rounds the sums into the left operand of another product.
    template <class T> DEVICE Fragment narrowed() const {
        Fragment fragment;
        UNROLL for (int i = 0; i < 4; i++) {
            fragment.at[i] = narrow_pair<T>(at[2 * i], at[2 * i + 1]);
        }
        return fragment;
    }

    // Writes eight of the rows into a row-major matrix in shared memory, without conflicts if
    // pitch % 32 is 8 or 24. If `interleaved`, each of the first eight columns is followed by its
    // match among the last eight.
    template <bool interleaved> DEVICE void spill_half(int half, float *corner, int pitch) const {
        float *line = corner + row(0) * pitch;
        const float *own = at + 2 * half;
        if constexpr (interleaved) {
            floats_at<4>(line + 2 * column(0)) = {own[0], own[4], own[1], own[5]};
        } else {
            UNROLL for (int i = 0; i < 8; i += 4) {
                // Left to itself, the compiler splits some of these stores in two.
                const u32 to = u32(__cvta_generic_to_shared(line + column(i)));
                asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(own[i]),
                             "f"(own[i + 1]));
            }
        }
    }
};

// The left operand of one step of a product: one piece of scores, or two in 8 bits. Those stay in
// their lanes, so that within each 16 the columns come in the order 0, 1, 8, 9, 2, 3, 10, 11...
template <class T> DEVICE Fragment left_operand(const Sums *scores, int step) {
    if constexpr (sizeof(T) == 2) {
        return scores[step].narrowed<T>();
    } else {
        Fragment left;
        UNROLL for (int i = 0; i < 4; i++) {
            const float *row = scores[2 * step + i / 2].at + i % 2 * 2;
            left.at[i] = fp8_quad<T>(row[0], row[1], row[4], row[5]);
        }
        return left;
    }
}

// Puts the columns of products with SharedTile::right_bytes in their order. Others have it already.
template <class T, int count> DEVICE void restore_columns(Sums (&sums)[count]) {
    const int member = lane_index() % 4;
    UNROLL for (int piece = 0; piece < count && sizeof(T) == 1; piece++) {
        const Sums mixed = sums[piece];
        UNROLL for (int i = 0; i < 8; i++) {
            const float *pair = mixed.at + i % 2 * 4 + 2 * Sums::half(i);
            const int holder = i / 4 * 2 + member / 2;
            const float first = __shfl_sync(all_lanes, pair[0], holder, 4);
            const float second = __shfl_sync(all_lanes, pair[1], holder, 4);
            sums[piece].at[i] = member % 2 ? second : first;
        }
    }
}

template <int count> DEVICE void scale_rows(Sums (&sums)[count], const float (&factors)[2]) {
    UNROLL for (int e = 0; e < 8 * count; e++) {
        sums[e / 8].at[e % 8] *= factors[Sums::half(e)];
    }
}

// Four 8x8 matrices of 16-bit elements. Each lane gives the address of one row.
template <bool transposed> DEVICE Fragment read_matrices(u32 lane_address) {
    Fragment piece;
#define WEFT_LDMATRIX(modifier)                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(piece.at[0]), "=r"(piece.at[1]), "=r"(piece.at[2]), "=r"(piece.at[3])   \
                 : "r"(lane_address))
    if constexpr (transposed)
        WEFT_LDMATRIX(".trans");
    else
        WEFT_LDMATRIX("");
#undef WEFT_LDMATRIX
    return piece;
}

// A matrix of 16-bit elements in shared memory. Its rows are cut into chunks of 16 bytes, placed
// so that the same chunk of eight rows covers all banks: by a swizzle where the width allows one,
// and else by padding.
template <int row_count, int width> struct SharedTile {
    static constexpr int rows = row_count, chunks = width / 8;
    static constexpr bool swizzled = chunks % 8 == 0 || 8 % chunks == 0;
    static constexpr int pitch = 16 * (swizzled ? chunks : chunks + 1);
    static constexpr int bytes = rows * pitch;
    u32 address;

    // The index-th of several tiles that follow each other.
    DEVICE SharedTile stage(int index) const {
        return {address + index * bytes};
    }

    static DEVICE u32 offset(u32 row, u32 chunk) {
        if constexpr (swizzled)
            chunk ^= row / ceil_div(8, chunks) % lesser(chunks, 8);
        return row * pitch + chunk * 16;
    }

    // In this form, all the accesses of an unrolled loop need only a few address registers.
    DEVICE u32 locate(u32 lane_offset, int row, int column) const {
        u32 along = column * 2, scrambled = swizzled ? along % 128 : 0;
        return address + (lane_offset ^ scrambled) + (along - scrambled) + row * pitch;
    }

    // The next four read the 16x16 piece at (row, column), both multiples of 16.
    DEVICE Fragment left(int row, int column) const {
        return read_matrices<false>(
            locate(offset(lane_index() % 16, lane_index() / 16), row, column));
    }

    DEVICE Fragment left_transposed(int row, int column) const {
        u32 lane = lane_index();
        return read_matrices<true>(
            locate(offset(lane % 8 + lane / 16 * 8, lane / 8 % 2), row, column));
    }

    // The right operand is the piece's transpose: its rows become the product's columns.
    DEVICE Fragment right_transposed(int row, int column) const {
        u32 lane = lane_index();
        return read_matrices<false>(
            locate(offset(lane % 8 + lane / 16 * 8, lane / 8 % 2), row, column));
    }

    // It is `skip` pieces further right. Only that may vary at no cost, and it must be below a
    // power of two that divides column / 16.
    DEVICE Fragment right(int row, int column, int skip = 0) const {
        return read_matrices<true>(
            locate(offset(lane_index() % 16, lane_index() / 16 + 2 * skip), row, column));
    }

    // 32 rows of 16 bytes, in the order of left_operand. `ldmatrix` turns pairs of bytes, so the
    // product has the even columns first, and then the odd ones.
    DEVICE Fragment right_bytes(int row, int byte) const {
        const Fragment pairs = read_matrices<true>(locate(offset(lane_index(), 0), row, byte / 2));
        const u32 *at = pairs.at;
        return {__byte_perm(at[0], at[1], 0x6420), __byte_perm(at[2], at[3], 0x6420),
                __byte_perm(at[0], at[1], 0x7531), __byte_perm(at[2], at[3], 0x7531)};
    }

    // The inverse of `left`.
    DEVICE void write(int row, int column, const Fragment &piece) const {
        UNROLL for (int i = 0; i < 4; i++) {
            u32 lane_offset = offset(Sums::row(2 * i), i / 2) + lane_index() % 4 * 4;
            asm volatile("st.shared.u32 [%0], %1;" ::"r"(locate(lane_offset, row, column)),
                         "r"(piece.at[i]));
        }
    }

    static DEVICE uint4 read_chunk(u32 at) {
        uint4 chunk;
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                     : "r"(at));
        return chunk;
    }

    // How a block shares out the chunks: a thread keeps its column, and takes one row per pass.
    template <int threads> struct Walk {
        static constexpr int lanes = chunks <= 4    ? (chunks + 1) / 2 * 2
                                     : chunks <= 16 ? (chunks + 7) / 8 * 8
                                                    : 32;
        static constexpr int pass_rows = threads / lanes, passes = ceil_div(rows, pass_rows);

        static DEVICE int row(int pass) {
            return threadIdx.x / lanes + pass * pass_rows;
        }
        static DEVICE int column() {
            return threadIdx.x % lanes * 8;
        }

        static DEVICE bool takes_part(int pass) {
            return (lanes == chunks || column() < width) &&
                   (rows % pass_rows == 0 || row(pass) < rows);
        }

        // The swizzle repeats every eight rows.
        static DEVICE u32 offset(int pass) {
            int ahead = pass * pass_rows;
            return SharedTile::offset(row(0) + ahead % 8, column() / 8) + ahead / 8 * 8 * pitch;
        }
    };

    // Starts copying this thread's chunk of a row, or its several, if that is wider than 256.
    template <class W> DEVICE void copy_row(int pass, i64 from, bool wanted) const {
        UNROLL for (int on = 0; on < width; on += 8 * W::lanes) {
            if (on == 0 || on + W::column() < width)
                copy_async(address + W::offset(pass) + 2 * on, from + 2 * on, wanted);
        }
    }

    // Starts copying evenly spaced rows of a global matrix. `from` is this thread's first chunk.
    // Rows from `valid_rows` on become zeros.
    template <int threads> DEVICE void fill(i64 from, i64 pass_bytes, int valid_rows) const {
        using W = Walk<threads>;
        const int rows_left = valid_rows - W::row(0);
        UNROLL for (int pass = 0; pass < W::passes; pass++) {
            if (W::takes_part(pass))
                copy_row<W>(pass, from + pass * pass_bytes, pass * W::pass_rows < rows_left);
        }
    }

    // Starts filling each row from row `index_of(row)` of a global matrix, or with zeros for -1.
    template <int threads, class IndexOf>
    DEVICE void gather(const void *matrix, int row_bytes, IndexOf index_of) const {
        using W = Walk<threads>;
        const i64 first = global_address(static_cast<const u16 *>(matrix) + W::column());
        // Indices come first, since a read of shared memory would hold up the copy after it.
        decltype(index_of(0)) indices[W::passes];
        UNROLL for (int pass = 0; pass < W::passes; pass++) {
            indices[pass] = W::takes_part(pass) ? index_of(W::row(pass)) : -1;
        }
        UNROLL for (int pass = 0; pass < W::passes; pass++) {
            if (W::takes_part(pass))
                copy_row<W>(pass, first + i64(indices[pass]) * row_bytes, indices[pass] != -1);
        }
    }

    // Copies each row out to row `index_of(row)` of a global matrix, unless that is negative.
    template <int threads, class T, class IndexOf>
    DEVICE void scatter(T *matrix, int row_elements, IndexOf index_of) const {
        using W = Walk<threads>;
        UNROLL for (int pass = 0; pass < W::passes; pass++) {
            i64 index = W::takes_part(pass) ? index_of(W::row(pass)) : -1;
            if (index >= 0)
                *reinterpret_cast<uint4 *>(matrix + index * row_elements + W::column()) =
                    read_chunk(address + W::offset(pass));
        }
    }
};
