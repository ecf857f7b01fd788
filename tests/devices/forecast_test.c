/* A forecast against the trace of the run that it foresaw. */
#include "runtime/forecast/figures.h"
#include "tests/models/fixture.h"
#include "tests/support/trace_reader.h"

typedef struct forecast_case {
    const char *name, *fixture;
    weft_context_options options;
} forecast_case;

/* Each costs many kernels, so compiled devices run the first, with those of devices_cache. */
static const forecast_case cases[] = {
    {"windows", "qwen3_layer_types", {.ranks = 2}},
    {"ring", "gpt_oss", {.ranks = 3, .cp_mode = "ring"}},
    {"a2a and sharded weights",
     "llama_biased",
     {.ranks = 2, .cp_mode = "a2a", .shard_weights = true}},
    {"sparse and vocabulary", "deepseek_v32_fp8", {.ranks = 3, .vocab_parallel = true}},
    {"experts", "mixtral", {.ranks = 3, .expert_parallel = true}},
};

enum { ROWS = 2, LONGER = 45, SHORTER = 31, CHUNK = 32, STEPS = 3 };

static int64_t sent_by_parts(const weft_forecast *forecast, int rank) {
    int64_t sent = 0;
    for (size_t i = 0; i < weft_forecast_phase_count(forecast); i++) {
        weft_forecast_phase phase = {.size = sizeof phase};
        weft_forecast_part part = {.size = sizeof part};
        assert_ok(weft_forecast_get_phase(forecast, i, &phase));
        assert_true(phase.seconds > 0);
        for (size_t k = 0; k < phase.part_count; k++) {
            assert_ok(weft_forecast_get_part(forecast, i, k, &part));
            sent += phase.runs * part.sent_bytes[rank];
        }
    }
    return sent;
}

/* What the ranks allocate together. CPU threads have one copy of what is not split. */
static double allocated_by_all(const weft_forecast *forecast) {
    int64_t bytes = 0;
    for (int rank = 0; rank < forecast->context->ranks; rank++) {
        weft_rank_figures own = weft_forecast_peak(forecast, rank);
        bytes += own.copied_bytes + own.usage.state_bytes + own.usage.activation_bytes -
                 (rank > 0 && weft_on_host(forecast->context) ? own.common_bytes : 0);
    }
    return (double)bytes;
}

static void compare(const forecast_case *row, weft_context *context,
                    const weft_forecast *forecast) {
    double peak = 0;
    for (int rank = 0; rank < weft_context_ranks(context); rank++) {
        weft_plan_usage total = {.size = sizeof total};
        assert_ok(weft_forecast_total(forecast, rank, &total));
        int64_t sent = trace_total(context, "comm", rank, "bytes");
        assert_true(sent > 0);
        /* What goes to other ranks' experts depends on the routing. */
        assert_in_range(sent, row->options.expert_parallel ? 0 : total.sent_bytes,
                        total.sent_bytes);
        assert_int_equal(sent_by_parts(forecast, rank), total.sent_bytes);
        assert_int_equal(trace_peak(context, "cache", rank), total.state_bytes);
        peak += (double)trace_peak(context, "memory", rank);
    }
    assert_in_range(100 * allocated_by_all(forecast) / peak, 90, 109);
}

static test_model open_case(const forecast_case *row) {
    if (!ranks_available(row->options.ranks))
        skip();
    weft_context_options options = row->options;
    options.device = test_device();
    options.trace = true;
    return open_model_with(options, fixture_model(row->fixture),
                           (weft_model_options){.dtype = WEFT_F32});
}

static void generation_is_as_foreseen(void **state) {
    static const int32_t ids[LONGER] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7};
    test_model opened = open_case(*state);
    weft_workload workload = {sizeof workload, .rows = ROWS,
                              .lengths = (int64_t[]){SHORTER, LONGER}, .decode_steps = STEPS,
                              .chunk_tokens = CHUNK};
    weft_forecast *forecast = NULL;
    assert_ok(weft_model_forecast(opened.model, &workload, 0, &forecast));
    assert_string_equal(trace_list(opened.context, "compile", 0, NULL), "");
    assert_int_equal(trace_peak(opened.context, "memory", 0), 0);

    weft_generate_options options = {sizeof options, .ignore_eos = true, .chunk_tokens = CHUNK};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, (weft_tokens[]){{ids, SHORTER}, {ids, LONGER}}, ROWS,
                            STEPS + 1, &options, &generation));
    compare(*state, opened.context, forecast);
    weft_generation_destroy(generation);
    weft_forecast_destroy(forecast);
    close_model(opened);
}

static void gradients_are_as_foreseen(void **state) {
    static int32_t ids[SHORTER] = {2, 7, 1, 8, 2, 8};
    int64_t shape[] = {1, SHORTER};
    test_model opened = open_case(*state);
    weft_workload workload = {sizeof workload, WEFT_TASK_DIFFERENTIATE, 1, SHORTER};
    weft_forecast *forecast = NULL;
    weft_outputs *outputs = NULL;
    weft_tensor inputs[] = {weft_host_tensor_of("input_ids", WEFT_I32, ids, shape, 2),
                            weft_host_tensor_of("labels", WEFT_I32, ids, shape, 2)};
    assert_ok(weft_model_forecast(opened.model, &workload, 0, &forecast));
    assert_ok(weft_model_differentiate(opened.model, inputs, 2, &outputs));
    compare(*state, opened.context, forecast);
    weft_outputs_destroy(outputs);
    weft_forecast_destroy(forecast);
    close_model(opened);
}

int main(void) {
    if (strcmp(test_device(), "reference") != 0)
        return run_table("cases", cases, sizeof *cases, 1, generation_is_as_foreseen);
    return RUN_TABLE(cases, generation_is_as_foreseen) +
           RUN_TABLE(cases, gradients_are_as_foreseen);
}
