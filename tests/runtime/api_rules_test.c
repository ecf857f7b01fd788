/* The rules at the top of weft.h, for each call that returns a status. */
#include "tests/models/fixture.h"
#include "tests/support/sketch.h"

#include <weft/weft.h>

/* One real handle of each kind, so that only the argument under test is wrong. */
static struct {
    sketch sketch;
    sketch_plan p;
    weft_model *model;
    weft_cache *cache;
    weft_generation *generation;
    weft_training training;
    weft_trainer *trainer;
    weft_workload workload;
    weft_forecast *forecast;
    weft_tokenizer *tokenizer;
    weft_decoder *decoder;
    weft_dataset *dataset;
    weft_loader *loader;
    const char *model_path, *absent;
} h;

static const weft_tokens prompt = {(const int32_t[]){3, 4}, 2};

static int open_handles(void **state) {
    (void)state;
    h.model_path = fixture_model("mixtral");
    h.absent = scratch_path("absent");
    h.training.size = sizeof h.training;
    h.workload = (weft_workload){sizeof h.workload, WEFT_TASK_RUN, 1, 2};
    sketch_parse("x: f32[2] grad; y = add(a=x, b=x)", &h.sketch);
    assert_ok(sketch_compile(&h.sketch, (weft_context_options){0}, &h.p));
    assert_ok(weft_model_open(h.p.context, h.model_path, NULL, &h.model));
    assert_ok(weft_cache_create(h.model, 1, &h.cache));
    assert_ok(weft_generate(h.model, &prompt, 1, 1, NULL, &h.generation));
    assert_ok(weft_training_defaults(&h.training));
    assert_ok(weft_trainer_create(h.model, &h.training, &h.trainer));
    assert_ok(weft_model_forecast(h.model, &h.workload, 0, &h.forecast));
    assert_ok(weft_tokenizer_load(source_path("examples/byte-tokenizer.json"), &h.tokenizer));
    assert_ok(weft_decoder_create(h.tokenizer, NULL, &h.decoder));
    const char *text = write_scratch("text", "Some words to learn from.");
    weft_pack_options packing = {sizeof packing, WEFT_INPUT_TEXT, .sequence_length = 4};
    assert_ok(weft_pack(h.tokenizer, &text, 1, scratch_path("data"), &packing, NULL));
    assert_ok(weft_dataset_open(scratch_path("data"), &h.dataset));
    assert_ok(weft_loader_create(NULL, h.dataset, NULL, &h.loader));
    return 0;
}

static void destroy_handles(void) {
    weft_loader_destroy(h.loader);
    weft_dataset_destroy(h.dataset);
    weft_decoder_destroy(h.decoder);
    weft_tokenizer_destroy(h.tokenizer);
    weft_forecast_destroy(h.forecast);
    weft_trainer_destroy(h.trainer);
    weft_generation_destroy(h.generation);
    weft_cache_destroy(h.cache);
    weft_model_destroy(h.model);
    sketch_plan_release(&h.p);
}

static int close_handles(void **state) {
    (void)state;
    destroy_handles();
    sketch_release(&h.sketch);
    memset(&h, 0, sizeof h);
    destroy_handles(); /* Each accepts null. */
    weft_graph_destroy(NULL);
    weft_saved_destroy(NULL);
    weft_outputs_destroy(NULL);
    weft_safetensors_destroy(NULL);
    return 0;
}

/* A call that is given OUT must leave it null when it fails. */
static void *out;
#define OUT (out = &out, (void *)&out)

static void check_failure(weft_status status, weft_code code, int line) {
    check_status(status, code, "", __FILE__, line);
    if (out)
        fail_at(__FILE__, line, "the output is not null");
}

#define FAILS(call, code) check_failure(call, code, __LINE__)
#define INVALID(call) FAILS(call, WEFT_E_INVALID)

static void null_arguments_of_graphs_and_plans(void **state) {
    (void)state;
    weft_context *context = h.p.context;
    weft_graph *graph = h.sketch.graph;
    weft_plan *plan = h.p.plan;
    weft_check_result result = {sizeof result};
    weft_plan_usage usage = {sizeof usage};
    INVALID(weft_graph_create(NULL));
    INVALID(weft_graph_check(NULL));
    INVALID(weft_graph_load(NULL, OUT));
    INVALID(weft_graph_load(h.absent, NULL));
    INVALID(weft_graph_save(NULL, h.absent));
    INVALID(weft_graph_save(graph, NULL));
    INVALID(weft_graph_dump(NULL, WEFT_DUMP_TEXT, OUT));
    INVALID(weft_graph_dump(graph, WEFT_DUMP_TEXT, NULL));
    INVALID(weft_context_create(NULL, NULL));
    INVALID(weft_context_record(NULL, WEFT_RECORD_EVENTS));
    INVALID(weft_context_save_trace(NULL, h.absent));
    INVALID(weft_context_save_trace(context, NULL));
    INVALID(weft_device_describe(NULL, OUT));
    INVALID(weft_device_describe("reference", NULL));
    INVALID(weft_weights_create(NULL, OUT));
    INVALID(weft_weights_create(context, NULL));
    INVALID(weft_weights_add(NULL, "w", &h.sketch.inputs.items[0].tensor, 1, 0));
    INVALID(weft_weights_add(h.p.weights, NULL, &h.sketch.inputs.items[0].tensor, 1, 0));
    INVALID(weft_weights_add(h.p.weights, "w", NULL, 1, 0));
    INVALID(weft_weights_add_scaled(NULL, "w", h.sketch.scaled, 1, 0));
    INVALID(weft_weights_add_scaled(h.p.weights, "w", NULL, 1, 0));
    INVALID(weft_compile(NULL, graph, NULL, OUT));
    INVALID(weft_compile(context, NULL, NULL, OUT));
    INVALID(weft_compile(context, graph, NULL, NULL));
    INVALID(weft_plan_run(NULL, NULL, 0, NULL, 0));
    INVALID(weft_plan_run(plan, NULL, 1, NULL, 0));
    INVALID(weft_plan_run(plan, NULL, 0, NULL, 1));
    INVALID(weft_plan_measure(NULL, 0, &usage));
    INVALID(weft_plan_measure(plan, 0, NULL));
    INVALID(weft_plan_forward(NULL, NULL, 0, NULL, 0, OUT));
    INVALID(weft_plan_forward(plan, NULL, 1, NULL, 0, OUT));
    INVALID(weft_plan_forward(plan, NULL, 0, NULL, 0, NULL));
    INVALID(weft_plan_backward(NULL, NULL, NULL, 0, NULL, 0, 0));
    INVALID(weft_plan_backward(plan, NULL, NULL, 0, NULL, 0, 0));
    INVALID(weft_check(NULL, graph, NULL, &result));
    INVALID(weft_check(context, NULL, NULL, &result));
    INVALID(weft_check(context, graph, NULL, NULL));
    INVALID(weft_graph_forecast(NULL, graph, NULL, 0, OUT));
    INVALID(weft_graph_forecast(context, NULL, NULL, 0, OUT));
    INVALID(weft_graph_forecast(context, graph, NULL, 0, NULL));
    INVALID(weft_graph_check_fit(NULL, graph, NULL));
    INVALID(weft_graph_check_fit(context, NULL, NULL));
    INVALID(weft_forecast_total(NULL, 0, &usage));
    INVALID(weft_forecast_total(h.forecast, 0, NULL));
    INVALID(weft_forecast_measure(NULL, 0, 0, &usage));
    INVALID(weft_forecast_measure(h.forecast, 0, 0, NULL));
    INVALID(weft_forecast_get_phase(NULL, 0, &(weft_forecast_phase){sizeof(weft_forecast_phase)}));
    INVALID(weft_forecast_get_phase(h.forecast, 0, NULL));
    INVALID(weft_forecast_get_part(NULL, 0, 0, &(weft_forecast_part){sizeof(weft_forecast_part)}));
    INVALID(weft_forecast_get_part(h.forecast, 0, 0, NULL));
    INVALID(weft_world_describe(NULL));
    INVALID(weft_world_join(NULL, NULL));
    INVALID(weft_world_broadcast(NULL, NULL, 1));
}

static void null_arguments_of_models(void **state) {
    (void)state;
    weft_check_result result = {sizeof result};
    INVALID(weft_model_probe(NULL, &(bool){0}));
    INVALID(weft_model_probe(h.model_path, NULL));
    INVALID(weft_model_open(h.p.context, NULL, NULL, OUT));
    INVALID(weft_model_open(h.p.context, h.model_path, NULL, NULL));
    INVALID(weft_model_describe(NULL, OUT));
    INVALID(weft_model_describe(h.model, NULL));
    INVALID(weft_model_run(NULL, NULL, 0, OUT));
    INVALID(weft_model_run(h.model, NULL, 1, OUT));
    INVALID(weft_model_run(h.model, NULL, 0, NULL));
    INVALID(weft_model_differentiate(NULL, NULL, 0, OUT));
    INVALID(weft_model_differentiate(h.model, NULL, 1, OUT));
    INVALID(weft_model_differentiate(h.model, NULL, 0, NULL));
    INVALID(weft_model_check(NULL, NULL, 0, false, &result));
    INVALID(weft_model_check(h.model, NULL, 1, false, &result));
    INVALID(weft_model_check(h.model, NULL, 0, false, NULL));
    INVALID(weft_model_forecast(NULL, &h.workload, 0, OUT));
    INVALID(weft_model_forecast(h.model, NULL, 0, OUT));
    INVALID(weft_model_forecast(h.model, &h.workload, 0, NULL));
    INVALID(weft_model_check_fit(NULL, &h.workload));
    INVALID(weft_model_check_fit(h.model, NULL));
    INVALID(weft_model_sampling(NULL, &(weft_sampling){sizeof(weft_sampling)}));
    INVALID(weft_model_sampling(h.model, NULL));
    INVALID(weft_generate(NULL, &prompt, 1, 1, NULL, OUT));
    INVALID(weft_generate(h.model, NULL, 1, 1, NULL, OUT));
    INVALID(weft_generate(h.model, &(weft_tokens){NULL, 1}, 1, 1, NULL, OUT));
    INVALID(weft_generate(h.model, &prompt, 1, 1, NULL, NULL));
    INVALID(weft_generate_padded(NULL, NULL, 0, 1, NULL, OUT));
    INVALID(weft_generate_padded(h.model, NULL, 1, 1, NULL, OUT));
    INVALID(weft_generate_padded(h.model, NULL, 0, 1, NULL, NULL));
    INVALID(weft_generation_matrix(NULL, 0, OUT));
    INVALID(weft_generation_matrix(h.generation, 0, NULL));
    INVALID(weft_generation_measure(NULL, &(weft_generation_times){sizeof(size_t)}));
    INVALID(weft_generation_measure(h.generation, NULL));
    INVALID(weft_cache_create(NULL, 1, OUT));
    INVALID(weft_cache_create(h.model, 1, NULL));
    INVALID(weft_cache_read(NULL, &prompt, 1, NULL, NULL));
    INVALID(weft_cache_read(h.cache, NULL, 1, NULL, NULL));
    INVALID(weft_cache_read(h.cache, &(weft_tokens){NULL, 1}, 1, NULL, NULL));
    INVALID(weft_cache_score(NULL, &prompt, 1, NULL, (float *[]){(float[1]){0}}));
    INVALID(weft_cache_score(h.cache, &prompt, 1, NULL, NULL));
    INVALID(weft_cache_score(h.cache, &prompt, 1, NULL, (float *[]){NULL}));
    INVALID(weft_cache_fork(NULL, NULL, 0, OUT));
    INVALID(weft_cache_fork(h.cache, NULL, 1, OUT));
    INVALID(weft_cache_fork(h.cache, NULL, 0, NULL));
    INVALID(weft_cache_truncate(NULL, 0, 0));
    INVALID(weft_cache_save(NULL, h.absent));
    INVALID(weft_cache_save(h.cache, NULL));
    INVALID(weft_cache_load(NULL, h.absent, OUT));
    INVALID(weft_cache_load(h.model, NULL, OUT));
    INVALID(weft_cache_load(h.model, h.absent, NULL));
}

static void null_arguments_of_training_and_files(void **state) {
    (void)state;
    const weft_example example = {prompt.ids, prompt.ids, 2};
    size_t size = 0;
    INVALID(weft_training_defaults(NULL));
    INVALID(weft_training_check_fit(NULL, &h.training, 1, 2));
    INVALID(weft_trainer_create(NULL, &h.training, OUT));
    INVALID(weft_trainer_create(h.model, &h.training, NULL));
    INVALID(weft_trainer_step(NULL, &example, 1, NULL));
    INVALID(weft_trainer_step(h.trainer, NULL, 1, NULL));
    INVALID(weft_trainer_step(h.trainer, &(weft_example){NULL, prompt.ids, 2}, 1, NULL));
    INVALID(weft_trainer_step(h.trainer, &(weft_example){prompt.ids, NULL, 2}, 1, NULL));
    INVALID(weft_trainer_step_padded(NULL, NULL, 0, NULL));
    INVALID(weft_trainer_step_padded(h.trainer, NULL, 1, NULL));
    INVALID(weft_trainer_evaluate(NULL, &example, 1, NULL));
    INVALID(weft_trainer_evaluate(h.trainer, NULL, 1, NULL));
    INVALID(weft_trainer_state(NULL, &(weft_training_state){sizeof(size_t)}));
    INVALID(weft_trainer_state(h.trainer, NULL));
    INVALID(weft_trainer_set_total_steps(NULL, 1));
    INVALID(weft_trainer_save(NULL));
    INVALID(weft_dataset_open(NULL, OUT));
    INVALID(weft_dataset_open(h.absent, NULL));
    INVALID(weft_loader_create(NULL, NULL, NULL, OUT));
    INVALID(weft_loader_create(NULL, h.dataset, NULL, NULL));
    INVALID(weft_loader_read(NULL, 0, 1, OUT));
    INVALID(weft_loader_read(h.loader, 0, 1, NULL));
    INVALID(weft_pack(NULL, &h.absent, 1, h.absent, NULL, NULL));
    INVALID(weft_pack(h.tokenizer, NULL, 1, h.absent, NULL, NULL));
    INVALID(weft_pack(h.tokenizer, (const char *[]){NULL}, 1, h.absent, NULL, NULL));
    INVALID(weft_pack(h.tokenizer, &h.absent, 1, NULL, NULL, NULL));
    INVALID(weft_tokenizer_load(NULL, OUT));
    INVALID(weft_tokenizer_load(h.absent, NULL));
    INVALID(weft_tokenizer_encode(NULL, "a", 1, NULL, OUT, &size));
    INVALID(weft_tokenizer_encode(h.tokenizer, NULL, 1, NULL, OUT, &size));
    INVALID(weft_tokenizer_encode(h.tokenizer, "a", 1, NULL, NULL, &size));
    INVALID(weft_tokenizer_encode(h.tokenizer, "a", 1, NULL, OUT, NULL));
    INVALID(weft_decoder_create(NULL, NULL, OUT));
    INVALID(weft_decoder_create(h.tokenizer, NULL, NULL));
    INVALID(weft_decoder_push(NULL, 0, OUT, &size));
    INVALID(weft_decoder_push(h.decoder, 0, NULL, &size));
    INVALID(weft_decoder_push(h.decoder, 0, OUT, NULL));
    INVALID(weft_safetensors_open(NULL, OUT));
    INVALID(weft_safetensors_open(h.absent, NULL));
    INVALID(weft_safetensors_save(NULL, NULL, 0));
    INVALID(weft_safetensors_save(h.absent, NULL, 1));
    INVALID(weft_hub_fetch(NULL, NULL, OUT));
    INVALID(weft_hub_fetch("not an id", NULL, NULL));
    INVALID(weft_hub_describe(NULL));
}

#define OPTIONS(type, ...) (&(weft_##type){sizeof(weft_##type), __VA_ARGS__})

static weft_status generate_with(const weft_generate_options *options) {
    return weft_generate(h.model, &prompt, 1, 1, options, OUT);
}

static void arrays_in_options_that_are_counted_but_null(void **state) {
    (void)state;
    weft_training frozen = h.training;
    frozen.frozen_count = 1;
    INVALID(weft_context_create(OPTIONS(context_options, .pass_count = 1), OUT));
    INVALID(weft_context_create(OPTIONS(context_options, .disabled_pass_count = 1), OUT));
    INVALID(
        weft_compile(h.p.context, h.sketch.graph, OPTIONS(compile_options, .dim_count = 1), OUT));
    INVALID(
        weft_compile(h.p.context, h.sketch.graph, OPTIONS(compile_options, .input_count = 1), OUT));
    INVALID(generate_with(OPTIONS(generate_options, .eos_list_count = 1)));
    INVALID(generate_with(OPTIONS(generate_options, .processor_count = 1)));
    INVALID(generate_with(OPTIONS(generate_options, .criterion_count = 1)));
    INVALID(
        generate_with(OPTIONS(generate_options, .tokenizer = h.tokenizer, .stop_string_count = 1)));
    INVALID(weft_trainer_create(h.model, &frozen, OUT));
    INVALID(weft_loader_create(NULL, h.dataset, OPTIONS(loader_options, .end_id_count = 1), OUT));
}

static void other_failures_leave_null_too(void **state) {
    (void)state;
    FAILS(weft_graph_load(h.absent, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_model_open(h.p.context, h.absent, NULL, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_tokenizer_load(h.absent, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_dataset_open(h.absent, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_safetensors_open(h.absent, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_cache_load(h.model, h.absent, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_plan_forward(h.p.plan, NULL, 0, NULL, 0, OUT), WEFT_E_NOT_FOUND);
    FAILS(weft_model_run(h.model, NULL, 0, OUT), WEFT_E_NOT_FOUND);
    weft_context_cancel(h.p.context);
    FAILS(weft_compile(h.p.context, h.sketch.graph, NULL, OUT), WEFT_E_CANCELLED);
    weft_context_cancel(h.p.context);
    FAILS(weft_trainer_create(h.model, &h.training, OUT), WEFT_E_CANCELLED);
}

/* Passes `given` as each struct of options. */
static void expect_of_all_options(const void *given, weft_code code) {
    size_t count = 0;
    FAILS(weft_context_create(given, OUT), code);
    FAILS(weft_compile(h.p.context, h.sketch.graph, given, OUT), code);
    FAILS(weft_graph_forecast(h.p.context, h.sketch.graph, given, 0, OUT), code);
    FAILS(weft_check(h.p.context, h.sketch.graph, given, &(weft_check_result){sizeof count}), code);
    FAILS(weft_model_open(h.p.context, h.model_path, given, OUT), code);
    FAILS(weft_model_forecast(h.model, given, 0, OUT), code);
    FAILS(generate_with(given), code);
    FAILS(generate_with(OPTIONS(generate_options, .sampling = given)), code);
    FAILS(weft_cache_read(h.cache, &prompt, 1, given, NULL), code);
    FAILS(weft_trainer_create(h.model, given, OUT), code);
    FAILS(weft_loader_create(NULL, h.dataset, given, OUT), code);
    FAILS(weft_pack(h.tokenizer, &h.absent, 1, h.absent, given, NULL), code);
    FAILS(weft_tokenizer_encode(h.tokenizer, "a", 1, given, OUT, &count), code);
    FAILS(weft_decoder_create(h.tokenizer, given, OUT), code);
}

static void options_need_a_size_and_no_unknown_member(void **state) {
    (void)state;
    size_t words[100] = {0};
    expect_of_all_options(words, WEFT_E_INVALID);
    words[0] = sizeof words;
    words[WEFT_COUNT(words) - 1] = 1;
    expect_of_all_options(words, WEFT_E_UNSUPPORTED);
    FAILS(weft_decoder_create(h.tokenizer, OPTIONS(decoder_options, .reserved[5] = 1), OUT),
          WEFT_E_UNSUPPORTED);
}

static void expect_defaults(const void *given) {
    weft_plan *plan = NULL;
    weft_forecast *forecast = NULL;
    weft_model *model = NULL;
    weft_generation *generation = NULL;
    weft_loader *loader = NULL;
    weft_check_result result = {sizeof result};
    assert_ok(weft_compile(h.p.context, h.sketch.graph, given, &plan));
    assert_ok(weft_graph_forecast(h.p.context, h.sketch.graph, given, 0, &forecast));
    assert_ok(weft_graph_check_fit(h.p.context, h.sketch.graph, given));
    assert_ok(weft_check(h.p.context, h.sketch.graph, given, &result));
    assert_ok(weft_model_open(h.p.context, h.model_path, given, &model));
    assert_ok(weft_generate(model, &prompt, 1, 1, given, &generation));
    assert_int_equal(weft_generation_tokens(generation, 0).ids[0],
                     weft_generation_tokens(h.generation, 0).ids[0]);
    assert_ok(weft_loader_create(NULL, h.dataset, given, &loader));
    assert_int_equal(weft_loader_fingerprint(loader), weft_loader_fingerprint(h.loader));
    weft_loader_destroy(loader);
    weft_generation_destroy(generation);
    weft_model_destroy(model);
    weft_forecast_destroy(forecast);
    weft_plan_destroy(plan);
}

static void null_shorter_and_longer_options_give_the_defaults(void **state) {
    (void)state;
    size_t longer[100] = {sizeof longer}, shorter[100];
    memset(shorter, 0xFF, sizeof shorter); /* No valid option, so it must not be read. */
    shorter[0] = sizeof shorter[0];
    expect_defaults(NULL);
    expect_defaults(shorter);
    expect_defaults(longer);
    assert_ok(weft_training_check_fit(h.model, NULL, 1, 2));
    assert_ok(weft_training_check_fit(h.model, (const void *)shorter, 1, 2));
}

static weft_status give_up(void *user, weft_graph *graph) {
    (void)user, (void)graph;
    return weft_status_new(WEFT_E_UNSUPPORTED, "not today");
}

static void a_context_copies_its_options(void **state) {
    (void)state;
    struct {
        weft_context_options options;
        weft_user_pass pass;
        char name[8], folder[4096];
    } given = {{sizeof given.options, "reference", .passes = &given.pass, .pass_count = 1,
                .dump_ir = given.folder, .strict = true},
               {given.name, give_up},
               "mine"};
    weft_context *context = NULL;
    snprintf(given.folder, sizeof given.folder, "%s", scratch_path("ir"));
    assert_ok(weft_context_create(&given.options, &context));
    explicit_bzero(&given, sizeof given);
    assert_error(weft_compile(context, h.sketch.graph, NULL, OUT), WEFT_E_UNSUPPORTED,
                 "the pass mine failed");
    assert_contains(read_whole(scratch_path("ir/plan1-0-input.txt")), "add");
    weft_context_destroy(context);
}

static weft_status fill_in(int call, void *result) {
    const weft_example example = {prompt.ids, prompt.ids, 2};
    switch (call) {
    case 0:
        return weft_plan_measure(h.p.plan, 0, result);
    case 1:
        return weft_check(h.p.context, h.sketch.graph, NULL, result);
    case 2:
        return weft_forecast_get_phase(h.forecast, 0, result);
    case 3:
        return weft_forecast_get_part(h.forecast, 0, 0, result);
    case 4:
        return weft_model_sampling(h.model, result);
    case 5:
        return weft_generation_measure(h.generation, result);
    case 6:
        return weft_training_defaults(result);
    case 7:
        return weft_trainer_state(h.trainer, result);
    default:
        return weft_trainer_evaluate(h.trainer, &example, 1, result);
    }
}

static void results_fill_no_more_than_their_size(void **state) {
    (void)state;
    enum { CALLS = 9, WORDS = 100 };
    for (int call = 0; call < CALLS; call++) {
        size_t newer[WORDS] = {sizeof newer}, older[WORDS] = {2 * sizeof(size_t), 0, SIZE_MAX};
        INVALID(fill_in(call, (size_t[WORDS]){0}));
        assert_ok(fill_in(call, newer));
        assert_ok(fill_in(call, older));
        assert_int_equal(newer[0], sizeof newer);
        assert_int_equal(older[0], 2 * sizeof(size_t));
        assert_int_equal((uint8_t)older[1], (uint8_t)newer[1]);
        assert_int_equal(older[2], SIZE_MAX);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(null_arguments_of_graphs_and_plans),
        cmocka_unit_test(null_arguments_of_models),
        cmocka_unit_test(null_arguments_of_training_and_files),
        cmocka_unit_test(arrays_in_options_that_are_counted_but_null),
        cmocka_unit_test(other_failures_leave_null_too),
        cmocka_unit_test(options_need_a_size_and_no_unknown_member),
        cmocka_unit_test(null_shorter_and_longer_options_give_the_defaults),
        cmocka_unit_test(a_context_copies_its_options),
        cmocka_unit_test(results_fill_no_more_than_their_size),
    };
    return cmocka_run_group_tests(tests, open_handles, close_handles);
}
