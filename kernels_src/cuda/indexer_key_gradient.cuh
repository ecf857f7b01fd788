// Adds up the slots' terms of dk. A warp owns a few keys and takes the queries in their order, so
// nothing is atomic. A query's indices ascend, so a binary search finds the slots of those keys.
#pragma once
#include "indexer_args.h"
#include "tokens.cuh"

constexpr int owned_keys = WEFT_CUDA_OWNED_KEYS, lane_columns = WEFT_CUDA_OWNED_COLUMNS / 32;

// Bit i says that a query chose the i-th of the keys. Their terms follow each other.
struct Hits {
    u32 keys;
    int first_term;
};

DEVICE Hits find_hits(const weft_cuda_indexer_backward_args &args, int entry, int query,
                      int first_key) {
    const weft_cuda_tokens &tokens = args.in.tokens;
    const KeyRange seen = keys_of_query(tokens, entry, query, args.in.causal);
    if (!seen.overlaps(first_key, owned_keys))
        return {};
    const int *indices = args.indices + query_row(tokens, entry, query) * args.top_k;
    const int first = first_key - seen.begin;
    int slot = 0;
    NO_UNROLL for (int past = args.slots; slot < past;) {
        const int middle = (slot + past) / 2;
        if (u32(__ldg(indices + middle)) < u32(greater(first, 0))) // -1 comes last.
            slot = middle + 1;
        else
            past = middle;
    }
    Hits hits = {0, int(i64(entry) * tokens.held_queries + query - args.first) * args.slots + slot};
    UNROLL for (int i = 0; i < owned_keys; i++) {
        const int index = slot + i < args.slots ? __ldg(indices + slot + i) : -1;
        if (index >= 0 && index - first < owned_keys)
            hits.keys |= 1u << (index - first);
    }
    return hits;
}

// Adds the terms that the lanes in `voters` name, in their order.
DEVICE void add_terms(const weft_cuda_indexer_backward_args &args, u32 voters, int term, int column,
                      float (&sums)[lane_columns]) {
    constexpr int batch = 4; // Loads in flight.
    NO_UNROLL while (voters) {
        float held[batch][lane_columns];
        UNROLL for (int b = 0; b < batch; b++) {
            const i64 row = __shfl_sync(all_lanes, term, greater(__ffs(voters) - 1, 0));
            UNROLL for (int i = 0; i < lane_columns; i++) {
                const int at = column + 32 * i;
                held[b][i] =
                    voters && at < args.width ? __ldg(args.terms + row * args.width + at) : 0;
            }
            voters &= voters - 1;
        }
        UNROLL for (int i = 0; i < batch * lane_columns; i++) {
            sums[i % lane_columns] += held[i / lane_columns][i % lane_columns];
        }
    }
}

template <class C> DEVICE void indexer_key_gradient(const weft_cuda_indexer_backward_args &args) {
    __shared__ float totals[owned_keys][lane_columns][C::threads];
    const weft_cuda_tokens &tokens = args.in.tokens;
    const int blocks = ceil_div(tokens.keys.held.count[0], owned_keys * C::threads / 32);
    const int entry = int(args.first / greater(tokens.held_queries, 1)) + blockIdx.x / blocks;
    const int first_key = (blockIdx.x % blocks * (C::threads / 32) + warp_index()) * owned_keys;
    const int column = blockIdx.y * WEFT_CUDA_OWNED_COLUMNS + lane_index();
    const i64 earlier = args.first - i64(entry) * tokens.held_queries; // Queries of other launches.
    const int end = int(lesser<i64>(earlier + args.count, tokens.held_queries));
    UNROLL for (int i = 0; i < owned_keys * lane_columns; i++) {
        totals[i / lane_columns][i % lane_columns][threadIdx.x] = 0;
    }
    u32 written = earlier > 0 ? 0 : all_lanes;
    NO_UNROLL for (int first = int(greater<i64>(earlier, 0)); first < end; first += 32) {
        const int query = first + lane_index();
        const Hits hits = query < end ? find_hits(args, entry, query, first_key) : Hits{};
        NO_UNROLL for (int key = 0; key < owned_keys; key++) {
            const u32 voters = __ballot_sync(all_lanes, hits.keys >> key & 1);
            if (!voters)
                continue;
            float sums[lane_columns] = {};
            add_terms(args, voters, hits.first_term + __popc(hits.keys & ((1u << key) - 1)), column,
                      sums);
            UNROLL for (int i = 0; i < lane_columns; i++) {
                totals[key][i][threadIdx.x] += sums[i];
            }
            written |= 1u << key;
        }
    }
    NO_UNROLL for (int key = 0; key < lesser(owned_keys, tokens.keys.held.count[0] - first_key);
                   key++) {
        float *dk = args.dk + key_row(tokens, entry, first_key + key) * args.width;
        UNROLL for (int i = 0; i < lane_columns; i++) {
            const int at = column + 32 * i;
            if (written >> key & 1 && at < args.width)
                dk[at] = totals[key][i][threadIdx.x] + (earlier > 0 ? dk[at] : 0);
        }
    }
}
