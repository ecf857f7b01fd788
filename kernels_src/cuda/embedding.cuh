// Looks up rows of a table. Config: W, Out and run, which divides the width.
#pragma once
#include "pack.cuh"

template <class C> DEVICE void embedding(const weft_cuda_embedding_args &args) {
    using Run = Pack<typename C::W, C::run>;
    const i64 run = thread_in_grid(), token = run / args.row_runs;
    if (token >= args.tokens)
        return;

    const i64 id = load_index(args.ids, token);
    Run found = {};
    if (id < 0 || id >= args.vocabulary)
        raise_fault(args.fault, id);
    else if (id >= args.first_row && id < args.first_row + args.rows)
        found = Run::load(static_cast<const typename C::W *>(args.table) +
                          (run + (id - args.first_row - token) * args.row_runs) * C::run);

    float values[C::run];
    UNROLL for (int i = 0; i < C::run; i++) {
        values[i] = found[i];
    }
    store(static_cast<typename C::Out *>(args.y) + run * C::run, values);
}
