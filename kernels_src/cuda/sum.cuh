// A formula, added up in an order that the shapes fix. Neighbouring threads read neighbouring runs:
// of one result if memory runs `along_rows`, and else of different ones.
// Config: Out, along_rows, run, Operands and formula.
#pragma once
#include "formula.cuh"

// Moves the operands on to the index-th element of a walk.
template <int operands>
DEVICE void advance(i64 *offsets, const weft_cuda_sum_walk &walk, i64 index) {
    NO_UNROLL for (int axis = walk.rank - 1; axis > 0; axis--) {
        const i64 outer = index / walk.dims[axis];
        UNROLL for (int k = 0; k < operands; k++) {
            offsets[k] += (index - outer * walk.dims[axis]) * walk.strides[k][axis];
        }
        index = outer;
    }
    UNROLL for (int k = 0; k < operands; k++) {
        offsets[k] += index * walk.strides[k][0];
    }
}

// Adds every team-th term of [first, end) for one item of the kept walk. `flat` says that the
// reduced walk has one axis, which leaves no branch between the loads of a batch.
template <class C, bool flat>
DEVICE void add_terms(const weft_cuda_sum_args &args, i64 item, i64 first, i64 end,
                      float (&totals)[C::run]) {
    using Operands = typename C::template Operands<C::run>;
    constexpr int batch = !flat ? 1 : Operands::size <= 2 ? 4 : 2, run_terms = 32;
    i64 start[Operands::size] = {};
    advance<Operands::size>(start, args.kept, item);
    while (first < end) {
        // Short runs are totalled apart, or a long sum would round its later terms away.
        float recent[C::run] = {};
        const i64 stop = lesser(end, first + run_terms * args.team);
        NO_UNROLL for (; first < stop; first += batch * args.team) {
            Operands loaded[batch];
            UNROLL for (int b = 0; b < batch; b++) {
                const i64 term = first + b * args.team < stop ? first + b * args.team : first;
                i64 offsets[Operands::size];
                UNROLL for (int k = 0; k < Operands::size; k++) {
                    offsets[k] = start[k] + (flat ? term * args.reduced.strides[k][0] : 0);
                }
                if (!flat)
                    advance<Operands::size>(offsets, args.reduced, term);
                loaded[b].load(args.operands, offsets);
            }
            UNROLL for (int b = 0; b < batch; b++) {
                UNROLL for (int i = 0; i < C::run; i++) {
                    float values[Operands::size];
                    loaded[b].get(values, i);
                    const float term = C::formula(values);
                    recent[i] += first + b * args.team < stop ? term : 0.0f;
                }
            }
        }
        UNROLL for (int i = 0; i < C::run; i++) {
            totals[i] += recent[i];
        }
    }
}

template <class C> DEVICE void sum(const weft_cuda_sum_args &args) {
    constexpr int results = C::along_rows ? 1 : C::run;
    const u32 items = C::threads / args.team, spacing = C::along_rows ? 1 : items;
    const u32 turn = threadIdx.x / spacing % args.team;
    const i64 item =
        i64(blockIdx.x) * items + (C::along_rows ? threadIdx.x / args.team : threadIdx.x % items);
    const i64 first = blockIdx.y * args.part_terms;
    const i64 end =
        item < args.kept.count ? lesser(first + args.part_terms, args.reduced.count) : 0;

    float totals[C::run] = {};
    if (args.reduced.rank == 1)
        add_terms<C, true>(args, item, first + turn, end, totals);
    else
        add_terms<C, false>(args, item, first + turn, end, totals);
    float mine[results] = {};
    UNROLL for (int i = 0; i < C::run; i++) {
        mine[i % results] += totals[i];
    }

    // The upper half of what is left of a team hands its sums to the lower.
    __shared__ float handed[results][C::threads];
    NO_UNROLL for (u32 half = args.team / 2; half > 0; half /= 2) {
        UNROLL for (int i = 0; i < results; i++) {
            if (turn >= half && turn < 2 * half)
                handed[i][threadIdx.x] = mine[i];
        }
        __syncthreads();
        UNROLL for (int i = 0; i < results; i++) {
            if (turn < half)
                mine[i] += handed[i][threadIdx.x + half * spacing];
        }
    }
    if (turn == 0 && item < args.kept.count)
        store(static_cast<typename C::Out *>(args.y) +
                  (blockIdx.y * args.kept.count + item) * results,
              mine);
}
