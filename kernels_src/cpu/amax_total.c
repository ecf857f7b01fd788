/* Puts the largest of the tasks' maxima in its entries of an amax. */
#include "kernels_src/cpu/fp8_rounding.h"
#include "kernels_src/cpu/quantise_args.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)task, (void)tasks, (void)workspace;
    const cpu_scales_args *args = arguments;
    float largest = largest_of(args->values, args->count);
    for (int entry = 0; entry < CPU_SCALE_COUNT; entry++)
        args->y[entry] = args->entries >> entry & 1 ? largest : args->x ? args->x[entry] : 0;
}
