// A block's queries walk over their keys a tile at a time, and a warp for each keeps only its best.
// Blocks stay for one piece of work after another, so that few lists are needed. Config: T, heads,
// width, queries (of a block), and head_tiles, which is 0 without tensor cores.
#pragma once
#include "indexer_scorers.cuh"
#include "top_k.cuh"

// Gives the block all the keys that its queries see, and returns those of its n-th query.
template <class C>
DEVICE KeyRange find_keys(const weft_cuda_indexer_inputs &in, IndexerBlock &block, int n) {
    const int query = block.first_query + lane_index();
    KeyRange keys = {};
    if (lane_index() < C::queries && query < in.tokens.held_queries)
        keys = keys_of_query(in.tokens, block.entry, query, in.causal);
    const bool sees = keys.begin < keys.end;
    block.keys.end = __reduce_max_sync(all_lanes, sees ? keys.end : 0);
    block.keys.begin = __reduce_min_sync(all_lanes, sees ? keys.begin : block.keys.end);
    return {__shfl_sync(all_lanes, keys.begin, n), __shfl_sync(all_lanes, keys.end, n)};
}

// A block's keys, cut into parts of whole tiles.
struct KeyParts {
    KeyRange all;
    int size;

    DEVICE KeyParts(KeyRange keys, int parts)
        : all(keys),
          size(tile_keys * greater<int>(ceil_div(ceil_div(keys.end - keys.begin, tile_keys), parts),
                                        WEFT_CUDA_INDEXER_PART_TILES)) {}

    DEVICE int count() const {
        return ceil_div(all.end - all.begin, size);
    }
    DEVICE KeyRange part(int index) const {
        const int begin = index < count() ? all.begin + index * size : all.end;
        return {begin, lesser(all.end, begin + size)};
    }
};

// The warps that have a block's queries, where those are all that it has.
template <class C> struct AllWarps {
    static DEVICE int query() {
        return warp_index();
    }
    static DEVICE bool any(bool mine) {
        return __syncthreads_or(mine);
    }
    static DEVICE Histogram &histogram() {
        __shared__ Histogram histograms[C::queries];
        return histograms[query() % C::queries];
    }
};

template <class Scorer, class Warps>
DEVICE void walk_keys(const weft_cuda_indexer_args &args, const IndexerBlock &block, KeyRange seen,
                      RunningList &best, Warps warps) {
    Scorer scorer(args.in, block, warps);
    const i64 first_flag = i64(block.entry) * args.in.tokens.keys.tokens;
    NO_UNROLL for (int first = block.keys.begin;; first += tile_keys) {
        // All warps cut their lists at once, or the block would wait for each in turn.
        const bool is_done = first >= block.keys.end;
        if (warps.any(is_done ? args.choice.parts == 1
                              : best.count + tile_keys > args.choice.capacity))
            best.cut_down(args.choice.top_k, warps.histogram());
        if (is_done)
            return;
        float scores[2] = {};
        scorer.score(first, seen, scores);
        UNROLL for (int half = 0; half < 2; half++) {
            const int key = first + 32 * half + lane_index();
            const bool usable = key >= seen.begin && key < seen.end &&
                                (!args.key_mask || __ldg(args.key_mask + first_flag + key));
            best.offer({usable ? rank_of(scores[half] * args.in.scale) : 0, key - seen.begin});
        }
    }
}

template <class C, class Scorer, class Warps>
DEVICE void choose(const weft_cuda_indexer_args &args, IndexerBlock block, int part, Warps warps) {
    const weft_cuda_choice &choice = args.choice;
    const KeyRange seen = find_keys<C>(args.in, block, warps.query());
    const int query = block.first_query + warps.query();
    const bool has_query = warps.query() < C::queries && query < args.in.tokens.held_queries;
    const i64 row = query_row(args.in.tokens, block.entry, query);

    const KeyParts parts(block.keys, choice.parts);
    const int pitch = lesser(parts.size, choice.capacity);
    RunningList best = {static_cast<Candidate *>(choice.lists)};
    if (choice.parts == 1) {
        best.list += i64(blockIdx.x * C::queries + warps.query()) * choice.capacity;
    } else {
        if (has_query && part == 0 && lane_index() == 0)
            choice.counts[row] = parts.count() * pitch;
        if (part >= parts.count())
            return;
        best.list += row * choice.parts * choice.capacity + part * pitch;
        block.keys = parts.part(part);
    }

    walk_keys<Scorer>(args, block, seen, best, warps);
    if (!has_query)
        return;
    if (choice.parts > 1) {
        NO_UNROLL for (int at = best.count + lane_index(); at < pitch; at += 32) {
            best.list[at] = {};
        }
        return;
    }
    const ChosenRow chosen(choice, row);
    chosen.close<32>(keep_winners(best.list, best.count, {}, 0, chosen), choice.top_k);
}

// Calls visit(block, part). The last queries see the most keys, so they start first.
template <class C, class Visit>
DEVICE void each_piece(const weft_cuda_indexer_args &args, Visit visit) {
    const weft_cuda_tokens &tokens = args.in.tokens;
    const int parts = args.choice.parts, blocks = ceil_div(tokens.held_queries, C::queries);
    NO_UNROLL for (int piece = blocks * tokens.batch * parts - 1 - blockIdx.x; piece >= 0;
                   piece -= gridDim.x) {
        const int block = piece / parts;
        visit(IndexerBlock{block % tokens.batch, block / tokens.batch * C::queries}, piece % parts);
    }
}

template <class C> DEVICE void indexer(const weft_cuda_indexer_args &args) {
    using Scorer = typename Either<(C::head_tiles > 0), TensorScorer<C>, PlainScorer<C>>::Type;
    check_tokens(args.in.tokens);
    each_piece<C>(args, [&](IndexerBlock block, int part) {
        choose<C, Scorer>(args, block, part, AllWarps<C>());
    });
}
