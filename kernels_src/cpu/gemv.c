/* `linear` for a few rows. */
#include "kernels_src/cpu/gemv.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_linear_args *args = arguments;
    span mine = share_of(ceil_div(args->columns, gemv_unit()), task, tasks);
    run_gemv(args, gemv_columns(args, mine), workspace);
}
