#include "fit.h"
#include "graph_run.h"

static weft_status run_graph(cli_job *job) {
    weft_status status = WEFT_OK;
    graph_run run = {0};
    TRY(prepare_graph(job, &run));
    TRY(execute_graph(job, &run));
    TRY(write_results(job, run.outputs, run.output_count));
done:
    release_graph(&run);
    return status;
}

static weft_status run_model(cli_job *job) {
    weft_status status = WEFT_OK;
    weft_safetensors *file = NULL;
    weft_outputs *outputs = NULL;
    size_t count = 0;
    TRY(weft_safetensors_open(job->args.inputs, &file));
    TRY(open_context(job));
    TRY(open_model(job));
    TRY(check_batch_fits(job, file));
    const weft_tensor *tensors = weft_safetensors_tensors(file, &count);
    TRY(name_both_files(job, (job->args.grad ? weft_model_differentiate : weft_model_run)(
                                 job->model, tensors, count, &outputs)));
    tensors = weft_outputs_tensors(outputs, &count);
    TRY(write_results(job, tensors, count));
done:
    weft_outputs_destroy(outputs);
    weft_safetensors_destroy(file);
    return status;
}

static weft_status run(cli_job *job) {
    if (!job->args.inputs || !job->args.output)
        return MISUSE(job, "run needs --inputs FILE and --output FILE");
    bool is_model = false;
    weft_status status = locate_either(job, true, &is_model);
    if (status)
        return status;
    return is_model ? run_model(job) : run_graph(job);
}

const subcommand run_command = {
    .name = "run",
    .bit = RUN,
    .operand = "a GRAPH or a MODEL",
    .summary = "compute a graph's outputs or a model's logits",
    .has_ranks = true,
    .usage = "weft run GRAPH|MODEL --inputs FILE --output FILE\n\n"
             "A graph takes its inputs and parameters from the file, by name. A model takes\n"
             "input_ids, and optionally attention_mask and labels; it gives logits and loss.\n"
             "With --grad, a graph takes seeds grad.OUTPUT from the file, and a model gives the\n"
             "gradient of its loss as grad.TENSOR for each tensor of its checkpoint.",
    .run = run,
};
