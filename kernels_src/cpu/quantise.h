/* Reading an operand of attention, without the tokens that it hides. */
#ifndef WEFT_KERNELS_CPU_QUANTISE_H
#define WEFT_KERNELS_CPU_QUANTISE_H

#include "kernels_src/cpu/fp8_rounding.h"
#include "kernels_src/cpu/packing.h"
#include "kernels_src/cpu/quantise_args.h"

extern const cpu_quantise_config CONFIG;

/* A token's position in its sequence, or -1 for padding. */
static inline int64_t position_of(const cpu_quantise_args *args, int64_t token) {
    int64_t row = global_index(&args->share, token);
    if (!args->packing.queries.lengths)
        return row;
    int64_t sequence = sequence_at(&args->packing, false, row);
    return sequence == NO_SEQUENCE ? -1 : row - args->packing.queries.starts[sequence];
}

static inline bool is_hidden(const cpu_quantise_args *args, int64_t entry, int64_t token) {
    return position_of(args, token) < 0 ||
           (args->mask && !args->mask[entry * args->tokens + token]);
}

static inline int64_t row_start(const cpu_quantise_args *args, int64_t entry, int64_t token) {
    return (entry * args->strides.batch + token * args->strides.token) * args->row_elements;
}

/* Up to a vector of elements. The difference turns infinities into NaN. */
static inline vec load_shown(const cpu_quantise_args *args, bool hidden, int64_t index,
                             int64_t left) {
    if (hidden)
        return 0;
    vec x = load(CONFIG.dtype, args->x, index, min(left, LANES));
    return x + (x - x); /* NOLINT(misc-redundant-expression) */
}

#endif
