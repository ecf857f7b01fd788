#include "dim_sizes.h"
#include "graph_run.h"
#include "model_batch.h"
#include "terminal.h"

#include <math.h>
#include <weft/check.h>

/* Both are prime, so that no number of ranks divides them. */
enum { USUAL_TOKENS = 67, USUAL_DIM = 3 };

static weft_status check_graph(cli_job *job, weft_check_result *result) {
    weft_status status = WEFT_OK;
    graph_run run = {0};
    dim_sizes sizes = {0};
    TRY(read_graph(job, &run));
    TRY(read_sizes(job, run.graph, &sizes));
    if (!job->args.inputs)
        size_the_rest(run.graph, USUAL_TOKENS, USUAL_DIM, &sizes);
    TRY(open_context(job));
    if (job->args.inputs)
        TRY(add_parameters(job, &run));
    weft_compile_options options = graph_options(job, &run);
    options.dims = sizes.items;
    options.dim_count = sizes.count;
    TRY(name_both_files(job, weft_check(job->context, run.graph, &options, result)));
done:
    free(sizes.items);
    release_graph(&run);
    return status;
}

static weft_status check_model(cli_job *job, weft_check_result *result) {
    const arguments *args = &job->args;
    if (args->dims.count || (args->inputs && (args->tokens || args->batch_size)))
        return MISUSE(job, "a model takes either --inputs, or --tokens and --batch-size");
    weft_status status = WEFT_OK;
    weft_safetensors *file = NULL;
    model_batch batch = {0};
    size_t count = COUNT(batch.tensors);
    if (args->inputs)
        TRY(weft_safetensors_open(args->inputs, &file));
    TRY(open_context(job));
    TRY(open_model(job));
    if (!file)
        TRY(make_batch(job, args->batch_size ? args->batch_size : 1,
                       model_tokens(job, USUAL_TOKENS), &batch));
    const weft_tensor *inputs = file ? weft_safetensors_tensors(file, &count) : batch.tensors;
    TRY(name_both_files(job, weft_model_check(job->model, inputs, count, args->grad, result)));
done:
    free(batch.ids);
    weft_safetensors_destroy(file);
    return status;
}

/* JSON has no infinity and no NaN. */
static json_t *number(double value) {
    return isfinite(value) ? json_real(value) : json_sprintf("%g", value);
}

static weft_status print_result(const weft_check_result *r) {
    return print_json(json_pack(
        "{sb sI ss ss ss so so sI so so sb}", "differs", r->differs, "compared",
        (json_int_t)r->compared, "node", r->node, "op", r->op, "tensor", r->tensor, "error",
        number(r->error), "limit", number(r->limit), "index", (json_int_t)r->index, "got",
        number(r->got), "expected", number(r->expected), "only_as_planned", r->only_as_planned));
}

static weft_status report(const cli_job *job, const weft_check_result *r) {
    weft_status status = job->args.json ? print_result(r) : WEFT_OK;
    if (!status && r->differs)
        return weft_status_new(
            WEFT_E_INVALID,
            "node \"%s\" (%s) is the first that differs: \"%s\" has an error of %.3g, and the "
            "limit "
            "is %.3g; element %lld is %.7g instead of %.7g%s",
            r->node, r->op, r->tensor, r->error, r->limit, (long long)r->index, r->got, r->expected,
            r->only_as_planned ? "; it agrees when tensors share no memory" : "");
    if (!job->args.json)
        printf("%lld tensors agree on %s with --cp %d\n", (long long)r->compared,
               weft_context_device(job->context), weft_context_ranks(job->context));
    if (!job->args.json && r->error > 0) {
        printf("the largest error is %.3g, of a limit of %.3g, in \"", r->error, r->limit);
        print_whole(r->tensor);
        fputs("\" of node \"", stdout);
        print_whole(r->node);
        printf("\" (%s)\n", r->op);
    }
    return status;
}

static weft_status check(cli_job *job) {
    weft_status status = WEFT_OK;
    weft_check_result result = {.size = sizeof result};
    bool is_model = false;
    TRY(locate_either(job, true, &is_model));
    TRY(is_model ? check_model(job, &result) : check_graph(job, &result));
    TRY(report(job, &result));
done:
    return status;
}

const subcommand check_command = {
    .name = "check",
    .bit = CHECK,
    .operand = "a GRAPH or a MODEL",
    .summary = "compare with the unsharded reference; name the first node that differs",
    .usage =
        "weft check GRAPH [--cp N] [--grad] [--inputs FILE] [--tokens N] [--dim NAME=N]...\n"
        "       weft check MODEL [--cp N] [--grad] [--inputs FILE | --tokens N --batch-size N]\n\n"
        "Inputs that are not given are drawn at random, with 67 tokens and other dims of 3.\n"
        "The exit status is 1 if a node's result or an output differs.",
    .has_ranks = true,
    .run = check,
};
