#include "tests/embedding/jobs.h"

#include "tests/models/fixture.h"

#include <math.h>

#define FIXTURE "mixtral"

static fixture_prompts known;

weft_context *new_context(weft_context_options options) {
    weft_context *context = NULL;
    options.size = sizeof options;
    options.strict = !options.device;
    options.device = options.device ? options.device : test_device();
    assert_ok(weft_context_create(&options, &context));
    return context;
}

DLTensor host_floats(float *data, int rank, int64_t *shape) {
    return (DLTensor){data, {kDLCPU, 0}, rank, weft_dtype_to_dlpack(WEFT_F32), shape};
}

static void build(weft_graph *graph) {
    int64_t shape[] = {1, weft_graph_dim(graph, "S", true), 1, JOB_WIDTH};
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, shape, 4);
    weft_value q = weft_graph_input(graph, "q", WEFT_F32, shape, 4);
    weft_value w =
        weft_graph_parameter(graph, "w", WEFT_F32, WEFT_F32, (int64_t[]){JOB_WIDTH, JOB_WIDTH}, 2);
    weft_value v = WEFT_APPLY(graph, "linear", WEFT_IN("x", x), WEFT_IN("w", w));
    weft_graph_output(graph, "y",
                      WEFT_APPLY(graph, "attention", WEFT_IN("q", q), WEFT_IN("k", q),
                                 WEFT_IN("v", v), WEFT_FLAG("causal", true)));
}

void graph_job_create(weft_context *context, float factor, graph_job *out) {
    *out = (graph_job){.context = context, .factor = factor};
    assert_ok(weft_graph_create(&out->graph));
    build(out->graph);
    for (int i = 0; i < JOB_WIDTH; i++)
        out->stored[i][i] = factor;
    /* Given transposed, so that every device has to load it. */
    DLTensor w = host_floats(out->stored[0], 2, (int64_t[]){JOB_WIDTH, JOB_WIDTH});
    w.strides = (int64_t[]){1, JOB_WIDTH};
    assert_ok(weft_weights_create(context, &out->weights));
    assert_ok(weft_weights_add(out->weights, "w", &w, 1, 0));
}

void graph_job_release(graph_job *job) {
    weft_weights_destroy(job->weights);
    weft_graph_destroy(job->graph);
}

weft_status graph_job_compile(const graph_job *job, int64_t tokens, weft_plan **out) {
    weft_compile_options options = {.size = sizeof options,
                                    .dims = &(weft_dim_size){"S", tokens},
                                    .dim_count = 1,
                                    .weights = job->weights};
    return weft_compile(job->context, job->graph, &options, out);
}

weft_status graph_job_run(const graph_job *job, weft_plan *plan, int round) {
    enum { ROOM = JOB_MOST_TOKENS * JOB_WIDTH };
    float x[ROOM], q[ROOM] = {0}, y[ROOM] = {0};
    weft_tensor output;
    WEFT_EXPECT(weft_plan_output(plan, 0, &output), WEFT_E_RANGE, "the plan has no output");
    output.tensor.data = y;
    int64_t *shape = output.tensor.shape;
    for (int i = 0; i < ROOM; i++)
        x[i] = (float)(round % 100 + i);
    weft_tensor inputs[] = {{"x", host_floats(x, 4, shape)}, {"q", host_floats(q, 4, shape)}};
    WEFT_RETURN_IF(weft_plan_run(plan, inputs, 2, &output, 1));
    for (int i = 0; i < shape[1] * JOB_WIDTH; i++) {
        float mean = job->factor * (x[i % JOB_WIDTH] + x[i]) / 2;
        WEFT_EXPECT(fabsf(y[i] - mean) <= 1e-5F * mean, WEFT_E_RANGE,
                    "in round %d, y[%d] is %g instead of %g", round, i, y[i], mean);
    }
    return WEFT_OK;
}

weft_model *new_model(weft_context *context) {
    weft_model *model = NULL;
    weft_model_options options = {.size = sizeof options, .dtype = WEFT_F32};
    read_prompts(FIXTURE, &known);
    assert_ok(weft_model_open(context, fixture_model(FIXTURE), &options, &model));
    return model;
}

weft_status generate_known_tokens(weft_model *model, weft_generate_options options) {
    enum { TOKENS = 4 };
    weft_generation *generation = NULL;
    options.size = sizeof options;
    options.ignore_eos = true;
    WEFT_RETURN_IF(weft_generate(model, known.prompts, 1, TOKENS, &options, &generation));
    weft_tokens got = weft_generation_tokens(generation, 0);
    bool same =
        got.count == TOKENS && memcmp(got.ids, known.new_ids[0], sizeof *got.ids * TOKENS) == 0;
    weft_generation_destroy(generation);
    WEFT_EXPECT(same, WEFT_E_RANGE, "the tokens are not those of transformers");
    return WEFT_OK;
}

weft_trainer *new_tiny_trainer(weft_model *model) {
    weft_trainer *trainer = NULL;
    weft_training settings = {.size = sizeof settings};
    assert_ok(weft_training_defaults(&settings));
    settings.learning_rate = 1e-4;
    assert_ok(weft_trainer_create(model, &settings, &trainer));
    return trainer;
}

weft_status train_once(weft_trainer *trainer, double *loss) {
    static const int32_t ids[] = {3, 14, 15, 9, 26};
    weft_step_report report = {.size = sizeof report};
    weft_status status = weft_trainer_step(trainer, &(weft_example){ids, ids + 1, 4}, 1, &report);
    *loss = report.loss;
    return status;
}
