/* Pairs of channels that lie side by side, or in two halves. */
#ifndef WEFT_KERNELS_CPU_PAIRS_H
#define WEFT_KERNELS_CPU_PAIRS_H

#include "kernels_src/cpu/memory.h"

/* Where up to LANES pairs lie: in two runs of elements. */
typedef struct pair_place {
    bool zipped;
    int64_t first, first_count, second, second_count;
} pair_place;

/* `count` pairs from the one numbered `pair`, of the `pairs` that begin at element `start`. */
static inline pair_place place_pairs(bool zipped, int64_t start, int64_t pairs, int64_t pair,
                                     int64_t count) {
    int64_t first = start + (zipped ? 2 * pair : pair);
    int64_t first_count = zipped ? min(2 * count, LANES) : count;
    return (pair_place){zipped, first, first_count, first + (zipped ? LANES : pairs),
                        2 * count - first_count};
}

static inline void load_pairs(int64_t dtype, const void *data, pair_place at, vec *a, vec *b) {
    vec low = load(dtype, data, at.first, at.first_count);
    vec high = load(dtype, data, at.second, at.second_count);
    *a = at.zipped ? __builtin_shufflevector(low, high, EVEN_LANES) : low;
    *b = at.zipped ? __builtin_shufflevector(low, high, ODD_LANES) : high;
}

static inline void store_pairs(int64_t dtype, void *data, pair_place at, vec a, vec b) {
    store(dtype, data, at.first, at.first_count,
          at.zipped ? __builtin_shufflevector(a, b, ZIP_LOW) : a);
    store(dtype, data, at.second, at.second_count,
          at.zipped ? __builtin_shufflevector(a, b, ZIP_HIGH) : b);
}

#endif
