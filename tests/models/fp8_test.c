/* A model's option `fp8`: where it applies, and where it does not. */
#include "tests/models/edit.h"
#include "tests/models/training.h"
#include "tests/support/trace_reader.h"

typedef struct training_case {
    const char *name, *fixture, *recipe;
    bool forward_only, recompute;
} training_case;

static const training_case cases[] = {
    {"windows and sinks", "gpt_oss", "delayed", .recompute = true},
    {"latent attention", "deepseek_v3", "mxfp8"},
    {"forward only", "mixtral", "current", .forward_only = true},
};

/* The last of a few steps, whose lengths need different plans. */
static weft_step_report train(const training_case *row, weft_model_options options) {
    test_model opened = open_model_on("reference", 2, fixture_model(row->fixture), options);
    weft_training settings = fast_settings();
    settings.recompute = row->recompute;
    weft_trainer *trainer = new_trainer(opened.model, settings);
    weft_step_report report = {0};
    for (size_t step = 0; step < 3; step++)
        report =
            step_on(trainer, (weft_example[]){example_at(0, 9 + 5 * step), example_at(7, 6)}, 2);
    weft_trainer_destroy(trainer);
    close_model(opened);
    return report;
}

static void training_stays_close(void **state) {
    const training_case *row = *state;
    weft_step_report exact = train(row, (weft_model_options){0});
    weft_step_report got =
        train(row, (weft_model_options){.fp8 = row->recipe, .fp8_forward_only = row->forward_only});
    assert_near(got.cross_entropy, exact.cross_entropy, 0.03);
    assert_near(got.gradient_norm, exact.gradient_norm, 0.1);
    assert_true(fabs(got.cross_entropy - exact.cross_entropy) > 1e-4);
}

/* The last step's report. Each trainer validates first, as the command's does. */
static weft_step_report train_in(const char *folder, size_t first, size_t end) {
    test_model opened = open_model_on("reference", 2, fixture_model("mixtral"),
                                      (weft_model_options){.fp8 = "delayed"});
    weft_training settings = fast_settings();
    settings.folder = scratch_path(folder);
    settings.resume = true;
    weft_trainer *trainer = new_trainer(opened.model, settings);
    weft_step_report report = {.size = sizeof report};
    assert_ok(weft_trainer_evaluate(trainer, (weft_example[]){example_at(30, 25)}, 1, &report));
    for (size_t step = first; step < end; step++)
        report = step_on(trainer, (weft_example[]){example_at(9 * step, 9)}, 1);
    assert_ok(weft_trainer_save(trainer));
    weft_trainer_destroy(trainer);
    close_model(opened);
    return report;
}

static void a_checkpoint_has_the_histories(void **state) {
    (void)state;
    weft_step_report unbroken = train_in("unbroken", 0, 3);
    train_in("broken", 0, 2);
    weft_step_report resumed = train_in("broken", 2, 3);
    assert_true(resumed.loss == unbroken.loss && resumed.gradient_norm == unbroken.gradient_norm);
}

static void generation_has_none(void **state) {
    (void)state;
    test_model opened =
        open_model_with((weft_context_options){.device = "reference", .trace = true},
                        fixture_model("mixtral"), (weft_model_options){.fp8 = "current"});
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, &(weft_tokens){(int32_t[]){1, 2, 3}, 3}, 1, 2, NULL,
                            &generation));
    assert_null(strstr(trace_list(opened.context, "kernel", 0, NULL), "quantise"));
    weft_outputs_destroy(score_batch(opened.model, "mixtral"));
    assert_contains(trace_list(opened.context, "kernel", 0, NULL), "quantise");
    weft_generation_destroy(generation);
    close_model(opened);
}

static weft_status open_with(const char *fixture, weft_model_options options) {
    weft_model *model = NULL;
    options.size = sizeof options;
    weft_status status = weft_model_open(NULL, fixture_model(fixture), &options, &model);
    weft_model_destroy(model);
    return status;
}

static void an_option_without_effect_is_an_error(void **state) {
    (void)state;
    assert_error(open_with("mixtral", (weft_model_options){.fp8 = "e4m3"}), WEFT_E_INVALID,
                 "or mxfp8");
    assert_error(open_with("mixtral", (weft_model_options){.fp8_forward_only = true}),
                 WEFT_E_INVALID, "needs a recipe");
    assert_error(open_with("glm_moe_dsa", (weft_model_options){.fp8 = "current"}),
                 WEFT_E_UNSUPPORTED, "has an indexer");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_checkpoint_has_the_histories),
                                       cmocka_unit_test(generation_has_none),
                                       cmocka_unit_test(an_option_without_effect_is_an_error)};
    return RUN_TABLE(cases, training_stays_close) + cmocka_run_group_tests(tests, NULL, NULL);
}
