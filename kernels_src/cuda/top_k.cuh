// The exact top k of a list of scores that is in the order of their indices. A radix search finds
// the k-th rank, and a filter keeps the winners in their order, so nothing is sorted.
#pragma once
#include "base.cuh"
#include "indexer_args.h"

// A rank compares as its score does, and 0 is below them all.
struct alignas(8) Candidate {
    u32 rank;
    int index;
};

DEVICE u32 rank_of(float score) {
    const u32 bits = score == 0 ? 0 : score != score ? 0x7fc00000 : __float_as_uint(score);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float score_of(u32 rank) {
    return __uint_as_float(rank >> 31 ? rank & 0x7fffffff : ~rank);
}

// The winners are those above `rank`, and the first `ties` at it.
struct Cut {
    u32 rank;
    int ties;
};

// The padding lets each lane read its own eight bins without conflicts.
struct Histogram {
    int padded[256 + 32];

    DEVICE int &operator[](u32 bin) {
        return padded[bin + bin / 8];
    }
};

// The team is one warp or the whole block, and has the histogram to itself.
template <int team>
DEVICE Cut find_cut(const Candidate *list, int count, int top_k, Histogram &histogram) {
    const auto meet = [] { team > 32 ? __syncthreads() : __syncwarp(); };
    if (count <= top_k)
        return {};
    Cut cut = {0, top_k};
    NO_UNROLL for (int shift = 24; shift >= 0; shift -= 8) {
        for (int bin = threadIdx.x % team; bin < 256; bin += team)
            histogram[bin] = 0;
        meet();
        constexpr int batch = 4; // Loads in flight.
        NO_UNROLL for (int at = threadIdx.x % team; at < count; at += batch * team) {
            u32 ranks[batch];
            UNROLL for (int i = 0; i < batch; i++) {
                ranks[i] = list[lesser(at + i * team, count - 1)].rank;
            }
            UNROLL for (int i = 0; i < batch; i++) {
                if (at + i * team < count && (ranks[i] ^ cut.rank) >> shift < 256)
                    atomicAdd(&histogram[ranks[i] >> shift & 255], 1);
            }
        }
        meet();
        // Each lane adds up eight bins, from the top down, and one finds the cut among its own.
        int bin = 255 - 8 * lane_index(), own = 0;
        UNROLL for (int i = 0; i < 8; i++) {
            own += histogram[bin - i];
        }
        int left = cut.ties - (running_sum(own) - own);
        const bool holds_cut = left > 0 && left <= own;
        NO_UNROLL while (holds_cut && left > histogram[bin]) {
            left -= histogram[bin--];
        }
        const int holder = __ffs(__ballot_sync(all_lanes, holds_cut)) - 1;
        cut.rank |= u32(__shfl_sync(all_lanes, bin, holder)) << shift;
        cut.ties = __shfl_sync(all_lanes, left, holder);
        meet();
    }
    return cut.rank ? cut : Cut{};
}

// A warp calls `keep(slot, candidate)` for the winners, with slots from `slot` on, and returns the
// next one. It may overwrite the list.
template <class Keep>
DEVICE int keep_winners(const Candidate *list, int count, Cut cut, int slot, Keep keep) {
    constexpr int batch = 4;
    NO_UNROLL for (int first = 0; first < count; first += batch * 32) {
        Candidate held[batch];
        UNROLL for (int i = 0; i < batch; i++) {
            const int at = first + 32 * i + lane_index();
            held[i] = at < count ? list[at] : Candidate{};
        }
        __syncwarp();
        UNROLL for (int i = 0; i < batch; i++) {
            const u32 tied = __ballot_sync(all_lanes, held[i].rank == cut.rank);
            const bool wins = held[i].rank > cut.rank ||
                              (held[i].rank == cut.rank && earlier_votes(tied) < cut.ties);
            const u32 winners = __ballot_sync(all_lanes, wins);
            if (wins)
                keep(slot + earlier_votes(winners), held[i]);
            slot += __popc(winners);
            cut.ties -= __popc(tied);
        }
    }
    return slot;
}

// One row of the outputs.
struct ChosenRow {
    const weft_cuda_choice &choice;
    int *indices;
    float *scores;

    DEVICE ChosenRow(const weft_cuda_choice &all, i64 row)
        : choice(all), indices(choice.indices + row * choice.top_k),
          scores(choice.scores ? choice.scores + row * choice.top_k : nullptr) {}

    DEVICE void operator()(int slot, Candidate winner) const {
        const bool has_gaps = choice.gap && winner.index >= 0;
        indices[slot] =
            winner.index + (has_gaps ? choice.first + winner.index / choice.run * choice.gap : 0);
        if (scores)
            scores[slot] = score_of(winner.rank);
    }

    template <int team> DEVICE void close(int used, int top_k) const {
        NO_UNROLL for (int slot = used + threadIdx.x % team; slot < top_k; slot += team) {
            (*this)(slot, {rank_of(minus_infinity()), -1});
        }
    }
};

// A warp's best of a stream of scores. It takes those that beat its floor; cutting it down to the
// top k raises the floor.
struct RunningList {
    Candidate *list;
    int count;
    u32 floor;

    DEVICE void offer(Candidate candidate) {
        const u32 takers = __ballot_sync(all_lanes, candidate.rank > floor);
        if (candidate.rank > floor)
            list[count + earlier_votes(takers)] = candidate;
        count += __popc(takers);
    }

    DEVICE void cut_down(int top_k, Histogram &histogram) {
        __syncwarp();
        if (count <= top_k)
            return;
        const Cut cut = find_cut<32>(list, count, top_k, histogram);
        count = keep_winners(list, count, cut, 0,
                             [&](int slot, Candidate winner) { list[slot] = winner; });
        floor = cut.rank;
        __syncwarp();
    }
};
