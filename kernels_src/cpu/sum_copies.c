/* Adds f32 copies of a tensor in order, and rounds the sum to its dtype. */
#include "kernels_src/cpu/memory.h"

extern const cpu_sum_copies_config CONFIG;

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_sum_copies_args *args = arguments;
    span mine = share_of(cpu_vectors(args->elements), task, tasks);
    for (int64_t at = mine.begin * LANES; at < mine.end * LANES; at += LANES) {
        int64_t count = min(LANES, args->elements - at);
        vec sum = 0;
        for (int64_t copy = 0; copy < args->copies; copy++)
            sum += load(CPU_F32, args->x, copy * args->elements + at, count);
        store(CONFIG.dtype, args->y, at, count, sum);
    }
}
