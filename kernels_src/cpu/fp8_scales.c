/* Attention's scales, from an amax. */
#include "kernels_src/cpu/fp8_rounding.h"
#include "kernels_src/cpu/quantise_args.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)task, (void)tasks, (void)workspace;
    const cpu_scales_args *args = arguments;
    vec amax = load(CPU_F32, args->x, 0, CPU_SCALE_COUNT);
    amax[CPU_SCALE_DS] += args->terms * amax[CPU_SCALE_DOUT] * amax[CPU_SCALE_V];
    vec largest = pick(first_lanes(CPU_SCALE_DOUT), fp8_format_of(CPU_F8E4M3).largest,
                       fp8_format_of(CPU_F8E5M2).largest);
    vec scales = pick(amax > 0, larger(smaller(amax, __FLT_MAX__) / largest, __FLT_MIN__), 1);
    store(CPU_F32, args->y, 0, CPU_SCALE_COUNT,
          pick(first_lanes(CPU_SCALE_DS), scales, power_above(scales)));
}
