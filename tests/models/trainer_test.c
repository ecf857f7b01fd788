/* What enters a step, and what does not. tests/devices checks the arithmetic. */
#include "tests/models/edit.h"
#include "tests/models/training.h"
#include "tests/support/trace_reader.h"

#include <dirent.h>

static test_model open_sparse(int ranks, bool trace) {
    return open_model_with(
        (weft_context_options){.device = "reference", .ranks = ranks, .trace = trace},
        source_path("examples/sink-sparse-moe.json"), (weft_model_options){.random_weights = true});
}

static weft_training with_all_parts(int64_t micro_batch_size) {
    weft_training settings = fast_settings();
    settings.balance_weight = 0.5;
    settings.indexer_weight = 2;
    settings.micro_batch_size = micro_batch_size;
    return settings;
}

static weft_step_report first_step(test_model opened, weft_training settings,
                                   const weft_example *examples, size_t count) {
    weft_trainer *trainer = new_trainer(opened.model, settings);
    weft_step_report report = step_on(trainer, examples, count);
    weft_trainer_destroy(trainer);
    return report;
}

static void padding_enters_no_part_of_the_loss(void **state) {
    (void)state;
    test_model one = open_sparse(1, false), two = open_sparse(2, false);
    weft_example examples[] = {example_at(0, 22), example_at(40, 7), example_at(60, 18)};
    weft_step_report wanted = {0};
    for (size_t i = 0; i < 3; i++) {
        weft_step_report alone = first_step(one, with_all_parts(1), &examples[i], 1);
        double share = (double)examples[i].count / 47;
        wanted.cross_entropy += share * alone.cross_entropy;
        wanted.balance_loss += share * alone.balance_loss;
        wanted.indexer_loss += share * alone.indexer_loss;
    }
    weft_step_report got = first_step(one, with_all_parts(1), examples, 3);
    wanted.gradient_norm = got.gradient_norm;
    wanted.scored_tokens = 47;
    assert_same_report(got, wanted);
    assert_near(got.loss, got.cross_entropy + 0.5 * got.balance_loss + 2 * got.indexer_loss, 1e-9);
    assert_same_report(first_step(two, with_all_parts(2), examples, 3), wanted);
    close_model(two);
    close_model(one);
}

/* Tokens that choose every expert load them evenly, which gives exactly 1. */
static void balance_is_counted_among_as_many_experts_as_real_models_have(void **state) {
    (void)state;
    const char *path =
        save_description(source_path("examples/sink-sparse-moe.json"),
                         FEED_FORWARD("'experts':256,'width':2,'routing':{'top_k':256}"));
    test_model opened =
        open_model_on("reference", 1, path, (weft_model_options){.random_weights = true});
    weft_example example = example_at(0, 3);
    assert_near(first_step(opened, with_all_parts(1), &example, 1).balance_loss, 1, 1e-5);
    close_model(opened);
}

static void packed_documents_are_as_if_alone(void **state) {
    test_model opened =
        open_model_on("reference", 2, fixture_model(*state), (weft_model_options){0});
    weft_training settings = fast_settings();
    settings.indexer_weight = strcmp(*state, "glm_moe_dsa") == 0;
    settings.micro_batch_size = 2;
    weft_example apart[] = {example_at(0, 13), example_at(13, 1), example_at(14, 11),
                            example_at(50, 9)};
    weft_example packed[] = {example_at(0, 25), apart[3]};
    packed[0].document_starts = (int32_t[]){13, 14};
    packed[0].document_start_count = 2;
    assert_same_report(first_step(opened, settings, packed, 2),
                       first_step(opened, settings, apart, 4));
    close_model(opened);
}

static void the_indexer_learns_only_from_its_own_loss(void **state) {
    (void)state;
    test_model opened = open_sparse(1, false);
    weft_example example = example_at(0, 24);
    weft_training settings = fast_settings();
    double others = first_step(opened, settings, &example, 1).gradient_norm;
    settings.indexer_weight = 10;
    double all = first_step(opened, settings, &example, 1).gradient_norm;
    settings.frozen = (const char *[]){"*.indexer.*"};
    settings.frozen_count = 1;
    assert_near(first_step(opened, settings, &example, 1).gradient_norm, others, 1e-6);
    assert_true(all > 1.01 * others);

    settings.frozen = (const char *[]){"!(*.indexer.*)"};
    weft_trainer *trainer = new_trainer(opened.model, settings);
    double first = step_on(trainer, &example, 1).indexer_loss, last = 0;
    for (int step = 0; step < 3; step++)
        last = step_on(trainer, &example, 1).indexer_loss;
    assert_true(last < 0.7 * first);
    weft_trainer_destroy(trainer);
    close_model(opened);
}

static size_t occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void gradients_are_reduced_once_and_logits_are_never_whole(void **state) {
    (void)state;
    test_model opened = open_sparse(2, true);
    weft_example examples[] = {example_at(0, 8), example_at(10, 8), example_at(20, 8)};
    first_step(opened, fast_settings(), examples, 3);
    const char *sent = trace_list(opened.context, "comm", 1, "node");
    const char *ran = trace_list(opened.context, "kernel", 1, NULL);
    assert_int_equal(occurrences(sent, "reduce_scatter:gradient."), occurrences(ran, "adamw"));
    assert_int_equal(occurrences(sent, "all_reduce:layers"), 0);
    assert_int_equal(occurrences(ran, "linear_cross_entropy"), 3);
    close_model(opened);
}

static void a_gradient_that_is_not_finite_changes_nothing(void **state) {
    (void)state;
    const char *folder = copy_model("llama_biased", "{'tie_word_embeddings':false}");
    static float table[67][64];
    for (size_t i = 0; i < sizeof table / sizeof **table; i++)
        table[i / 64][i % 64] = i / 64 == 66 ? NAN : sinf((float)i);
    weft_tensor tensor = weft_host_tensor_of("", WEFT_F32, table, (int64_t[]){67, 64}, 2);
    replace_tensor(folder, "model.embed_tokens.weight", &tensor.tensor);
    test_model opened = open_model_on("reference", 2, folder, (weft_model_options){0});
    weft_example good = {(int32_t[]){1, 2, 3, 4}, (int32_t[]){2, 3, 4, 5}, 4}, bad = good;
    bad.ids = (int32_t[]){1, 2, 3, 66};
    weft_trainer *steady = new_trainer(opened.model, fast_settings());
    weft_trainer *shaken = new_trainer(opened.model, fast_settings());
    for (int step = 0; step < 3; step++) {
        assert_true(step_on(shaken, &bad, 1).skipped);
        weft_step_report got = step_on(shaken, &good, 1), wanted = step_on(steady, &good, 1);
        assert_true(!got.skipped && got.loss == wanted.loss &&
                    got.gradient_norm == wanted.gradient_norm);
    }
    weft_trainer_destroy(shaken);
    weft_trainer_destroy(steady);
    close_model(opened);
}

static void f16_scales_its_loss_down_until_the_gradient_fits(void **state) {
    (void)state;
    const char *path = save_description(fixture_model("llama_biased"), "{'logit_scale':300}");
    test_model narrow =
        open_model_on("reference", 1, path, (weft_model_options){.dtype = WEFT_F16});
    test_model wide = open_model(path);
    weft_example example = example_at(0, 4);
    weft_trainer *trainer = new_trainer(narrow.model, fast_settings());
    weft_step_report report;
    int tries = 0;
    do
        report = step_on(trainer, &example, 1);
    while (report.skipped && ++tries < 12);
    assert_in_range(tries, 1, 11);
    assert_near(report.gradient_norm, first_step(wide, fast_settings(), &example, 1).gradient_norm,
                5e-2);
    weft_trainer_destroy(trainer);
    close_model(wide);
    close_model(narrow);
}

static weft_status try_settings(test_model opened, weft_training settings) {
    weft_trainer *trainer = NULL;
    weft_status status = weft_trainer_create(opened.model, &settings, &trainer);
    weft_trainer_destroy(trainer);
    return status;
}

#define ASSERT_REFUSED(member, value, code, fragment)                \
    do {                                                             \
        weft_training changed = settings;                            \
        changed.member = (value);                                    \
        assert_error(try_settings(opened, changed), code, fragment); \
    } while (0)

static void bad_settings_and_examples_are_refused(void **state) {
    (void)state;
    test_model opened = open_model(fixture_model("llama_biased"));
    weft_training settings = fast_settings();
    ASSERT_REFUSED(learning_rate, NAN, WEFT_E_RANGE, "learning_rate");
    ASSERT_REFUSED(beta2, 1, WEFT_E_RANGE, "betas");
    ASSERT_REFUSED(schedule, WEFT_RATE_COSINE, WEFT_E_RANGE, "total_steps");
    ASSERT_REFUSED(micro_batch_size, 0, WEFT_E_RANGE, "micro_batch_size");
    ASSERT_REFUSED(balance_weight, 1, WEFT_E_INVALID, "no experts");
    ASSERT_REFUSED(indexer_weight, 1, WEFT_E_INVALID, "no indexer");
    ASSERT_REFUSED(resume, true, WEFT_E_INVALID, "folder");
    settings.folder = scratch_path("unused");
    ASSERT_REFUSED(data_id, "caf\xE9", WEFT_E_INVALID, "data_id must be UTF-8");
    settings.folder = NULL;
    weft_trainer *trainer = new_trainer(opened.model, settings);
    settings.frozen_count = 1;
    ASSERT_REFUSED(frozen, (const char *[]){"mlp"}, WEFT_E_NOT_FOUND, "\"mlp\" freezes nothing");
    ASSERT_REFUSED(frozen, (const char *[]){"*"}, WEFT_E_INVALID, "nothing would train");
    ASSERT_REFUSED(frozen, (const char *[]){"*gate_proj*"}, WEFT_E_UNSUPPORTED, "both or neither");

    weft_example example = example_at(0, 4);
    assert_error(weft_trainer_step(trainer, &example, 0, NULL), WEFT_E_INVALID, "no example");
    example.targets = (int32_t[]){1, 2, 67, 3};
    assert_error(weft_trainer_step(trainer, &example, 1, NULL), WEFT_E_RANGE,
                 "example 1: targets: id 67");
    example.document_starts = (int32_t[]){2, 4};
    example.document_start_count = 2;
    assert_error(weft_trainer_step(trainer, &example, 1, NULL), WEFT_E_RANGE, "must rise");
    assert_error(weft_trainer_save(trainer), WEFT_E_INVALID, "no folder");
    weft_step_report idle =
        step_on(trainer, &(weft_example){(int32_t[]){1}, (int32_t[]){WEFT_UNSCORED}, 1}, 1);
    assert_true(idle.loss == 0 && idle.gradient_norm == 0 && !idle.skipped);
    weft_trainer_destroy(trainer);
    close_model(opened);
}

static size_t entries_in(const char *path) {
    size_t count = 0;
    DIR *folder = opendir(path);
    require(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void train_and_save(int ranks, const char *folder) {
    test_model opened = open_model_on(WEFT_WITH_LLVM ? "cpu" : "reference", ranks,
                                      fixture_model("llama_tied_bf16"), (weft_model_options){0});
    weft_training settings = fast_settings();
    settings.folder = folder;
    settings.resume = true;
    weft_trainer *trainer = new_trainer(opened.model, settings);
    weft_example example = example_at(0, 20);
    assert_ok(weft_trainer_step(trainer, &example, 1, NULL));
    assert_ok(weft_trainer_save(trainer));
    weft_trainer_destroy(trainer);
    close_model(opened);
}

/* Under the sanitizers, any leak of memory fails the suite too. */
static void trainings_on_other_rank_counts_leave_nothing_behind(void **state) {
    (void)state;
    const char *folder = scratch_path("again");
    size_t threads = entries_in("/proc/self/task"), files = entries_in("/proc/self/fd");
    train_and_save(2, folder);
    train_and_save(3, folder);
    assert_int_equal(entries_in("/proc/self/task"), threads);
    assert_int_equal(entries_in("/proc/self/fd"), files);
    assert_null(strstr(read_whole("/proc/self/maps"), ".safetensors"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(padding_enters_no_part_of_the_loss),
        cmocka_unit_test(balance_is_counted_among_as_many_experts_as_real_models_have),
        FOR(packed_documents_are_as_if_alone, "gpt2"),
        FOR(packed_documents_are_as_if_alone, "gpt_oss"),
        FOR(packed_documents_are_as_if_alone, "glm_moe_dsa"),
        cmocka_unit_test(the_indexer_learns_only_from_its_own_loss),
        cmocka_unit_test(gradients_are_reduced_once_and_logits_are_never_whole),
        cmocka_unit_test(a_gradient_that_is_not_finite_changes_nothing),
        cmocka_unit_test(f16_scales_its_loss_down_until_the_gradient_fits),
        cmocka_unit_test(bad_settings_and_examples_are_refused),
        cmocka_unit_test(trainings_on_other_rank_counts_leave_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
