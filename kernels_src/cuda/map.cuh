// Any elementwise formula, with broadcasting. Config: Out, run, Operands and formula.
#pragma once
#include "formula.cuh"

template <class C, int count>
DEVICE void map_run(const weft_cuda_map_args &args, const i64 *offsets, i64 at, int skipped) {
    typename C::template Operands<count> operands;
    operands.load(args.operands, offsets, skipped);
    float results[count];
    UNROLL for (int i = 0; i < count; i++) {
        float values[operands.size + 1];
        operands.get(values, i);
        results[i] = C::formula(values);
    }
    store(static_cast<typename C::Out *>(args.y) + at + skipped, results);
}

template <class C> DEVICE void map(const weft_cuda_map_args &args) {
    constexpr int operands = C::template Operands<1>::size;
    const i64 run = thread_in_grid();
    if (run >= args.runs)
        return;

    i64 offsets[operands + 1];
    i64 rest = run;
    UNROLL for (int k = 0; k < operands; k++) {
        offsets[k] = args.offsets[k];
    }
    NO_UNROLL for (int axis = args.rank - 1; axis >= 0; axis--) {
        i64 outer = axis == 0 ? 0 : rest / args.dims[axis];
        i64 index = rest - outer * args.dims[axis];
        UNROLL for (int k = 0; k < operands; k++) {
            offsets[k] += index * args.strides[k][axis];
        }
        rest = outer;
    }

    // Only a map with one axis can end in a short run.
    const i64 at = run * C::run;
    if (C::run == 1 || args.rank > 1 || at + C::run <= args.width) {
        map_run<C, C::run>(args, offsets, at, 0);
    } else {
        NO_UNROLL for (int i = 0; at + i < args.width; i++) {
            map_run<C, 1>(args, offsets, at, i);
        }
    }
}
