// A block's queries walk over their keys a tile at a time, and a warp for each keeps only its best.
// Blocks stay for one piece of work after another, so that few lists are needed. Config: T, heads,
// width, queries (of a block), and head_tiles, which is 0 without tensor cores.
#pragma once
#include "indexer_scorers.cuh"
#include "top_k.cuh"

struct Least {
    DEVICE int operator()(int a, int b) const {
        return lesser(a, b);
    }
};

// Gives the block all the keys that its queries see, and returns those of this warp's query.
template <class C>
DEVICE KeyRange find_keys(const weft_cuda_indexer_inputs &in, IndexerBlock &block) {
    const int query = block.first_query + lane_index();
    KeyRange keys = {};
    if (lane_index() < C::queries && query < in.tokens.held_queries)
        keys = keys_of_query(in.tokens, block.entry, query, in.causal);
    const bool sees = keys.begin < keys.end;
    block.keys.end = -reduce<32>(sees ? -keys.end : 0, Least());
    block.keys.begin = reduce<32>(sees ? keys.begin : block.keys.end, Least());
    return {__shfl_sync(all_lanes, keys.begin, warp_index()),
            __shfl_sync(all_lanes, keys.end, warp_index())};
}

template <class Scorer>
DEVICE void walk_keys(const weft_cuda_indexer_args &args, const IndexerBlock &block, KeyRange seen,
                      RunningList &best, Histogram &histogram) {
    Scorer scorer(args.in, block);
    const i64 first_flag = i64(block.entry) * args.in.tokens.keys.tokens;
    NO_UNROLL for (int first = block.keys.begin;; first += tile_keys) {
        // All warps cut their lists at once, or the block would wait for each in turn.
        const bool is_done = first >= block.keys.end;
        if (__syncthreads_or(is_done ? args.choice.parts == 1
                                     : best.count + tile_keys > args.choice.capacity))
            best.cut_down(args.choice.top_k, histogram);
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

template <class C>
DEVICE void choose(const weft_cuda_indexer_args &args, IndexerBlock block, int part) {
    __shared__ Histogram histograms[C::queries];
    const weft_cuda_choice &choice = args.choice;
    const KeyRange seen = find_keys<C>(args.in, block);
    const int query = block.first_query + warp_index();
    const bool has_query = warp_index() < C::queries && query < args.in.tokens.held_queries;
    const i64 row = query_row(args.in.tokens, block.entry, query);

    const int keys = block.keys.end - block.keys.begin;
    const int part_keys =
        tile_keys * greater<int>(ceil_div(ceil_div(keys, tile_keys), choice.parts),
                                 WEFT_CUDA_INDEXER_PART_TILES);
    const int pitch = lesser(part_keys, choice.capacity);
    RunningList best = {static_cast<Candidate *>(choice.lists)};
    if (choice.parts == 1) {
        best.list += i64(blockIdx.x * C::queries + warp_index()) * choice.capacity;
    } else {
        if (has_query && part == 0 && lane_index() == 0)
            choice.counts[row] = ceil_div(keys, part_keys) * pitch;
        if (i64(part) * part_keys >= keys)
            return;
        best.list += row * choice.parts * choice.capacity + part * pitch;
        block.keys.begin += part * part_keys;
        block.keys.end = lesser(block.keys.end, block.keys.begin + part_keys);
    }

    Histogram &histogram = histograms[warp_index() % C::queries];
    if constexpr (C::head_tiles > 0)
        walk_keys<TensorScorer<C>>(args, block, seen, best, histogram);
    else
        walk_keys<PlainScorer<C>>(args, block, seen, best, histogram);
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

template <class C> DEVICE void indexer(const weft_cuda_indexer_args &args) {
    const weft_cuda_tokens &tokens = args.in.tokens;
    check_tokens(tokens);
    const int parts = args.choice.parts, blocks = ceil_div(tokens.held_queries, C::queries);
    // The last queries see the most keys, so they start first.
    NO_UNROLL for (int piece = blocks * tokens.batch * parts - 1 - blockIdx.x; piece >= 0;
                   piece -= gridDim.x) {
        const int block = piece / parts;
        choose<C>(args, {block % tokens.batch, block / tokens.batch * C::queries}, piece % parts);
    }
}
