/* Training on every device, against PyTorch and against the same steps on one reference rank. */
#include "tests/models/training.h"

typedef struct training_case {
    const char *name, *fixture;
    int ranks;
    const char *mode;
    bool recompute;
} training_case;

#define AT(ranks, mode, recompute, fixture) \
    {#fixture " on " #ranks, #fixture, ranks, mode, recompute}

/* Each costs many kernels, so CUDA runs none and the CPU two, unless WEFT_TEST_ALL_MODELS is set.
 */
static const training_case curves[] = {
    AT(2, "auto", true, llama_tied_bf16), AT(1, "auto", false, qwen3_moe),
    AT(3, "ring", false, gpt2),           AT(1, "auto", true, llama_sharded),
    AT(2, "a2a", false, mistral),         AT(3, "all-gather", true, qwen2_window_yarn),
    AT(2, "head-tail", false, qwen3),     AT(1, "auto", false, granitemoe),
    AT(4, "a2a+ring", true, gpt_oss),     AT(2, "auto", true, glm_moe_dsa),
    AT(3, "auto", true, mixtral),         AT(2, "ring", false, deepseek_v3),
};

static test_model open_on(const char *device, int ranks, const char *mode, const char *path,
                          weft_model_options options) {
    if (!ranks_available(ranks))
        skip();
    options.dtype = options.dtype ? options.dtype : WEFT_F32;
    return open_model_with(
        (weft_context_options){.device = device, .ranks = ranks, .cp_mode = mode}, path, options);
}

static void follows_pytorch(void **state) {
    enum { STEPS = 5 };
    const training_case *row = *state;
    json_t *all = NULL;
    assert_ok(weft_json_read(source_path("tests/fixtures/training/curves.json"), &all));
    const json_t *curve = json_object_get(all, row->fixture);
    test_model opened = open_on(test_device(), row->ranks, row->mode, fixture_model(row->fixture),
                                (weft_model_options){0});
    weft_training settings = fast_settings();
    settings.schedule = WEFT_RATE_COSINE;
    settings.total_steps = STEPS;
    settings.warmup_steps = 2;
    settings.min_learning_rate = 2e-4;
    settings.beta1 = 0.8;
    settings.beta2 = 0.9;
    settings.weight_decay = 0.5;
    settings.clip_norm = 2;
    settings.balance_weight = json_number_value(json_object_get(curve, "balance_weight"));
    settings.recompute = row->recompute;
    settings.micro_batch_size = row->ranks;
    weft_trainer *trainer = new_trainer(opened.model, settings);
    for (size_t step = 0; step < STEPS; step++) {
        weft_step_report report = step_on_fixture(trainer, row->fixture);
        assert_near(report.loss,
                    json_number_value(json_array_get(json_object_get(curve, "loss"), step)), 1e-5);
        assert_near(
            report.gradient_norm,
            json_number_value(json_array_get(json_object_get(curve, "gradient_norm"), step)), 1e-4);
    }
    weft_trainer_destroy(trainer);
    close_model(opened);
    json_decref(all);
}

/* Pitfall P13. The second rank has none of the first micro-batch's labels. */
static void micro_batches_weigh_as_their_tokens(void **state) {
    (void)state;
    weft_example examples[] = {example_at(0, 20), example_at(30, 20)};
    int32_t targets[2][20];
    for (size_t row = 0; row < 2; row++) {
        for (size_t i = 0; i < 20; i++)
            targets[row][i] = i < (row ? 13 : 5) ? examples[row].targets[i] : WEFT_UNSCORED;
        examples[row].targets = targets[row];
    }
    const char *path = fixture_model("llama_tied_bf16");
    test_model two = open_on(test_device(), 2, "auto", path, (weft_model_options){0}),
               one = open_model(path);
    weft_training settings = fast_settings();
    weft_trainer *cut = new_trainer(two.model, settings);
    settings.micro_batch_size = 2;
    weft_trainer *whole = new_trainer(one.model, settings);

    double sum = 0;
    for (size_t row = 0; row < 2; row++) {
        weft_step_report alone = {.size = sizeof alone};
        assert_ok(weft_trainer_evaluate(whole, &examples[row], 1, &alone));
        sum += alone.loss * (row ? 13 : 5);
    }
    for (int step = 0; step < 2; step++) {
        weft_step_report report = step_on(cut, examples, 2);
        assert_same_report(report, step_on(whole, examples, 2));
        if (step == 0)
            assert_near(report.loss, sum / 18, 1e-5);
    }
    weft_trainer_destroy(whole);
    weft_trainer_destroy(cut);
    close_model(one);
    close_model(two);
}

/* Rounding changes which keys and experts are chosen, so only the course can be compared. */
static void all_parts_train_in_bf16(void **state) {
    (void)state;
    const char *path = source_path("examples/sink-sparse-moe.json");
    weft_model_options options = {.dtype = WEFT_BF16, .random_weights = true};
    test_model opened = open_on(test_device(), 2, "auto", path, options);
    test_model reference = open_on("reference", 1, "auto", path, options);
    weft_training settings = fast_settings();
    settings.learning_rate = 3e-4;
    settings.balance_weight = 0.1;
    settings.indexer_weight = 1;
    weft_trainer *wanted = new_trainer(reference.model, settings);
    settings.recompute = true;
    weft_trainer *trainer = new_trainer(opened.model, settings);
    weft_example example = example_at(0, 40);
    example.document_starts = &(int32_t){29};
    example.document_start_count = 1;
    weft_step_report first = {0};
    for (int step = 0; step < 2; step++) {
        weft_step_report got = step_on(trainer, &example, 1), due = step_on(wanted, &example, 1);
        assert_near(got.loss, due.loss, 1e-2);
        assert_near(got.balance_loss, due.balance_loss, 5e-2);
        assert_near(got.gradient_norm, due.gradient_norm, 5e-2);
        assert_true(step == 0 || got.cross_entropy < first.cross_entropy - 0.2);
        first = got;
    }
    weft_trainer_destroy(trainer);
    weft_trainer_destroy(wanted);
    close_model(reference);
    close_model(opened);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(micro_batches_weigh_as_their_tokens),
                                       cmocka_unit_test(all_parts_train_in_bf16)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bool all = getenv("WEFT_TEST_ALL_MODELS") || strcmp(test_device(), "reference") == 0;
    if (all || strcmp(test_device(), "cpu") == 0)
        failures += run_table("curves", curves, sizeof *curves, all ? WEFT_COUNT(curves) : 2,
                              follows_pytorch);
    return failures;
}
