/* weft-model/1 files, random weights, and compiling without any. */
#include "tests/models/edit.h"

#include <math.h>
#include <weft/forecast.h>

static const weft_model_options defaults;

static const char *const fixtures[] = {
    "gpt2",
    "gpt2_rescaled",
    "llama_biased",
    "llama_sharded",
    "llama_tied_bf16",
    "mistral",
    "qwen2_window_yarn",
    "qwen3",
    "qwen3_layer_types",
    "mixtral",
    "qwen3_moe",
    "granitemoe",
    "gpt_oss",
    "gpt_oss_mxfp4",
    "deepseek_v3",
    "deepseek_v32_fp8",
    "glm_moe_dsa",
};

static void loads_back_identically(void **state) {
    const char *folder = fixture_path(*(const char *const *)*state, "model");
    const char *saved = save_description(folder, NULL);
    weft_outputs *original = score_tokens(folder, defaults, 20);
    assert_true(same_logits(original, score_tokens(saved, defaults, 20)));
    assert_string_equal(read_whole(saved), read_whole(save_description(saved, NULL)));
    weft_outputs_destroy(original);
}

/* The files stand for what users have stored, so they are never made again. */
static void a_file_of_the_first_format_loads(void **state) {
    const char *fixture = *(const char *const *)*state;
    const char *stored = source_path(text_of("tests/fixtures/descriptions/%s.v1.json", fixture));
    weft_outputs *original = score_tokens(fixture_path(fixture, "model"), defaults, 20);
    assert_true(same_logits(original, score_tokens(stored, defaults, 20)));
    weft_outputs_destroy(original);
}

static const char *example(void) {
    return source_path("examples/tiny-llama.json");
}

static void the_checkpoint_may_be_relative_or_overridden(void **state) {
    (void)state;
    const char *folder = copy_model("llama_biased", "{}");
    weft_outputs *original = score_tokens(folder, defaults, 9);
    const char *relative =
        save_description(folder, text_of("{'checkpoint':'..%s'}", strrchr(folder, '/')));
    assert_true(same_logits(original, score_tokens(relative, defaults, 9)));

    const char *moved = save_description(folder, "{'checkpoint':'/no/such/folder'}");
    weft_model_options options = {.size = sizeof options, .checkpoint = folder};
    assert_true(same_logits(original, score_tokens(moved, options, 9)));
    weft_model *model = NULL;
    assert_ok(weft_model_open(NULL, moved, &options, &model));
    assert_string_equal(weft_model_folder(model), folder);
    weft_model_destroy(model);
    options.checkpoint = "/no/other";
    assert_error(weft_model_open(NULL, moved, &options, &model), WEFT_E_NOT_FOUND, "/no/other");
    weft_outputs_destroy(original);
}

static void a_description_may_use_part_of_a_checkpoint(void **state) {
    (void)state;
    const char *path = save_description(fixture_path("mistral", "model"), "{'layer_count':1}");
    assert_error(try_to_open(path), WEFT_E_SHAPE, "would go unused");
    patch_json(path, "{'allow_unused':['model.layers.1.mlp.']}");
    assert_error(try_to_open(path), WEFT_E_SHAPE, "would go unused");
    patch_json(path, "{'allow_unused':['model.layers.1.']}");
    assert_ok(try_to_open(path));
    patch_json(path, "{'allow_unused':true}");
    assert_ok(try_to_open(path));
}

static void forgotten_sinks_are_noticed(void **state) {
    (void)state;
    const char *path = save_description(fixture_path("gpt_oss", "model"), "{}");
    json_t *description = NULL, *layer;
    size_t index;
    assert_ok(weft_json_read(path, &description));
    json_array_foreach(json_object_get(description, "layers"), index, layer)
        require(json_object_del(json_object_get(layer, "attention"), "sink_logits") == 0);
    require(json_dump_file(description, path, 0) == 0);
    json_decref(description);
    assert_error(try_to_open(path), WEFT_E_SHAPE, "self_attn.sinks\" would go unused");
}

static const weft_model_options seeded = {.random_weights = true, .seed = 7};

static void random_weights_follow_the_seed(void **state) {
    (void)state;
    weft_outputs *first = score_tokens(example(), seeded, 5);
    assert_true(same_logits(first, score_tokens(example(), seeded, 5)));
    assert_false(same_logits(
        first, score_tokens(example(), (weft_model_options){.random_weights = true}, 5)));
    const DLTensor *logits = output_of(first, "logits");
    int64_t count = logits->shape[1] * logits->shape[2];
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += pow(weft_load(WEFT_F32, logits->data, i), 2);
    assert_true(squares > 0.5 * (double)count && squares < 2 * (double)count);
    weft_outputs_destroy(first);
}

static void rope_settings_take_effect(void **state) {
    (void)state;
    static const struct {
        const char *patch;
        bool same;
    } changes[] = {{ATTENTION("'rope':{'width':32,'interleaved':false}"), true},
                   {ATTENTION("'rope':{'width':16}"), false},
                   {ATTENTION("'rope':{'interleaved':true}"), false},
                   {ATTENTION("'rope':'-'"), false}};
    weft_outputs *plain = score_tokens(example(), seeded, 3);
    for (size_t i = 0; i < WEFT_COUNT(changes); i++) {
        const char *path = save_description(example(), changes[i].patch);
        assert_int_equal(same_logits(plain, score_tokens(path, seeded, 3)), changes[i].same);
    }
    weft_outputs_destroy(plain);
}

static void a_model_without_weights_says_so_when_run(void **state) {
    (void)state;
    const char *config =
        write_scratch("bare/config.json", read_whole(fixture_path("gpt2", "model/config.json")));
    test_model opened = open_model(config);
    weft_generation *generation = NULL;
    assert_error(
        weft_generate(opened.model, &(weft_tokens){(int32_t[]){1}, 1}, 1, 1, NULL, &generation),
        WEFT_E_NOT_FOUND, "has neither model.safetensors nor");
    close_model(opened);
    weft_outputs *drawn = score_tokens(config, seeded, 3);
    assert_true(same_logits(drawn, score_tokens(save_description(config, NULL), seeded, 3)));
    weft_outputs_destroy(drawn);
}

static void random_weights_must_fit_in_memory(void **state) {
    (void)state;
    const char *huge = save_description(example(), "{'vocabulary':16000000,'width':16000000}");
    test_model opened = open_model_on("reference", 1, huge, seeded);
    weft_generation *generation = NULL;
    assert_error(
        weft_generate(opened.model, &(weft_tokens){(int32_t[]){1}, 1}, 1, 1, NULL, &generation),
        WEFT_E_MEMORY, "random weights need");
    close_model(opened);
}

#if WEFT_WITH_LLVM
/* Of a prompt, or of the step after it. The cache has 256 tokens to spare, which makes 1,024. */
static weft_plan_usage usage_of(const char *path, bool decode, int ranks) {
    weft_context_options options = {.size = sizeof options, .target = "host", .ranks = ranks};
    weft_workload work = {.size = sizeof work, .rows = 1, .tokens = 768, .decode_steps = decode};
    weft_plan_usage usage = {.size = sizeof usage};
    test_model opened = {0};
    weft_forecast *forecast = NULL;
    assert_ok(weft_context_create(&options, &opened.context));
    assert_ok(weft_model_open(opened.context, path, NULL, &opened.model));
    assert_ok(weft_model_forecast(opened.model, &work, 0, &forecast));
    assert_ok(weft_forecast_measure(forecast, decode, ranks - 1, &usage));
    weft_forecast_destroy(forecast);
    close_model(opened);
    return usage;
}

static void a_target_alone_can_measure_a_model(void **state) {
    (void)state;
    const int64_t cache_bytes = (int64_t)1024 * 4 * 2 * 2 * 32 * 4; /* Layers, k and v, heads. */
    weft_plan_usage prefill = usage_of(example(), false, 1), decode = usage_of(example(), true, 2);
    assert_int_equal(prefill.state_bytes, cache_bytes);
    assert_int_equal(decode.state_bytes, cache_bytes / 2);
    assert_true(prefill.weight_bytes > 0 && decode.sent_bytes > 0);
    assert_true(prefill.flops > 100 * decode.flops);
}

static void latent_attention_caches_only_latents(void **state) {
    (void)state;
    const char *path =
        save_description(source_path("examples/sink-sparse-moe.json"),
                         FEED_FORWARD("'type':'dense','experts':'-','router':'-','routing':'-'"));
    const int64_t cache_bytes =
        (int64_t)1024 * 2 * (64 + 16 + 32) * 4; /* With the indexer's keys. */
    assert_int_equal(usage_of(path, true, 1).state_bytes, cache_bytes);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checkpoint_may_be_relative_or_overridden),
        cmocka_unit_test(a_description_may_use_part_of_a_checkpoint),
        cmocka_unit_test(forgotten_sinks_are_noticed),
        cmocka_unit_test(random_weights_follow_the_seed),
        cmocka_unit_test(rope_settings_take_effect),
        cmocka_unit_test(a_model_without_weights_says_so_when_run),
        cmocka_unit_test(random_weights_must_fit_in_memory),
#if WEFT_WITH_LLVM
        cmocka_unit_test(a_target_alone_can_measure_a_model),
        cmocka_unit_test(latent_attention_caches_only_latents),
#endif
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures + RUN_TABLE(fixtures, loads_back_identically) +
           RUN_TABLE(fixtures, a_file_of_the_first_format_loads);
}
