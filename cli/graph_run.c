#include "graph_run.h"

#include <weft/forecast.h>

weft_status read_graph(const cli_job *job, graph_run *run) {
    weft_status status = WEFT_OK;
    TRY(weft_graph_load(job->path, &run->graph));
    if (job->args.inputs) {
        TRY(weft_safetensors_open(job->args.inputs, &run->file));
        run->inputs = weft_safetensors_tensors(run->file, &run->input_count);
    }
done:
    return status;
}

weft_status name_both_files(const cli_job *job, weft_status status) {
    if (!job->args.inputs)
        return weft_status_wrap(status, "%s", job->args.source);
    return weft_status_wrap(status, "%s with %s", job->args.source, job->args.inputs);
}

weft_compile_options graph_options(const cli_job *job, const graph_run *run) {
    return (weft_compile_options){.size = sizeof(weft_compile_options),
                                  .inputs = run->inputs,
                                  .input_count = run->input_count,
                                  .weights = run->weights,
                                  .gradients = job->args.grad};
}

weft_status add_parameters(const cli_job *job, graph_run *run) {
    weft_status status = weft_weights_create(job->context, &run->weights);
    const char *name = NULL;
    for (size_t i = 0; !status && (name = weft_graph_parameter_name(run->graph, i)); i++) {
        const weft_tensor *found = weft_safetensors_find(run->file, name);
        status =
            found ? weft_weights_add(run->weights, name, &found->tensor, 1, WEFT_WEIGHT_MAPPED)
                  : weft_status_new(WEFT_E_NOT_FOUND, "no tensor for the parameter \"%s\"", name);
    }
    return name_both_files(job, status);
}

static weft_status allocate_outputs(graph_run *run) {
    weft_status status = WEFT_OK;
    const size_t alignment = 64;
    size_t count = 0;
    while (weft_plan_output(run->plan, count, &(weft_tensor){0}))
        count++;
    ALLOCATE(run->outputs, count);
    for (; run->output_count < count; run->output_count++) {
        weft_tensor *output = &run->outputs[run->output_count];
        weft_plan_output(run->plan, run->output_count, output);
        size_t bytes = weft_tensor_bytes(&output->tensor);
        output->tensor.data = aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
        if (!output->tensor.data)
            return weft_status_new(WEFT_E_MEMORY,
                                   "no memory for the %zu bytes of the output \"%s\"", bytes,
                                   output->name);
    }
done:
    return status;
}

weft_status prepare_graph(cli_job *job, graph_run *run) {
    weft_status status = WEFT_OK;
    TRY(read_graph(job, run));
    TRY(open_context(job));
    TRY(add_parameters(job, run));
    weft_compile_options options = graph_options(job, run);
    TRY(name_both_files(job, weft_graph_check_fit(job->context, run->graph, &options)));
    TRY(name_both_files(job, weft_compile(job->context, run->graph, &options, &run->plan)));
    TRY(allocate_outputs(run));
done:
    return status;
}

weft_status execute_graph(const cli_job *job, const graph_run *run) {
    return name_both_files(job, weft_plan_run(run->plan, run->inputs, run->input_count,
                                              run->outputs, run->output_count));
}

void release_graph(graph_run *run) {
    for (size_t i = 0; i < run->output_count; i++)
        free(run->outputs[i].tensor.data);
    free(run->outputs);
    weft_plan_destroy(run->plan);
    weft_weights_destroy(run->weights);
    weft_safetensors_destroy(run->file);
    weft_graph_destroy(run->graph);
}
