#include "codegen/llvm/lower.h"
#include "graph/ops/glu_backward.h"
#include "kernels_src/cpu/glu_backward_args.h"

weft_status weft_cpu_lower_glu_backward(weft_lowering *lowering) {
    weft_glu_backward job = weft_call_glu_backward(lowering->call);
    cpu_glu_backward_config config = {.dtype = job.dtype, .interleaved = job.interleaved};
    cpu_glu_backward_args args = {.rows = job.rows, .width = job.width};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_glu_backward_args, x, WEFT_SLOT_IN + WEFT_GLU_BACKWARD_X),
        WEFT_POINTER(cpu_glu_backward_args, dy, WEFT_SLOT_IN + WEFT_GLU_BACKWARD_DY),
        WEFT_POINTER(cpu_glu_backward_args, dx, WEFT_SLOT_OUT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_glu_backward,
        WEFT_CPU_CONFIG(config),
        .formula = job.formula,
        WEFT_CPU_ARGS(args, pointers),
        .tasks =
            weft_cpu_tasks(lowering, job.rows, 2 * cpu_vectors(job.width) * job.formula->count),
    };
    return weft_cpu_emit(lowering, &launch);
}
