/* The exact top k of a stream of scores, which come in the order of their indices.
 *
 * A list takes those that beat its floor. When it is full, a search for the k-th rank cuts it down
 * and raises the floor. Nothing changes places, so the winners are in ascending order already. */
#ifndef WEFT_KERNELS_CPU_TOP_K_H
#define WEFT_KERNELS_CPU_TOP_K_H

#include "kernels_src/cpu/indexer_args.h"
#include "kernels_src/cpu/memory.h"

/* A rank is an integer that compares as its score does. This one is below them all. */
static const int32_t NO_RANK = INT32_MIN;

static inline ivec flip_negatives(ivec bits) {
    return bits ^ (bits >> 31 & INT32_MAX);
}

static inline ivec rank_of(vec scores, ivec is_candidate) {
    ivec magnitude = (ivec)scores & INT32_MAX;
    scores = pick(magnitude > 0x7f800000, __builtin_nanf(""), pick(magnitude == 0, 0, scores));
    return (flip_negatives((ivec)scores) & is_candidate) | (NO_RANK & ~is_candidate);
}

typedef struct top_list {
    int32_t *ranks, *indices;
    int64_t count;
    int32_t floor;
} top_list;

static inline top_list empty_list(const cpu_choice *choice, vec *memory) {
    return (top_list){(int32_t *)memory, (int32_t *)memory + choice->capacity, 0, NO_RANK};
}

static inline int64_t count_above(const top_list *list, int32_t rank) {
    ivec counts = 0;
    for (int64_t at = 0; at < list->count; at += LANES)
        counts -= *(const ivec *)(list->ranks + at) > rank;
    return __builtin_reduce_add(counts);
}

static inline void keep_best(top_list *list, int64_t top_k) {
    if (list->count <= top_k)
        return;
    for (int64_t at = list->count; at % LANES; at++)
        list->ranks[at] = NO_RANK;
    /* More than top_k lie above `low`, and `above` of them, at most top_k, above `high`. */
    int64_t low = NO_RANK, high = INT32_MAX, above = 0;
    while (high - low > 1 && above < top_k) {
        int64_t middle = (low + high) >> 1, count = count_above(list, (int32_t)middle);
        low = count > top_k ? middle : low;
        high = count > top_k ? high : middle;
        above = count > top_k ? above : count;
    }
    int64_t kept = 0, ties = top_k - above;
    for (int64_t at = 0; at < list->count; at++) {
        int32_t rank = list->ranks[at];
        list->ranks[kept] = rank;
        list->indices[kept] = list->indices[at];
        ties -= rank == high;
        kept += rank + (int64_t)(ties >= 0) > high;
    }
    list->count = kept;
    list->floor = (int32_t)high;
}

static inline void offer(top_list *list, const cpu_choice *choice, ivec ranks, ivec indices) {
    if (__builtin_reduce_max(ranks) <= list->floor)
        return;
    if (list->count + LANES > choice->capacity)
        keep_best(list, choice->top_k);
    int64_t count = list->count;
    const top_list to = *list;
    UNROLL (lane, LANES) {
        to.ranks[count] = ranks[lane];
        to.indices[count] = indices[lane];
        count += ranks[lane] > to.floor;
    }
    list->count = count;
}

/* Offers `count` slots that write_winners has filled. */
static inline void offer_winners(top_list *list, const cpu_choice *choice, const int32_t *indices,
                                 const float *scores, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        int64_t lanes = min(LANES, count - at);
        ivec held = (ivec)load(CPU_F32, indices, at, lanes);
        offer(list, choice,
              rank_of(load(CPU_F32, scores, at, lanes), (held >= 0) & first_lanes(lanes)), held);
    }
}

static inline void write_winners(top_list *list, const cpu_choice *choice, int64_t row) {
    keep_best(list, choice->top_k);
    for (int64_t at = 0; at < choice->top_k; at += LANES) {
        ivec used = first_lanes(list->count - at), ranks = 0, indices = 0;
        if (at < list->count) {
            ranks = *(const ivec *)(list->ranks + at);
            indices = *(const ivec *)(list->indices + at);
        }
        int64_t slot = row * choice->top_k + at, count = min(LANES, choice->top_k - at);
        store(CPU_F32, choice->indices, slot, count, (vec)(indices | ~used));
        if (choice->scores)
            store(CPU_F32, choice->scores, slot, count,
                  pick(used, (vec)flip_negatives(ranks), MINUS_INFINITY));
    }
}

#endif
