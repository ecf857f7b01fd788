/* Copies and weighs rows slot by slot, so that a token is still in the cache for its next slot. */
#include "kernels_src/cpu/formula.h"
#include "kernels_src/cpu/moe_rows.h"
#include "kernels_src/cpu/pairs.h"

static inline void clear_row(const cpu_row_move_args *args, int64_t row) {
    const int64_t width = args->width << CONFIG.gated;
    for (int64_t i = 0; i < width; i += LANES)
        store(CONFIG.dtype, args->y, row * width + i, min(LANES, width - i), 0);
}

/* Stores the gradients of some pairs, and returns the gate's results. */
static inline vec through_gate(const cpu_row_move_args *args, pair_place at, vec dy) {
    const vec on = 0, off = MINUS_INFINITY;
    vec gate, up, dgate, dup, value;
    load_pairs(CONFIG.dtype, args->partner, at, &gate, &up);
    weft_formula(&dgate, (vec[]){gate, up, dy, on, off, off});
    weft_formula(&dup, (vec[]){gate, up, dy, off, on, off});
    weft_formula(&value, (vec[]){gate, up, dy, off, off, on});
    store_pairs(CONFIG.dtype, args->y, at, dgate, dup);
    return value;
}

static inline vec bias_products(const cpu_row_move_args *args, int64_t slot) {
    const int64_t width = args->bias_width;
    vec sums = 0;
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t count = min(LANES, width - i);
        sums += load(CONFIG.dtype, args->dy, slot / args->top_k * width + i, count) *
                load(CONFIG.dtype, args->bias,
                     (args->indices[slot] - args->first_expert) * width + i, count);
    }
    return sums;
}

/* Returns the slot's dot product. */
static inline float spread(const cpu_row_move_args *args, int64_t slot, int64_t row) {
    const int64_t width = args->width, from = args->by_row ? row : slot / args->top_k;
    const int64_t to = args->slots ? row : slot, bytes = width * size_of(CONFIG.dtype);
    if (!CONFIG.gated && !args->weights && !args->dots) {
        copy_bytes((char *)args->y + to * bytes, (const char *)args->x + from * bytes, bytes);
        return 0;
    }
    float weight = args->weights ? args->weights[slot] : 1;
    vec sums = bias_products(args, slot);
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t count = min(LANES, width - i);
        vec x = load(CONFIG.dtype, args->x, from * width + i, count);
        if (CONFIG.gated) {
            pair_place at = place_pairs(CONFIG.interleaved, 2 * row * width, width, i, count);
            sums += x * through_gate(args, at, weight * x);
            continue;
        }
        store(CONFIG.dtype, args->y, to * width + i, count, weight * x);
        if (args->dots)
            sums += x * load(CONFIG.dtype, args->partner, row * width + i, count);
    }
    return sum_lanes(sums);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_row_move_args *args = arguments;
    span mine = share_of(args->tokens * args->top_k, task, tasks);
    for (int64_t slot = mine.begin; slot < mine.end; slot++) {
        int64_t row = row_of(args, slot);
        float dot = row >= 0 ? spread(args, slot, row) : 0;
        if (slot < args->filled_rows && (args->slots ? args->slots[slot] < 0 : row < 0))
            clear_row(args, slot); /* No slot writes that row. */
        if (args->dots)
            args->dots[slot] = dot;
        if (args->ids)
            args->ids[slot] = (int32_t)max(row, 0);
    }
}
