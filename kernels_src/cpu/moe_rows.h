/* What the kernels that move rows between tokens and experts share. */
#ifndef WEFT_KERNELS_CPU_MOE_ROWS_H
#define WEFT_KERNELS_CPU_MOE_ROWS_H

#include "kernels_src/cpu/memory.h"
#include "kernels_src/cpu/moe_args.h"

extern const cpu_moe_config CONFIG;

/* The row of a slot, or -1. */
static inline int64_t row_of(const cpu_row_move_args *args, int64_t slot) {
    int64_t row = args->rows[slot];
    if (row >= -1 && row < args->row_count)
        return row;
    raise_fault(args->fault, row);
    return -1;
}

/* The sums of one unit of work: some columns of one row of the result. */
typedef struct row_sums {
    int64_t row, first, count;
    vec *totals;
} row_sums;

static inline row_sums start_sums(int64_t unit, int64_t width, void *workspace) {
    int64_t per_row = ceil_div(width, CPU_MOE_COLUMNS), first = unit % per_row * CPU_MOE_COLUMNS;
    row_sums sums = {unit / per_row, first, min(CPU_MOE_COLUMNS, width - first), workspace};
    for (int64_t i = 0; i < cpu_vectors(sums.count); i++)
        sums.totals[i] = 0;
    return sums;
}

static inline void add_row(row_sums sums, float weight, const void *x, int64_t row, int64_t width) {
    for (int64_t i = 0; i < sums.count; i += LANES)
        sums.totals[i / LANES] += weight * load(CONFIG.dtype, x, row * width + sums.first + i,
                                                min(LANES, sums.count - i));
}

static inline void store_sums(row_sums sums, int64_t dtype, void *y, int64_t width) {
    for (int64_t i = 0; i < sums.count; i += LANES)
        store(dtype, y, sums.row * width + sums.first + i, min(LANES, sums.count - i),
              sums.totals[i / LANES]);
}

#endif
