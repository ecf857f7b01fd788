// Moves boxes of any dtype, one piece for each blockIdx.y. Config: per_thread, combine.
#pragma once
#include "pack.cuh"

// Divides `index` in place and returns the remainder. Most loops of a box have one turn.
DEVICE i64 split_off(i64 &index, i64 count) {
    i64 rest = index;
    if (index < count) {
        index = 0;
        return rest;
    }
    index /= count;
    return rest - index * count;
}

template <int combine, class Unit> DEVICE void put(Unit *to, Unit part) {
    if constexpr (combine == WEFT_CUDA_COPY) {
        *to = part;
    } else if constexpr (sizeof(Unit) >= sizeof(float)) {
        constexpr int count = sizeof(Unit) / sizeof(float);
        constexpr bool fills = combine == WEFT_CUDA_ZERO || combine == WEFT_CUDA_LOWEST;
        union Both {
            Unit unit;
            u32 words[count];
        } ours{fills ? part : *to}, theirs{part};
        UNROLL for (int i = 0; i < count; i++) {
            float a = __uint_as_float(ours.words[i]), b = __uint_as_float(theirs.words[i]);
            ours.words[i] = combine == WEFT_CUDA_SUM    ? __float_as_uint(a + b)
                            : combine == WEFT_CUDA_MAX  ? __float_as_uint(fmaxf(a, b))
                            : combine == WEFT_CUDA_ZERO ? 0
                                                        : 0xff800000;
        }
        *to = ours.unit;
    }
}

template <class C> DEVICE void copy(const weft_cuda_copy_args &args) {
    const weft_cuda_piece &piece = args.pieces[blockIdx.y];
    const i64 first = i64(blockIdx.x) * C::threads * C::per_thread + threadIdx.x;
    if (first >= piece.units)
        return;

    // Units past the end repeat the first, so that all loads are issued without a branch.
    i64 from[C::per_thread], to[C::per_thread];
    UNROLL for (int i = 0; i < C::per_thread; i++) {
        i64 outer = first + i * C::threads < piece.units ? first + i * C::threads : first;
        i64 column = split_off(outer, piece.row_units);
        i64 inner = split_off(outer, piece.inner_rows);
        i64 middle = split_off(outer, piece.middle_rows);
        from[i] = outer * piece.from_strides[0] + middle * piece.from_strides[1] +
                  inner * piece.from_strides[2] + column;
        to[i] = outer * piece.to_strides[0] + middle * piece.to_strides[1] +
                inner * piece.to_strides[2] + column;
    }
    with_unit(piece.unit_bytes, [&](auto unit) {
        using Unit = decltype(unit);
        Unit held[C::per_thread] = {};
        if constexpr (C::combine < WEFT_CUDA_ZERO) {
            UNROLL for (int i = 0; i < C::per_thread; i++) {
                held[i] = __ldg(static_cast<const Unit *>(piece.from) + from[i]);
            }
        }
        UNROLL for (int i = 0; i < C::per_thread; i++) {
            if (first + i * C::threads < piece.units)
                put<C::combine>(static_cast<Unit *>(piece.to) + to[i], held[i]);
        }
    });
}
