// A row of a norm and its team of threads, whose later passes find the row in the cache.
// Config: T, centred, team and run, which divides the width.
#pragma once
#include "pack.cuh"

template <class C> struct NormRow {
    using T = typename C::T;
    using Run = Pack<T, C::run>;
    static constexpr int stride = C::team * C::run;
    i64 index, start;
    int first, end, width; // This thread's columns are `stride` apart in [first, end).

    // A team past the last row stays for the reductions, but touches nothing.
    DEVICE NormRow(i64 rows, int columns)
        : index(thread_in_grid() / C::team), start(index * columns),
          first(threadIdx.x % C::team * C::run), end(index < rows ? columns : 0), width(columns) {}

    DEVICE Run read(const void *tensor, int column) const {
        return Run::load(static_cast<const T *>(tensor) + start + column);
    }

    static DEVICE Run read_vector(const void *vector, int column) {
        return Run::load(static_cast<const T *>(vector) + column);
    }

    DEVICE void write(void *tensor, int column, const float (&values)[C::run]) const {
        store(static_cast<T *>(tensor) + start + column, values);
    }

    // The row's mean, from each thread's total.
    DEVICE float mean(float total) const {
        return reduce<C::team>(total, Sum()) / width;
    }

    template <class Term> DEVICE float mean_of(const void *tensor, Term term) const {
        float total = 0;
        // Two loads are in flight at a time.
        NO_UNROLL for (int column = first; column < end; column += 2 * stride) {
            const bool has_second = column + stride < end;
            const Run one = read(tensor, column);
            const Run two = read(tensor, column + (has_second ? stride : 0));
            UNROLL for (int i = 0; i < C::run; i++) {
                total += term(one[i]) + (has_second ? term(two[i]) : 0.0f);
            }
        }
        return mean(total);
    }

    // What the norm subtracts from the row.
    DEVICE float centre(const void *x) const {
        return C::centred ? mean_of(x, [](float value) { return value; }) : 0.0f;
    }
};
