#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/adamw.h"
#include "kernels_src/cuda/adamw_args.h"

weft_status weft_nvrtc_lower_adamw(weft_lowering *lowering) {
    weft_adamw job = weft_call_adamw(lowering->call);
    int run = weft_nvrtc_run(job.count, weft_nvrtc_full_run(WEFT_F32));
    weft_cuda_adamw_args args = {.count = job.count,
                                 .mean_step = (float)(1 - job.beta1),
                                 .square_step = (float)(1 - job.beta2),
                                 .eps = (float)job.eps,
                                 .weight_decay = (float)job.weight_decay,
                                 .clip_norm = (float)job.clip_norm,
                                 .clip_eps = (float)WEFT_CLIP_EPS};
    weft_instance instance = WEFT_INSTANCE("adamw", args);
    weft_instance_output(&instance, &args.state, WEFT_ADAMW_NEXT);
    weft_instance_input(&instance, &args.gradient, WEFT_ADAMW_GRADIENT);
    weft_instance_input(&instance, &args.schedule, WEFT_ADAMW_SCHEDULE);
    weft_instance_input(&instance, &args.squared_norm, WEFT_ADAMW_SQUARED_NORM);
    weft_instance_output(&instance, &args.weights, WEFT_ADAMW_WEIGHTS);
    weft_instance_type(&instance, "Out", job.weights_dtype ? job.weights_dtype : WEFT_F32);
    weft_instance_int(&instance, "run", run);
    return weft_instance_launch_threads(&instance, lowering, job.count / run);
}
