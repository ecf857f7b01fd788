/* Trades entries of an amax for the largest of their histories, to which it adds them. */
#include "kernels_src/cpu/fp8_rounding.h"
#include "kernels_src/cpu/quantise_args.h"

/* Moves every run one place on. The oldest drops out. */
static void push(float *runs, float newest) {
    for (int64_t end = CPU_AMAX_HISTORY - 1; end > 0; end -= LANES) {
        int64_t count = min(end, LANES);
        store(CPU_F32, runs, end - count + 1, count, load(CPU_F32, runs, end - count, count));
    }
    runs[0] = newest;
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)task, (void)tasks, (void)workspace;
    const cpu_scales_args *args = arguments;
    float *runs = args->values;
    for (int entry = 0; entry < CPU_SCALE_COUNT; entry++) {
        float largest = 0;
        if (args->entries >> entry & 1) {
            largest = largest_of(runs, CPU_AMAX_HISTORY);
            push(runs, args->x[entry]);
            runs += CPU_AMAX_HISTORY;
        }
        args->y[entry] = largest > 0 ? largest : args->x[entry];
    }
}
