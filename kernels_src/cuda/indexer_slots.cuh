// The slots of the query whose gradients a block finds.
#pragma once
#include "indexer_args.h"
#include "tokens.cuh"

template <class C> struct QuerySlots {
    const weft_cuda_indexer_backward_args &args;
    i64 row;
    int entry, first_key;
    int used;
    float largest; // Of the magnitudes of their gradients, or 1 if that is 0.

    DEVICE explicit QuerySlots(const weft_cuda_indexer_backward_args &own) : args(own) {
        const weft_cuda_tokens &tokens = args.in.tokens;
        const i64 number = args.first + blockIdx.x;
        entry = int(number / tokens.held_queries);
        const int query = int(number - i64(entry) * tokens.held_queries);
        const KeyRange keys = keys_of_query(tokens, entry, query, args.in.causal);
        row = query_row(tokens, entry, query);
        first_key = keys.begin;
        used = 0;
        largest = 0;
        NO_UNROLL for (int slot = threadIdx.x; slot < args.slots; slot += C::threads) {
            if (u32(__ldg(args.indices + row * args.top_k + slot)) < u32(keys.end - keys.begin)) {
                used++;
                largest = fmaxf(largest, fabsf(__ldg(args.dscores + row * args.top_k + slot)));
            }
        }
        used = reduce<C::threads>(used, Sum());
        largest = reduce<C::threads>(largest, Max());
        largest = largest > 0 ? largest : 1;
    }

    // Its row of k, or -1.
    DEVICE i64 key(int slot) const {
        const Side &keys = args.in.tokens.keys;
        return slot < used
                   ? entry * keys.batch_stride +
                         (first_key + __ldg(args.indices + row * args.top_k + slot)) * keys.stride
                   : -1;
    }

    DEVICE float dscore(int slot) const {
        return slot < used ? __ldg(args.dscores + row * args.top_k + slot) : 0;
    }

    // Where a slot's term of its key's gradient goes.
    DEVICE float *term(int slot) const {
        return args.terms + (i64(blockIdx.x) * args.slots + slot) * C::width;
    }

    DEVICE typename C::T *dq(int head) const {
        return static_cast<typename C::T *>(args.dq) + (row * C::heads + head) * C::width;
    }

    DEVICE void write_dweight(int head, float unscaled) const {
        if (args.dweights && head < C::heads)
            store(static_cast<typename C::T *>(args.dweights) + row * C::heads + head,
                  {unscaled * args.in.scale});
    }
};
