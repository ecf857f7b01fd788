/* What training saves, and what it resumes from. tests/cli kills it halfway. */
#include "tests/models/edit.h"
#include "tests/models/training.h"

typedef struct saving_case {
    const char *name, *fixture;
    weft_dtype dtype;
    bool is_random;
    const char *frozen;
} saving_case;

static const saving_case cases[] = {
    {"transposed and tied", "gpt2", WEFT_F32},
    {"in shards, partly frozen", "llama_sharded", WEFT_F32, .frozen = "*.0.*"},
    {"wider than it came", "llama_tied_bf16", WEFT_F32},
    {"with master weights", "llama_tied_bf16", WEFT_BF16},
    {"a tensor for each expert", "mixtral", WEFT_BF16},
    {"stacked experts", "gpt_oss", WEFT_F32},
    {"mxfp4", "gpt_oss_mxfp4", WEFT_F32},
    {"fp8", "deepseek_v32_fp8", WEFT_F32},
    {"a description", "mimo_v2_flash", WEFT_F32},
    {"random, with frozen experts", "gpt_oss", WEFT_F32, true, "*experts*"},
};

static weft_training saving_to(const char *folder) {
    weft_training settings = fast_settings();
    settings.folder = folder;
    settings.resume = true;
    return settings;
}

static weft_training on_a_copy(weft_training settings, const char *name) {
    const char *copy = text_of("%s-%s", settings.folder, name);
    require(system(text_of("cp -r '%s' '%s'", settings.folder, copy)) == 0);
    settings.folder = copy;
    return settings;
}

static double loss_of_run(const char *folder, const saving_case *row) {
    test_model opened =
        open_model_on("reference", 1, folder, (weft_model_options){.dtype = row->dtype});
    weft_outputs *outputs = score_batch(opened.model, row->fixture);
    double loss = *(float *)output_of(outputs, "loss")->data;
    weft_outputs_destroy(outputs);
    close_model(opened);
    return loss;
}

static void it_is_a_model_and_resumes_on_other_ranks(void **state) {
    const saving_case *row = *state;
    weft_model_options options = {.dtype = row->dtype, .random_weights = row->is_random};
    test_model two = open_model_on("reference", 2, fixture_model(row->fixture), options);
    test_model three = open_model_on("reference", 3, fixture_model(row->fixture), options);
    weft_training settings = saving_to(scratch_path(text_of("%s/out", row->name)));
    settings.frozen = &row->frozen;
    settings.frozen_count = row->frozen != NULL;
    weft_trainer *first = new_trainer(two.model, settings);
    for (int step = 0; step < 2; step++) {
        step_on_fixture(first, row->fixture);
        assert_ok(weft_trainer_save(first));
    }
    assert_int_not_equal(access(text_of("%s/optimizer-1.safetensors", settings.folder), F_OK), 0);
    weft_trainer *same = new_trainer(two.model, on_a_copy(settings, "same")),
                 *other = new_trainer(three.model, on_a_copy(settings, "other"));
    weft_training_state resumed = {.size = sizeof resumed};
    assert_ok(weft_trainer_state(other, &resumed));
    assert_true(resumed.steps == 2 && resumed.examples >= 4);
    double limit = row->dtype == WEFT_F32 ? 1e-5 : 1e-2;
    for (int step = 0; step < 2; step++) {
        double wanted = step_on_fixture(first, row->fixture).loss;
        assert_true(step_on_fixture(same, row->fixture).loss == wanted);
        assert_near(step_on_fixture(other, row->fixture).loss, wanted, limit);
        if (step == 0)
            assert_near(loss_of_run(settings.folder, row), wanted, limit);
    }
    weft_trainer_destroy(other);
    weft_trainer_destroy(same);
    weft_trainer_destroy(first);
    close_model(three);
    close_model(two);
}

static weft_training_state save_one_step(const char *model, weft_training settings) {
    test_model opened = open_model(model);
    weft_trainer *trainer = new_trainer(opened.model, settings);
    weft_example example = example_at(0, 9);
    step_on(trainer, &example, 1);
    assert_ok(weft_trainer_save(trainer));
    weft_training_state state = {.size = sizeof state};
    assert_ok(weft_trainer_state(trainer, &state));
    weft_trainer_destroy(trainer);
    close_model(opened);
    return state;
}

static void quantised_and_frozen_tensors_keep_their_bytes(void **state) {
    (void)state;
    weft_training settings = saving_to(scratch_path("kept"));
    settings.weight_decay = 0.1;
    settings.frozen = (const char *[]){"*q_proj*"};
    settings.frozen_count = 1;
    weft_training_state counts = save_one_step(fixture_model("gpt_oss_mxfp4"), settings);
    weft_safetensors *before =
        open_tensors(fixture_path("gpt_oss_mxfp4", "model/model.safetensors"));
    weft_safetensors *after = open_tensors(scratch_path("kept/model.safetensors"));
    size_t count = 0;
    int64_t trained = 0, quantised = 0;
    const weft_tensor *old = weft_safetensors_tensors(before, &count);
    for (; count--; old++) {
        const DLTensor *now = tensor_in(after, old->name);
        size_t bytes = weft_tensor_bytes(now);
        bool is_same =
            bytes == weft_tensor_bytes(&old->tensor) && !memcmp(now->data, old->tensor.data, bytes);
        assert_int_equal(is_same, now->dtype.bits == 8 || strstr(old->name, "q_proj"));
        trained += is_same ? 0 : (int64_t)bytes / 4;
        quantised += strstr(old->name, "_blocks") ? 2 * (int64_t)bytes : 0;
    }
    assert_int_equal(counts.trained_parameters, trained);
    assert_int_equal(counts.quantised_parameters, quantised);
    weft_safetensors_destroy(after);
    weft_safetensors_destroy(before);
}

static void a_tied_head_stays_tied_and_the_config_says_f32(void **state) {
    (void)state;
    const char *folder = copy_model("llama_tied_bf16", "{'dtype':'bfloat16'}");
    weft_safetensors *file =
        open_tensors(fixture_path("llama_tied_bf16", "model/model.safetensors"));
    replace_tensor(folder, "lm_head.weight", tensor_in(file, "model.embed_tokens.weight"));
    weft_safetensors_destroy(file);
    save_one_step(folder, saving_to(scratch_path("tied")));
    file = open_tensors(scratch_path("tied/model.safetensors"));
    assert_null(weft_safetensors_find(file, "lm_head.weight"));
    weft_safetensors_destroy(file);
    assert_contains(read_whole(scratch_path("tied/config.json")), "\"float32\"");
}

static void end_tokens_are_kept_when_the_weights_lay_elsewhere(void **state) {
    (void)state;
    const char *folder = copy_model("llama_biased", "{}");
    const char *weights = copy_model("llama_biased", "{}");
    patch_json(text_of("%s/generation_config.json", folder), "{'eos_token_id':5}");
    patch_json(text_of("%s/generation_config.json", weights), "{'eos_token_id':6}");
    test_model opened =
        open_model_on("reference", 1, folder, (weft_model_options){.checkpoint = weights});
    assert_int_equal(weft_model_end_ids(opened.model).ids[0], 5);
    weft_trainer *trainer = new_trainer(opened.model, saving_to(scratch_path("ends")));
    assert_ok(weft_trainer_save(trainer));
    weft_trainer_destroy(trainer);
    close_model(opened);
    opened = open_model(scratch_path("ends"));
    assert_int_equal(weft_model_end_ids(opened.model).ids[0], 5);
    close_model(opened);
}

static weft_status try_to_resume(const char *fixture, weft_training settings) {
    test_model opened = open_model(fixture_model(fixture));
    weft_trainer *trainer = NULL;
    weft_status status = weft_trainer_create(opened.model, &settings, &trainer);
    weft_trainer_destroy(trainer);
    close_model(opened);
    return status;
}

static void another_run_is_neither_overwritten_nor_resumed(void **state) {
    (void)state;
    const weft_training own = saving_to(scratch_path("run"));
    save_one_step(fixture_model("llama_biased"), own);
    weft_training settings = own;
    settings.resume = false;
    assert_error(try_to_resume("llama_biased", settings), WEFT_E_INVALID, "already holds a model");
    settings = own;
    settings.data_id = "other";
    assert_error(try_to_resume("llama_biased", settings), WEFT_E_INVALID, "other data");
    settings = own;
    settings.frozen = (const char *[]){"*norm*"};
    settings.frozen_count = 1;
    assert_error(try_to_resume("llama_biased", settings), WEFT_E_INVALID, "would now be frozen");
    assert_error(try_to_resume("llama_sharded", own), WEFT_E_SHAPE, "another model");
    assert_error(try_to_resume("llama_biased", saving_to(copy_model("llama_biased", "{}"))),
                 WEFT_E_INVALID, "no training to resume");
    test_model opened = open_model(fixture_model("llama_biased"));
    weft_trainer *running = new_trainer(opened.model, own);
    assert_error(try_to_resume("llama_biased", own), WEFT_E_UNAVAILABLE, "in use");
    weft_trainer_destroy(running);
    close_model(opened);
    write_scratch("foreign/config.json", "{}");
    assert_error(try_to_resume("llama_biased", saving_to(scratch_path("foreign"))), WEFT_E_INVALID,
                 "would be overwritten");
    require(truncate(scratch_path("run/optimizer-1.safetensors"), 20000) == 0);
    assert_error(try_to_resume("llama_biased", own), WEFT_E_INVALID, "truncated");
}

/* The folder has two steps in bf16, with these settings. It stands for what users have stored, so
 * it is never made again. */
static void a_checkpoint_of_the_first_format_resumes(void **state) {
    (void)state;
    weft_training settings = fast_settings();
    settings.frozen = (const char *[]){"!(*.0.*experts*_bias|*.1.*.[kv]_proj.*)"};
    settings.frozen_count = 1;
    settings.data_id = "990b1dea967d8275";
    test_model opened = open_model_on("reference", 1, fixture_model("gpt_oss_mxfp4"),
                                      (weft_model_options){.dtype = WEFT_BF16});
    weft_trainer *unbroken = new_trainer(opened.model, settings);
    for (int step = 0; step < 2; step++)
        step_on_fixture(unbroken, "gpt_oss_mxfp4");
    settings.folder = scratch_path("first");
    settings.resume = true;
    require(system(text_of("cp -r '%s' '%s'", source_path("tests/fixtures/training/v1"),
                           settings.folder)) == 0);
    weft_trainer *resumed = new_trainer(opened.model, settings);
    for (int step = 0; step < 3; step++)
        assert_near(step_on_fixture(resumed, "gpt_oss_mxfp4").loss,
                    step_on_fixture(unbroken, "gpt_oss_mxfp4").loss, 2e-3);
    weft_trainer_destroy(resumed);
    weft_trainer_destroy(unbroken);
    close_model(opened);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantised_and_frozen_tensors_keep_their_bytes),
        cmocka_unit_test(a_tied_head_stays_tied_and_the_config_says_f32),
        cmocka_unit_test(end_tokens_are_kept_when_the_weights_lay_elsewhere),
        cmocka_unit_test(another_run_is_neither_overwritten_nor_resumed),
        cmocka_unit_test(a_checkpoint_of_the_first_format_resumes),
    };
    return RUN_TABLE(cases, it_is_a_model_and_resumes_on_other_ranks) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
