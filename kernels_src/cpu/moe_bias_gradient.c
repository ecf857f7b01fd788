/* Gives each expert the weighted sum of its rows, in their order. */
#include "kernels_src/cpu/moe_rows.h"

/* The rows of the group after the one that has `before`. */
static inline span next_rows(const cpu_bias_gradient_args *args, int64_t group, span before) {
    int64_t count = min(max(args->counts[group], 0), args->rows - before.end);
    if (count != args->counts[group])
        raise_fault(args->fault, group);
    return (span){before.end, before.end + count};
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_bias_gradient_args *args = arguments;
    span mine = share_of(args->groups * ceil_div(args->width, CPU_MOE_COLUMNS), task, tasks);
    span rows = {0};
    for (int64_t unit = mine.begin, group = 0; unit < mine.end; unit++) {
        row_sums sums = start_sums(unit, args->width, workspace);
        while (group <= args->first_group + sums.row)
            rows = next_rows(args, group++, rows);
        for (int64_t row = rows.begin; row < rows.end; row++)
            add_row(sums, args->weights ? args->weights[args->slots[row]] : 1, args->dy,
                    args->gathers ? args->slots[row] / args->top_k : row, args->width);
        store_sums(sums, CPU_F32, args->dbias, args->width);
    }
}
