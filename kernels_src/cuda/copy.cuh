// Two-dimensional copies of any dtype, one piece for each blockIdx.y. Config: per_thread.
#pragma once
#include "pack.cuh"

template <class C> DEVICE void copy(const weft_cuda_copy_args &args) {
    const weft_cuda_piece &piece = args.pieces[blockIdx.y];
    const i64 first = i64(blockIdx.x) * C::threads * C::per_thread + threadIdx.x;
    if (first >= piece.units)
        return;

    // Units past the end repeat the first, so that all loads are issued without a branch.
    i64 from[C::per_thread], to[C::per_thread];
    UNROLL for (int i = 0; i < C::per_thread; i++) {
        i64 unit = first + i * C::threads < piece.units ? first + i * C::threads : first;
        i64 row = unit / piece.row_units, column = unit - row * piece.row_units;
        from[i] = piece.from_offset + row * piece.from_pitch + column;
        to[i] = piece.to_offset + row * piece.to_pitch + column;
    }
    with_unit(piece.unit_bytes, [&](auto unit) {
        using Unit = decltype(unit);
        Unit held[C::per_thread];
        UNROLL for (int i = 0; i < C::per_thread; i++) {
            held[i] = __ldg(static_cast<const Unit *>(piece.from) + from[i]);
        }
        UNROLL for (int i = 0; i < C::per_thread; i++) {
            if (first + i * C::threads < piece.units)
                static_cast<Unit *>(args.to)[to[i]] = held[i];
        }
    });
}
