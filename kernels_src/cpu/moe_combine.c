/* Gives each token the weighted sum of its rows, in the order of its slots. */
#include "kernels_src/cpu/moe_rows.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_row_move_args *args = arguments;
    span mine = share_of(args->tokens * ceil_div(args->width, CPU_MOE_COLUMNS), task, tasks);
    for (int64_t unit = mine.begin; unit < mine.end; unit++) {
        row_sums sums = start_sums(unit, args->width, workspace);
        for (int64_t slot = sums.row * args->top_k; slot < (sums.row + 1) * args->top_k; slot++) {
            int64_t row = row_of(args, slot);
            if (row >= 0)
                add_row(sums, args->weights ? args->weights[slot] : 1, args->x, row, args->width);
        }
        store_sums(sums, CONFIG.out_dtype, args->y, args->width);
    }
}
