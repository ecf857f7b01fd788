#include "dim_sizes.h"
#include "graph_run.h"

#include <string.h>

static void print_usage_row(int rank, const weft_plan_usage *usage) {
    printf("  %4d %12s %12s %12s %12s %14s\n", rank, format_quantity(usage->weight_bytes, "B").text,
           format_quantity(usage->state_bytes, "B").text,
           format_quantity(usage->activation_bytes, "B").text,
           format_quantity(usage->sent_bytes, "B").text,
           format_quantity(usage->flops, "FLOP").text);
}

static json_t *usage_to_json(const weft_plan_usage *usage) {
    return json_pack("{sI sI sI sI sI sI sI}", "weight_bytes", (json_int_t)usage->weight_bytes,
                     "state_bytes", (json_int_t)usage->state_bytes, "activation_bytes",
                     (json_int_t)usage->activation_bytes, "sent_bytes",
                     (json_int_t)usage->sent_bytes, "flops", (json_int_t)usage->flops, "nodes",
                     (json_int_t)usage->nodes, "kernels", (json_int_t)usage->kernels);
}

/* Prints a table with a row per rank or, for --json, adds the rows to `report`. */
static weft_status show_plan(const cli_job *job, const char *name, const weft_plan *plan,
                             json_t *report) {
    weft_status status = WEFT_OK;
    json_t *ranks = json_array();
    TRY(json_object_set_new(report, name, ranks) == 0 ? WEFT_OK : out_of_memory());
    for (int rank = 0; rank < weft_context_ranks(job->context); rank++) {
        weft_plan_usage usage = {.size = sizeof usage};
        TRY(weft_plan_measure(plan, rank, &usage));
        if (job->args.json) {
            TRY(json_array_append_new(ranks, usage_to_json(&usage)) ? out_of_memory() : WEFT_OK);
            continue;
        }
        if (rank == 0)
            printf("%s: %lld nodes, %lld kernels\n  %4s %12s %12s %12s %12s %14s\n", name,
                   (long long)usage.nodes, (long long)usage.kernels, "rank", "weights", "cache",
                   "activations", "sent", "work");
        print_usage_row(rank, &usage);
    }
done:
    return status;
}

static weft_status compile_graph(cli_job *job, json_t *report) {
    weft_status status = WEFT_OK;
    graph_run run = {0};
    dim_sizes sizes = {0};
    TRY(read_graph(job, &run));
    TRY(read_sizes(job, run.graph, &sizes));
    TRY(open_context(job));
    weft_compile_options options = graph_options(job, &run);
    options.dims = sizes.items;
    options.dim_count = sizes.count;
    status = weft_compile(job->context, run.graph, &options, &run.plan);
    if (weft_status_code(status) == WEFT_E_NOT_FOUND)
        status = weft_status_wrap(status, "give the sizes with --dim NAME=N, --tokens or --inputs");
    TRY(weft_status_wrap(status, "%s", job->path));
    TRY(show_plan(job, "graph", run.plan, report));
done:
    free(sizes.items);
    release_graph(&run);
    return status;
}

static weft_status compile_model(cli_job *job, json_t *report) {
    static const char *const names[] = {
        [WEFT_PREFILL] = "prefill", [WEFT_DECODE] = "decode", [WEFT_GRADIENTS] = "gradients"};
    const arguments *args = &job->args;
    if (args->inputs || args->dims.count)
        return MISUSE(job, "a model takes --tokens and --batch-size, not --inputs or --dim");
    weft_status status = WEFT_OK;
    TRY(open_context(job));
    TRY(open_model(job));
    int64_t tokens = model_tokens(job, 512);
    int64_t batch = args->batch_size ? args->batch_size : 1;
    weft_phase first = args->grad ? WEFT_GRADIENTS : WEFT_PREFILL;
    weft_phase last = args->grad ? WEFT_GRADIENTS : WEFT_DECODE;
    for (weft_phase phase = first; phase <= last && !status; phase++) {
        weft_plan *plan = NULL;
        TRY(weft_model_compile(job->model, phase, batch, tokens, &plan));
        if (phase == first && !args->json)
            printf("%lld x %lld tokens in %s, for %s\n", (long long)batch, (long long)tokens,
                   weft_dtype_name(weft_model_dtype(job->model)), args->target);
        status = show_plan(job, names[phase], plan, report);
        weft_plan_destroy(plan);
    }
done:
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
    weft_status status = WEFT_OK;
    json_t *report = json_object();
    bool is_model = false;
    TRY(locate_either(job, false, &is_model));
    TRY(is_model ? compile_model(job, report) : compile_graph(job, report));
    if (args->json)
        TRY(print_json(json_incref(report)));
done:
    json_decref(report);
    return status;
}

const subcommand compile_command = {
    .name = "compile",
    .bit = COMPILE,
    .operand = "a GRAPH or a MODEL",
    .summary = "plan and compile without a device; print memory and traffic",
    .usage =
        "weft compile GRAPH [--inputs FILE] [--tokens N] [--dim NAME=N]...\n"
        "       weft compile MODEL [--tokens N] [--batch-size N]\n\n"
        "Needs neither a device nor weights. Prints what each rank holds, sends and computes.\n"
        "A model has 512 tokens by default. With --grad, its plan is the loss and its gradients.",
    .run = compile,
};
