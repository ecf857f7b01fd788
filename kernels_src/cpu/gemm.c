/* `linear` for many rows, and the gradient of its weights. */
#include "kernels_src/cpu/gemm.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_linear_args *args = arguments;
    run_gemm(args, share_of(gemm_tiles(args), task, tasks), workspace);
}
