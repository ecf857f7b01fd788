#include "codegen/llvm/lower.h"
#include "graph/ops/adamw.h"
#include "kernels_src/cpu/adamw_args.h"

weft_status weft_cpu_lower_adamw(weft_lowering *lowering) {
    weft_adamw job = weft_call_adamw(lowering->call);
    cpu_adamw_config config = {job.weights_dtype};
    cpu_adamw_args args = {.count = job.count,
                           .mean_step = (float)(1 - job.beta1),
                           .square_step = (float)(1 - job.beta2),
                           .eps = (float)job.eps,
                           .weight_decay = (float)job.weight_decay,
                           .clip_norm = (float)job.clip_norm,
                           .clip_eps = (float)WEFT_CLIP_EPS};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_adamw_args, state, WEFT_SLOT_OUT + WEFT_ADAMW_NEXT),
        WEFT_POINTER(cpu_adamw_args, gradient, WEFT_SLOT_IN + WEFT_ADAMW_GRADIENT),
        WEFT_POINTER(cpu_adamw_args, schedule, WEFT_SLOT_IN + WEFT_ADAMW_SCHEDULE),
        WEFT_POINTER(cpu_adamw_args, squared_norm, WEFT_SLOT_IN + WEFT_ADAMW_SQUARED_NORM),
        WEFT_POINTER(cpu_adamw_args, weights, WEFT_SLOT_OUT + WEFT_ADAMW_WEIGHTS),
    };
    weft_cpu_launch launch = {.kernel = WEFT_CPU_adamw,
                              WEFT_CPU_CONFIG(config),
                              WEFT_CPU_ARGS(args, pointers),
                              .tasks = weft_cpu_tasks(lowering, cpu_vectors(job.count), 50)};
    return weft_cpu_emit(lowering, &launch);
}
