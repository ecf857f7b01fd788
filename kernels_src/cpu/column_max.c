/* The maximum of each column, or -inf without rows. */
#include "kernels_src/cpu/memory.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_column_max_args *args = arguments;
    span mine = share_of(args->columns, task, tasks);
    for (int64_t column = mine.begin; column < mine.end; column += LANES) {
        int64_t count = min(LANES, mine.end - column);
        vec top = MINUS_INFINITY;
        for (int64_t row = 0; row < args->rows; row++)
            top = larger(top, load(CPU_F32, args->x, row * args->columns + column, count));
        store(CPU_F32, args->y, column, count, top);
    }
}
