/* Merges attention over disjoint sets of keys by log-sum-exp. */
#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/memory.h"

extern const cpu_merge_config CONFIG;

enum { MOST_VECTORS = 4 }; /* Of a row, that are summed in registers at once. */

static const void *part_of(const void *const first_two[2], int64_t part) {
    uintptr_t first = (uintptr_t)first_two[0];
    return (const void *)(first + (uintptr_t)part * ((uintptr_t)first_two[1] - first));
}

/* Finds each part's weight in `count` rows at once, and writes their merged lse. */
static void weigh_parts(const cpu_merge_args *args, int64_t row, int64_t count, vec *weights) {
    vec top = MINUS_INFINITY, total = 0;
    for (int64_t part = 0; part < args->parts; part++) {
        weights[part] = load(CPU_F32, part_of(args->lses, part), row, count);
        top = larger(top, weights[part]);
    }
    for (int64_t part = 0; part < args->parts; part++) {
        weights[part] = exponential(weights[part] - softmax_shift(top));
        total += weights[part];
    }
    for (int64_t part = 0; part < args->parts; part++)
        weights[part] *= ratio(1, total);
    if (args->lse)
        store(CPU_F32, args->lse, row, count, top + logarithm(total));
}

/* Merges a constant number of a row's vectors, from the `first`. `weights` has one for each part, a
 * vector apart. */
static void merge_vectors(const cpu_merge_args *args, int64_t row, const float *weights,
                          int64_t first, int64_t vectors) {
    const int64_t start = row * CONFIG.width;
    vec outs[MOST_VECTORS] = {0};
    for (int64_t part = 0; part < args->parts; part++) {
        float weight = weights[part * LANES];
        if (weight == 0) /* A part without keys may hold anything. */
            continue;
        UNROLL (v, vectors) {
            int64_t at = (first + v) * LANES;
            outs[v] += weight * load(CONFIG.part_dtype, part_of(args->outs, part), start + at,
                                     lanes_at(at, CONFIG.width));
        }
    }
    UNROLL (v, vectors) {
        int64_t at = (first + v) * LANES;
        store(CONFIG.dtype, args->out, start + at, lanes_at(at, CONFIG.width), outs[v]);
    }
}

static void merge_row(const cpu_merge_args *args, int64_t row, const float *weights) {
    const int64_t left_over = cpu_vectors(CONFIG.width) % MOST_VECTORS;
    const int64_t whole = cpu_vectors(CONFIG.width) - left_over;
    for (int64_t first = 0; first < whole; first += MOST_VECTORS)
        merge_vectors(args, row, weights, first, MOST_VECTORS);
    if (left_over)
        merge_vectors(args, row, weights, whole, left_over);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_merge_args *args = arguments;
    span mine = share_of(args->rows, task, tasks);
    for (int64_t row = mine.begin; row < mine.end; row += LANES) {
        int64_t count = min(LANES, mine.end - row);
        weigh_parts(args, row, count, workspace);
        for (int64_t i = 0; i < count; i++)
            merge_row(args, row + i, (const float *)workspace + i);
    }
}
