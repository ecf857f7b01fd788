#include "base/file.h"
#include "base/json.h"
#include "models/host_tensor.h"
#include "tests/faults/scenarios.h"

#include <math.h>
#include <string.h>

enum { TOKENS = 4, WIDTH = 16, MOST_OUTPUTS = 4, RUNS_UNTIL_REPLAYED = 4 };

#define GRAPH_HEAD                                                                          \
    "{'format': 'weft-graph/1', 'sequence_dims': ['S'], 'outputs': ['y'], 'inputs': ["      \
    "{'name': 'x', 'dtype': 'f32', 'shape': [1, 'S', 1, 16], 'grad': true},"                \
    "{'name': 'w', 'dtype': 'f32', 'shape': [16, 16], 'kind': 'parameter', 'grad': true}]," \
    "'nodes': ["

static const char *const graphs[][2] = {
    {"layer.json",
     GRAPH_HEAD "{'op': 'linear', 'inputs': {'x': 'x', 'w': 'w'}, 'outputs': {'y': 'q'}},"
                "{'op': 'attention', 'inputs': {'q': 'q', 'k': 'x', 'v': 'x'},"
                " 'attrs': {'causal': true}, 'outputs': {'out': 'o'}, 'label': 'layers.0.mix'},"
                "{'op': 'activation', 'inputs': {'x': 'o'}, 'attrs': {'function': 'silu'},"
                " 'outputs': {'y': 'a'}},"
                "{'op': 'add', 'inputs': {'a': 'a', 'b': 'x'}, 'outputs': {'y': 'y'}}]}"},
    {"product.json", GRAPH_HEAD
     "{'op': 'cast', 'inputs': {'x': 'x'}, 'attrs': {'dtype': 'f16'}, 'outputs': {'y': 'a'}},"
     "{'op': 'cast', 'inputs': {'x': 'w'}, 'attrs': {'dtype': 'f16'}, 'outputs': {'y': 'b'}},"
     "{'op': 'linear', 'inputs': {'x': 'a', 'w': 'b'}, 'outputs': {'y': 'c'}},"
     "{'op': 'cast', 'inputs': {'x': 'c'}, 'attrs': {'dtype': 'f32'}, 'outputs': {'y': 'y'}}]}"},
    {"scaling.json",
     GRAPH_HEAD "{'op': 'mul', 'inputs': {'a': 'x', 'b': 'x'}, 'outputs': {'y': 'y'}}]}"},
};

void write_graphs(void) {
    for (size_t i = 0; i < WEFT_COUNT(graphs); i++) {
        char *text = (char *)text_of("%s", graphs[i][1]);
        for (char *quote = text; (quote = strchr(quote, '\''));)
            *quote = '"';
        write_scratch(graphs[i][0], text);
    }
    float values[WIDTH * WIDTH + 1];
    for (size_t i = 0; i < WEFT_COUNT(values); i++)
        values[i] = (float)sin((double)(i * i)) / 2;
    int64_t rows[] = {1, TOKENS, 1, WIDTH}, square[] = {WIDTH, WIDTH};
    weft_tensor tensors[] = {weft_host_tensor_of("x", WEFT_F32, values, rows, 4),
                             weft_host_tensor_of("grad.y", WEFT_F32, values + WIDTH, rows, 4),
                             weft_host_tensor_of("w", WEFT_F32, values + 1, square, 2)};
    assert_ok(weft_safetensors_save(scratch_path("layer.safetensors"), tensors, 3));
}

/* A graph keeps its first error, so a failure means starting again. */
static weft_status build(weft_graph **out) {
    weft_graph_destroy(*out);
    WEFT_RETURN_IF(weft_graph_create(out));
    weft_graph *graph = *out;
    int64_t rows[] = {weft_graph_dim(graph, "S", true), WIDTH};
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, rows, 2);
    weft_value w = weft_graph_parameter(graph, "w", WEFT_F32, WEFT_BF16, rows + 1, 1);
    weft_graph_want_gradient(graph, w);
    weft_graph_label(graph, "layers.0.norm");
    x = WEFT_APPLY(graph, "rms_norm", WEFT_IN("x", x), WEFT_IN("weight", w),
                   WEFT_FLOAT("eps", 0.01));
    x = WEFT_APPLY(graph, "activation", WEFT_IN("x", x), WEFT_TEXT("function", "silu"));
    weft_graph_output(graph, "y", x);
    return weft_graph_check(graph);
}

void copy_graph(const scenario *subject) {
    weft_graph *graph = NULL;
    write_older("out/copy.json");
    STEP(subject->input ? weft_graph_load(subject->input, &graph) : build(&graph));
    SAVING_STEP(weft_graph_save(graph, "out/copy.json"));
    note_file("out/copy.json");
    for (weft_dump_format format = WEFT_DUMP_TEXT; format <= WEFT_DUMP_DOT; format++) {
        char *text = NULL;
        STEP(weft_graph_dump(graph, format, &text));
        note_bytes(text, strlen(text));
        weft_free(text);
    }
    weft_graph_destroy(graph);
}

typedef struct job {
    weft_plan *plan;
    weft_tensor inputs[2]; /* x and the seed. */
    weft_tensor outputs[MOST_OUTPUTS];
    size_t output_count;
    float values[MOST_OUTPUTS][WIDTH * WIDTH];
} job;

static void clear_outputs(job *j) {
    memset(j->values, 0xFF, sizeof j->values);
    for (j->output_count = 0;
         weft_plan_output(j->plan, j->output_count, &j->outputs[j->output_count]);
         j->output_count++)
        j->outputs[j->output_count].tensor.data = j->values[j->output_count];
}

static void note_outputs(const job *j) {
    for (size_t i = 0; i < j->output_count; i++)
        note_floats(j->values[i], weft_tensor_bytes(&j->outputs[i].tensor) / sizeof(float));
}

static void run_in_two_calls(job *j) {
    weft_saved *saved = NULL;
    STEP(weft_plan_forward(j->plan, j->inputs, 1, j->outputs, 1, &saved));
    STEP(weft_plan_backward(j->plan, saved, j->inputs + 1, 1, j->outputs + 1, j->output_count - 1,
                            WEFT_KEEP_SAVED));
    WATCHED(weft_saved_destroy(saved));
}

/* A trace and its snapshot are two files, of which a failure may leave one as it was. */
static void require_whole(const char *path, const char *fragment, bool may_be_older) {
    weft_bytes text = {0};
    assert_ok(weft_file_read(path, SIZE_MAX / 2, &text));
    json_t *json = json_loads(text.data, 0, NULL);
    bool is_whole = json && strstr(text.data, fragment) && !strstr(text.data, "UTF-8");
    if (!is_whole && !(may_be_older && strcmp(text.data, "older") == 0))
        report_flaw("%s is damaged", path);
    json_decref(json);
    free(text.data);
}

static void save_trace(weft_context *context) {
    write_older("out/trace.json");
    write_older("out/trace.memory.json");
    for (bool is_over = false, is_lost = false; !is_over;) {
        is_over = ATTEMPT(
            unless_refused(weft_context_save_trace(context, "out/trace.json"), "lost", &is_lost));
        require_whole("out/trace.json", "layers.0.mix", !is_over || is_lost);
        require_whole("out/trace.memory.json", "activation_bytes", !is_over || is_lost);
    }
}

static void check_and_forecast(weft_context *context, const weft_graph *graph,
                               const weft_compile_options *options) {
    weft_check_result result = {.size = sizeof result};
    STEP(weft_check(context, graph, options, &result));
    note_bytes((bool[]){result.differs, result.compared > 0}, 2 * sizeof(bool));
    weft_forecast *forecast = NULL;
    STEP(weft_graph_forecast(context, graph, options, 0, &forecast));
    note_forecast(forecast);
}

void run_graph(const scenario *subject) {
    weft_graph *graph = NULL;
    weft_safetensors *file = NULL;
    weft_weights *weights = NULL;
    STEP(weft_graph_load(subject->input, &graph));
    STEP(weft_safetensors_open("layer.safetensors", &file));
    weft_context *context = create_context(subject);
    STEP(weft_weights_create(context, &weights));
    STEP(weft_weights_add(weights, "w", &weft_safetensors_find(file, "w")->tensor, 1, 0));

    job j = {.inputs = {*weft_safetensors_find(file, "x"), *weft_safetensors_find(file, "grad.y")}};
    weft_compile_options options = {.size = sizeof options,
                                    .inputs = j.inputs,
                                    .input_count = asks_for(subject, "gradients") ? 2 : 1,
                                    .weights = weights,
                                    .gradients = asks_for(subject, "gradients")};
    if (asks_for(subject, "compare"))
        check_and_forecast(context, graph, &options);
    STEP(weft_compile(context, graph, &options, &j.plan));
    bool replays = strcmp(test_device(), "cuda") == 0 && !asks_for(subject, "trace");
    for (int run = 0; run < (replays ? RUNS_UNTIL_REPLAYED : 1); run++) {
        clear_outputs(&j);
        if (asks_for(subject, "split"))
            run_in_two_calls(&j);
        else
            STEP(weft_plan_run(j.plan, j.inputs, options.input_count, j.outputs, j.output_count));
        note_outputs(&j);
    }
    if (asks_for(subject, "trace"))
        save_trace(context);
    WATCHED(weft_plan_destroy(j.plan));
    WATCHED(weft_weights_destroy(weights));
    WATCHED(weft_context_destroy(context));
    WATCHED(weft_safetensors_destroy(file));
    weft_graph_destroy(graph);
}

static weft_status run_to_first_error(const scenario *subject, const weft_graph *graph,
                                      const weft_safetensors *file, job *j) {
    weft_status status = WEFT_OK;
    weft_context *context = NULL;
    weft_weights *weights = NULL;
    weft_context_options settings = context_options(subject);
    WEFT_TRY(weft_context_create(&settings, &context));
    WEFT_TRY(weft_weights_create(context, &weights));
    WEFT_TRY(weft_weights_add(weights, "w", &weft_safetensors_find(file, "w")->tensor, 1, 0));
    weft_compile_options options = {
        .size = sizeof options, .inputs = j->inputs, .input_count = 1, .weights = weights};
    WEFT_TRY(weft_compile(context, graph, &options, &j->plan));
    for (int run = 0; run < RUNS_UNTIL_REPLAYED; run++) {
        clear_outputs(j);
        WEFT_TRY(weft_plan_run(j->plan, j->inputs, 1, j->outputs, j->output_count));
    }
done:
    weft_plan_destroy(j->plan);
    weft_weights_destroy(weights);
    weft_context_destroy(context);
    return status;
}

void run_and_give_up(const scenario *subject) {
    weft_graph *graph = NULL;
    weft_safetensors *file = NULL;
    assert_ok(weft_graph_load(subject->input, &graph));
    assert_ok(weft_safetensors_open("layer.safetensors", &file));
    job j = {.inputs = {*weft_safetensors_find(file, "x")}};
    if (ATTEMPT(run_to_first_error(subject, graph, file, &j)))
        note_floats(j.values[0], (size_t)TOKENS * WIDTH);
    weft_safetensors_destroy(file);
    weft_graph_destroy(graph);
}
