#include "fit.h"
#include "graph_run.h"
#include "model_batch.h"

enum { FEWEST_REPEATS = 3, MOST_REPEATS = 10000 };

/* Does the work once, and says how long the part that counts took. */
typedef weft_status (*workload)(cli_job *job, const void *setting, double *seconds);

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The first run loads weights and kernels, so it is not timed. */
static weft_status median_seconds(cli_job *job, workload work, const void *setting,
                                  double *median) {
    weft_status status = WEFT_OK;
    size_t asked = (size_t)job->args.repeats;
    size_t fewest = asked ? asked : FEWEST_REPEATS;
    size_t most = asked ? asked : MOST_REPEATS;
    double *times = NULL;
    ALLOCATE(times, most);
    TRY(work(job, setting, median));
    double deadline = now_seconds() + 1;
    size_t count = 0;
    for (bool goes_on = true; goes_on;) {
        TRY(work(job, setting, &times[count++]));
        goes_on = count < fewest || (count < most && now_seconds() < deadline);
        if (!asked) /* Processes go by one clock. */
            TRY(weft_world_broadcast(job->world, &goes_on, sizeof goes_on));
    }
    qsort(times, count, sizeof *times, by_value);
    *median = (times[(count - 1) / 2] + times[count / 2]) / 2;
done:
    free(times);
    return status;
}

static weft_status time_graph(cli_job *job, const void *run, double *seconds) {
    double start = now_seconds();
    weft_status status = execute_graph(job, run);
    *seconds = now_seconds() - start;
    return status;
}

static weft_status bench_graph(cli_job *job) {
    if (!job->args.inputs || job->args.prompt_tokens || job->args.new_tokens)
        return MISUSE(job, "a graph needs --inputs FILE, and takes no token counts");
    weft_status status = WEFT_OK;
    graph_run run = {0};
    double seconds = 0;
    TRY(prepare_graph(job, &run));
    TRY(median_seconds(job, time_graph, &run, &seconds));
    const char *device = weft_context_device(job->context);
    if (job->args.json)
        TRY(print_json(json_pack("{sf ss}", "median_ms", 1e3 * seconds, "device", device)));
    else
        printf("%.4g ms on %s (median)\n", 1e3 * seconds, device);
done:
    release_graph(&run);
    return status;
}

/* Times the decode steps, or the prefill if there are none. */
typedef struct phase {
    weft_tokens prompt;
    int64_t steps;
} phase;

static weft_status time_phase(cli_job *job, const void *setting, double *seconds) {
    weft_status status = WEFT_OK;
    const phase *p = setting;
    weft_generation *generation = NULL;
    weft_sampling greedy = {sizeof greedy, .temperature = 1, .top_p = 1, .repetition_penalty = 1};
    weft_generate_options options = {
        .size = sizeof options, .sampling = &greedy, .ignore_eos = true};
    weft_generation_times times = {.size = sizeof times};
    TRY(weft_generate(job->model, &p->prompt, 1, p->steps + 1, &options, &generation));
    TRY(weft_generation_measure(generation, &times));
    *seconds = p->steps ? times.decode_seconds / (double)times.decode_steps : times.prefill_seconds;
done:
    weft_generation_destroy(generation);
    return status;
}

/* A count that was asked for must fit the model; a default shrinks until it does. */
static weft_status fit_count(const char *option, int64_t asked, int64_t usual, int64_t most,
                             int64_t *out) {
    *out = asked ? asked : (usual < most ? usual : most);
    if (*out >= 1 && *out <= most)
        return WEFT_OK;
    return weft_status_new(WEFT_E_RANGE, "%s: the model's context has room for at most %lld",
                           option, (long long)most);
}

static weft_status time_gradients(cli_job *job, const void *setting, double *seconds) {
    const model_batch *batch = setting;
    weft_outputs *outputs = NULL;
    double start = now_seconds();
    weft_status status =
        weft_model_differentiate(job->model, batch->tensors, COUNT(batch->tensors), &outputs);
    *seconds = now_seconds() - start;
    weft_outputs_destroy(outputs);
    return status;
}

static weft_status bench_gradients(cli_job *job, const model_batch *batch) {
    double seconds = 0;
    weft_status status = median_seconds(job, time_gradients, batch, &seconds);
    if (status)
        return status;
    const char *device = weft_context_device(job->context);
    const char *dtype = weft_dtype_name(weft_model_dtype(job->model));
    int64_t length = batch->shape[1];
    if (job->args.json)
        return print_json(json_pack("{sf sf sI ss ss}", "median_ms", 1e3 * seconds,
                                    "gradient_tokens_per_s", (double)length / seconds,
                                    "prompt_tokens", (json_int_t)length, "device", device, "dtype",
                                    dtype));
    printf("on %s in %s (median)\ngradients %6lld tokens: %9.1f tokens/s\n", device, dtype,
           (long long)length, (double)length / seconds);
    return WEFT_OK;
}

static weft_status bench_model(cli_job *job) {
    const arguments *args = &job->args;
    if (args->inputs)
        return MISUSE(job, "a model takes --prompt-tokens and --new-tokens, not --inputs");
    if (args->grad && args->new_tokens)
        return MISUSE(job, "--grad takes --prompt-tokens, not --new-tokens");
    weft_status status = WEFT_OK;
    model_batch batch = {0};
    int64_t length = 0;
    int64_t steps = 0;
    TRY(open_context(job));
    TRY(open_model(job));
    /* Both phases need room for the token that they end with. */
    int64_t room = weft_model_context_length(job->model) - 1;
    TRY(fit_count("--prompt-tokens", args->prompt_tokens, 512, room, &length));
    TRY(make_batch(job, 1, length, &batch));
    if (args->grad) {
        TRY(check_fit(
            job, (weft_workload){.task = WEFT_TASK_DIFFERENTIATE, .rows = 1, .tokens = length}));
        status = bench_gradients(job, &batch);
        goto done;
    }
    TRY(fit_count("--new-tokens", args->new_tokens, 64, room - 1, &steps));
    TRY(check_fit(job, (weft_workload){.rows = 1, .tokens = length}));
    TRY(check_fit(job, (weft_workload){.rows = 1, .tokens = 1, .decode_steps = steps}));

    double prefill = 0;
    double step = 0;
    TRY(median_seconds(job, time_phase, &(phase){{batch.ids, (size_t)length}, 0}, &prefill));
    TRY(median_seconds(job, time_phase, &(phase){{batch.ids, 1}, steps}, &step));
    const char *device = weft_context_device(job->context);
    const char *dtype = weft_dtype_name(weft_model_dtype(job->model));
    if (args->json)
        TRY(print_json(json_pack("{sf sf sI sI ss ss}", "prefill_tokens_per_s",
                                 (double)length / prefill, "decode_tokens_per_s", 1 / step,
                                 "prompt_tokens", (json_int_t)length, "new_tokens",
                                 (json_int_t)steps, "device", device, "dtype", dtype)));
    else
        printf("on %s in %s (medians)\nprefill %6lld tokens: %9.1f tokens/s\n"
               "decode  %6lld tokens: %9.1f tokens/s\n",
               device, dtype, (long long)length, (double)length / prefill, (long long)steps,
               1 / step);
done:
    free(batch.ids);
    return status;
}

static weft_status bench(cli_job *job) {
    bool is_model = false;
    weft_status status = locate_either(job, true, &is_model);
    if (status)
        return status;
    return is_model ? bench_model(job) : bench_graph(job);
}

const subcommand bench_command = {
    .name = "bench",
    .bit = BENCH,
    .operand = "a GRAPH or a MODEL",
    .summary = "time a graph, or a model's prefill and decode",
    .has_ranks = true,
    .usage = "weft bench GRAPH --inputs FILE\n"
             "       weft bench MODEL [--prompt-tokens N] [--new-tokens N]\n\n"
             "Prints medians, after one untimed run. Prefill computes only the last logits, and\n"
             "decode starts from a prompt of one token. With --grad, a model's loss and\n"
             "gradients are timed instead.",
    .run = bench,
};
