// The maximum of each column, or -inf if there are no rows. There is one block for each column.
#pragma once
#include "base.cuh"

template <class C> DEVICE void column_max(const weft_cuda_column_max_args &args) {
    float top = minus_infinity();
    for (i64 row = threadIdx.x; row < args.rows; row += C::threads)
        top = fmaxf(top, args.x[row * gridDim.x + blockIdx.x]);
    top = reduce<C::threads>(top, Max());
    if (threadIdx.x == 0)
        args.y[blockIdx.x] = top;
}
