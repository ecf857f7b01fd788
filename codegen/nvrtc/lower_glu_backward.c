#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/glu_backward.h"
#include "kernels_src/cuda/glu_backward_args.h"

weft_status weft_nvrtc_lower_glu_backward(weft_lowering *lowering) {
    weft_glu_backward job = weft_call_glu_backward(lowering->call);
    int run = weft_nvrtc_run(job.width, weft_nvrtc_full_run(job.dtype));
    weft_cuda_glu_backward_args args = {.elements = job.rows * job.width, .width = job.width};
    weft_instance instance = WEFT_INSTANCE("glu_backward", args);
    weft_instance_input(&instance, &args.x, WEFT_GLU_BACKWARD_X);
    weft_instance_input(&instance, &args.dy, WEFT_GLU_BACKWARD_DY);
    weft_instance_output(&instance, &args.dx, 0);
    weft_instance_type(&instance, "T", job.dtype);
    weft_instance_int(&instance, "interleaved", job.interleaved);
    weft_instance_int(&instance, "run", run);
    weft_instance_formula(&instance, job.formula, NULL, 0);
    return weft_instance_launch_threads(&instance, lowering, args.elements / run);
}
