#include "dim_sizes.h"
#include "fit.h"
#include "forecast_report.h"
#include "graph_run.h"

#include <string.h>

/* A plan for more ranks is for a cluster, whose hosts compile for themselves. */
enum { MOST_RANKS_WITH_KERNELS = 8 };

/* A round figure for weft, LLVM and MPI in a process. bench/sharing_memory.py measures it. */
enum { CPU_PROGRAM_BYTES = 75000000 };

static bool kernels_are(const cli_job *job, const char *choice) {
    return strcmp(job->args.kernels ? job->args.kernels : "auto", choice) == 0;
}

static unsigned flags_of(const cli_job *job) {
    bool compiles =
        kernels_are(job, "always") ||
        (kernels_are(job, "auto") && weft_context_ranks(job->context) <= MOST_RANKS_WITH_KERNELS);
    return (compiles ? WEFT_FORECAST_KERNELS : 0) |
           (job->args.processes ? WEFT_FORECAST_PROCESSES : 0);
}

static weft_status show(const cli_job *job, const weft_forecast *forecast) {
    int ranks = weft_context_ranks(job->context);
    bool is_cpu = strcmp(weft_context_device(job->context), "cpu") == 0;
    int64_t program_bytes = is_cpu && (ranks == 1 || job->args.processes) ? CPU_PROGRAM_BYTES : 0;
    if (job->args.json)
        return print_forecast_as_json(forecast, ranks, program_bytes);
    weft_status status = print_forecast(forecast, ranks, program_bytes, job->args.verbose);
    if (!status && kernels_are(job, "auto") && !(flags_of(job) & WEFT_FORECAST_KERNELS))
        puts("No kernel was compiled; --kernels always does that.");
    flush_output();
    return status;
}

static weft_status compile_graph(cli_job *job) {
    if (job->args.chunk_size || job->args.new_tokens)
        return MISUSE(job, "--chunk-size and --new-tokens are for a model");
    weft_status status = WEFT_OK;
    graph_run run = {0};
    dim_sizes sizes = {0};
    weft_forecast *forecast = NULL;
    TRY(read_graph(job, &run));
    TRY(read_sizes(job, run.graph, &sizes));
    TRY(open_context(job));
    weft_compile_options options = graph_options(job, &run);
    options.dims = sizes.items;
    options.dim_count = sizes.count;
    status = weft_graph_forecast(job->context, run.graph, &options, flags_of(job), &forecast);
    if (weft_status_code(status) == WEFT_E_NOT_FOUND)
        status = weft_status_wrap(status, "give the sizes with --dim NAME=N, --tokens or --inputs");
    TRY(weft_status_wrap(status, "%s", job->path));
    TRY(show(job, forecast));
    if (job->args.memory)
        TRY(weft_graph_check_fit(job->context, run.graph, &options));
done:
    weft_forecast_destroy(forecast);
    free(sizes.items);
    release_graph(&run);
    return status;
}

static weft_status compile_model(cli_job *job) {
    const arguments *args = &job->args;
    if (args->inputs || args->dims.count)
        return MISUSE(job, "a model takes --tokens and --batch-size, not --inputs or --dim");
    if (args->grad && (args->chunk_size || args->new_tokens))
        return MISUSE(job, "--grad takes neither --chunk-size nor --new-tokens");
    weft_status status = WEFT_OK;
    weft_forecast *forecast = NULL;
    TRY(open_context(job));
    TRY(open_model(job));
    weft_workload workload = {.size = sizeof workload,
                              .task = args->grad ? WEFT_TASK_DIFFERENTIATE : WEFT_TASK_GENERATE,
                              .rows = args->batch_size ? (size_t)args->batch_size : 1,
                              .tokens = model_tokens(job, 512),
                              .decode_steps = args->new_tokens ? args->new_tokens : !args->grad,
                              .chunk_tokens = args->chunk_size};
    if (workload.tokens > weft_model_context_length(job->model))
        say("warning: the model's context holds %lld tokens, so a run of %lld needs a longer one",
            (long long)weft_model_context_length(job->model), (long long)workload.tokens);
    TRY(weft_model_forecast(job->model, &workload, flags_of(job), &forecast));
    if (!args->json)
        printf("A plan for %zu x %lld tokens in %s, for %s\n", workload.rows,
               (long long)workload.tokens, weft_dtype_name(weft_model_dtype(job->model)),
               args->target);
    TRY(show(job, forecast));
    if (args->memory)
        TRY(check_fit(job, workload));
done:
    weft_forecast_destroy(forecast);
    return status;
}

static weft_status compile(cli_job *job) {
    arguments *args = &job->args;
    if (args->device && strcmp(args->device, "reference") == 0)
        return MISUSE(job, "the reference device has no kernels to compile");
    if (!args->target && args->device && strcmp(args->device, "cuda") == 0)
        return MISUSE(job, "compile opens no device: name the card, as in --target sm_90a");
    if (!args->target)
        args->target = "host";
    if (args->processes && args->memory && strcmp(args->target, "host") == 0)
        return MISUSE(job, "--memory cannot tell which of the --processes share a host");
    bool is_model = false;
    weft_status status = locate_either(job, false, &is_model);
    if (status)
        return status;
    return is_model ? compile_model(job) : compile_graph(job);
}

const subcommand compile_command = {
    .name = "compile",
    .bit = COMPILE,
    .operand = "a GRAPH or a MODEL",
    .summary = "plan and compile without a device; print memory and traffic",
    .usage =
        "weft compile GRAPH [--inputs FILE] [--tokens N] [--dim NAME=N]...\n"
        "       weft compile MODEL [--tokens N] [--batch-size N] [--new-tokens N]\n\n"
        "Needs neither a device nor weights. Prints what each rank holds, sends and computes.\n"
        "A model's plan is for generating from a prompt, of 512 tokens by default. With --grad,\n"
        "it is for the loss and its gradients. With --memory, it fails if that is too little.",
    .run = compile,
};
