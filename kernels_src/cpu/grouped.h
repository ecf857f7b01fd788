/* A grouped product is a product for each group, which GEMM or GEMV runs as it would any other. */
#ifndef WEFT_KERNELS_CPU_GROUPED_H
#define WEFT_KERNELS_CPU_GROUPED_H

#include "kernels_src/cpu/gemm.h"
#include "kernels_src/cpu/gemv.h"
#include "kernels_src/cpu/grouped_args.h"

static inline span rows_after(const cpu_grouped_args *args, span before, int64_t count) {
    return (span){before.end, min(before.end + max(count, 0), args->rows)};
}

/* The rows of a group, given those of the one before. For heads, only their number counts. */
static inline span next_rows(const cpu_grouped_args *args, int64_t group, span before) {
    if (CONFIG.by_head)
        return (span){0, args->rows / args->first.groups};
    return rows_after(args, before, args->counts[args->first_group + group]);
}

/* Returns the rows of all this rank's groups. One task reports the first count that is wrong. */
static inline span check_counts(const cpu_grouped_args *args, bool reports) {
    span rows = {0, 0}, used = {0, 0};
    for (int64_t group = 0; group < args->counted_groups; group++) {
        rows = rows_after(args, rows, args->counts[group]);
        if (reports && rows.end - rows.begin != args->counts[group]) {
            raise_fault(args->fault, group);
            reports = false;
        }
        used.begin = group < args->first_group ? rows.end : used.begin;
        used.end = group < args->first_group + args->first.groups ? rows.end : used.end;
    }
    return used;
}

static inline cpu_linear_args product_of(const cpu_grouped_args *args, int64_t group, span rows) {
    cpu_linear_args product = args->first;
    product.first_row = CONFIG.by_head ? group : rows.begin;
    if (CONFIG.x_transposed) {
        product.depth = rows.end - rows.begin;
        product.y = (float *)product.y + group * product.rows * product.columns;
        return product;
    }
    weight_row start = weight_row_at(&product, group * args->w_group_rows);
    product.rows = rows.end - rows.begin;
    product.w = start.elements;
    product.scales = start.scales;
    product.bias = element(CONFIG.dtype, product.bias, group * CONFIG.halves * product.columns);
    return product;
}

/* A kernel for one token has no GEMM in it, and a weight gradient no GEMV. */
static inline bool takes_gemv(int64_t rows) {
    return !CONFIG.x_transposed && (CONFIG.rows_at_once == 1 || rows <= CPU_GEMV_ROWS);
}

#endif
