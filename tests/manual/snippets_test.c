/* The manual's code that no example or other suite holds. pages_test.c keeps the two alike. */
#include "tests/support/testing.h"

#include <weft/weft.h>

static weft_status weigh(weft_model *model, int64_t *bytes) {
    weft_workload job = {.size = sizeof job, .task = WEFT_TASK_GENERATE, .rows = 1, .tokens = 1000};
    weft_plan_usage usage = {.size = sizeof usage};
    weft_forecast *forecast = NULL;
    weft_status status = weft_model_check_fit(model, &job);
    if (!status)
        status = weft_model_forecast(model, &job, 0, &forecast);
    if (!status)
        status = weft_forecast_total(forecast, 0, &usage);
    weft_forecast_destroy(forecast);
    *bytes = usage.weight_bytes;
    return status;
}

static void planning(void **state) {
    weft_model *model = NULL;
    weft_model_options options = {.size = sizeof options, .random_weights = true};
    int64_t bytes = 0;
    assert_ok(weft_model_open(*state, source_path("examples/tiny-llama.json"), &options, &model));
    assert_ok(weigh(model, &bytes));
    assert_true(bytes > 0);
    weft_model_destroy(model);
}

static weft_status declare(weft_graph *graph, weft_weights *weights, DLTensor codes,
                           DLTensor scales) {
    weft_value w =
        weft_graph_parameter(graph, "w", WEFT_F32, WEFT_FP8_B128, (int64_t[]){2, 256}, 2);
    weft_scaled_matrix part = {codes, scales, .block_rows = 128, .block_columns = 128};
    weft_status status = weft_weights_add_scaled(weights, "w", &part, 1, 0);
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, (int64_t[]){256}, 1);
    weft_graph_output(graph, "y", WEFT_APPLY(graph, "linear", WEFT_IN("x", x), WEFT_IN("w", w)));
    return status;
}

static DLTensor on_host(void *data, weft_dtype dtype, int rank, int64_t *shape) {
    return (DLTensor){data, {kDLCPU}, rank, weft_dtype_to_dlpack(dtype), shape};
}

static void quantisation(void **state) {
    enum { ONE = 0x38 }; /* In e4m3. */
    static uint8_t codes[2][256] = {{[0] = ONE}, {[255] = ONE}};
    static float scales[] = {2, 3}, x[256] = {[0] = 5, [255] = 7}, y[2];
    weft_graph *graph = NULL;
    weft_plan *plan = NULL;
    weft_compile_options options = {.size = sizeof options};
    assert_ok(weft_graph_create(&graph));
    assert_ok(weft_weights_create(*state, &options.weights));
    assert_ok(declare(graph, options.weights, on_host(codes, WEFT_F8E4M3, 2, (int64_t[]){2, 256}),
                      on_host(scales, WEFT_F32, 2, (int64_t[]){1, 2})));
    assert_ok(weft_compile(*state, graph, &options, &plan));
    weft_tensor input = {"x", on_host(x, WEFT_F32, 1, (int64_t[]){256})};
    weft_tensor output = {"y", on_host(y, WEFT_F32, 1, (int64_t[]){2})};
    assert_ok(weft_plan_run(plan, &input, 1, &output, 1));
    assert_true(y[0] == 10 && y[1] == 21);
    weft_plan_destroy(plan);
    weft_weights_destroy(options.weights);
    weft_graph_destroy(graph);
}

int main(void) {
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .device = "reference"};
    assert_ok(weft_context_create(&options, &context));
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(planning, context),
                                       cmocka_unit_test_prestate(quantisation, context)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    weft_context_destroy(context);
    return failures;
}
