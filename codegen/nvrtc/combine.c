#include "codegen/nvrtc/combine.h"

#include "codegen/nvrtc/instance.h"

weft_status weft_nvrtc_combine(weft_lowering *lowering, const weft_combination *job) {
    const weft_type *y = &lowering->call->out[0];
    int run = weft_nvrtc_run(job->width | job->first_column | weft_width(y),
                             weft_nvrtc_full_run(y->dtype));
    weft_cuda_combine_args args = {.tokens = weft_rows(y), .x_rows = job->x_rows};
    weft_instance instance = WEFT_INSTANCE("combine", args);
    args.top_k = weft_instance_size(&instance, weft_width(&lowering->call->in[job->rows_port]),
                                    "the number of experts per token");
    args.y_pitch = weft_instance_size(&instance, weft_width(y), "the width");
    args.x_pitch = (int)weft_min(job->width, args.y_pitch);
    args.row_runs = args.x_pitch / run;
    weft_instance_point(&instance, &args.x, job->x_slot, 0);
    weft_instance_input(&instance, &args.rows, job->rows_port);
    if (job->weights_port >= 0)
        weft_instance_input(&instance, &args.weights, job->weights_port);
    if (job->faults)
        weft_instance_point(&instance, &args.fault, WEFT_SLOT_FAULT, 0);
    weft_instance_point(&instance, &args.y, WEFT_SLOT_OUT,
                        job->first_column * (int64_t)weft_dtype_size(y->dtype));
    weft_instance_type(&instance, "T", lowering->call->in[0].dtype);
    weft_instance_type(&instance, "Out", y->dtype);
    weft_instance_int(&instance, "run", run);
    return weft_instance_launch_threads(&instance, lowering, args.tokens * args.row_runs);
}
