/* Training with data groups and shared weights, against the same steps on one rank. */
#include "tests/models/training.h"

enum { SHARDED = 1, EXPERTS = 2, VOCABULARY = 4, ALL = 7, RECOMPUTED = 8 };

typedef struct layout_case {
    const char *name, *fixture; /* Without a fixture it is the sparse example. */
    int groups, ranks;
    const char *mode;
    unsigned options;
} layout_case;

#define AT(fixture, groups, ranks, mode, options) \
    {#fixture " on " #groups " x " #ranks ", " mode, fixture, groups, ranks, mode, options}

/* Each costs many kernels, so compiled devices run only the first, unless WEFT_TEST_ALL_MODELS is
 * set. */
static const layout_case layouts[] = {
    AT(NULL, 2, 2, "auto", ALL | RECOMPUTED),
    AT(NULL, 3, 1, "auto", 0),
    AT("llama_tied_bf16", 2, 1, "auto", SHARDED),
    AT("llama_tied_bf16", 2, 3, "ring", VOCABULARY),
    AT("gpt2", 2, 2, "all-gather", SHARDED | RECOMPUTED),
    AT("qwen3", 3, 2, "head-tail", 0),
    AT("mistral", 2, 3, "ring", 0),
    AT("qwen2_window_yarn", 2, 2, "all-gather", SHARDED),
    AT("mixtral", 2, 2, "a2a", EXPERTS),
    AT("gpt_oss", 2, 4, "a2a+ring", ALL),
    AT("qwen3_moe", 1, 3, "auto", SHARDED),
    AT("deepseek_v3", 7, 1, "auto", ALL),
    AT("glm_moe_dsa", 2, 3, "auto", SHARDED | EXPERTS),
};

static test_model open_case(const layout_case *row, const char *device, weft_dtype dtype) {
    if (!ranks_available(row->groups * row->ranks))
        skip();
    weft_context_options options = {.device = device,
                                    .ranks = row->ranks,
                                    .data_groups = row->groups,
                                    .cp_mode = row->mode,
                                    .shard_weights = row->options & SHARDED,
                                    .expert_parallel = row->options & EXPERTS,
                                    .vocab_parallel = row->options & VOCABULARY};
    return open_model_with(options,
                           row->fixture ? fixture_model(row->fixture)
                                        : source_path("examples/sink-sparse-moe.json"),
                           (weft_model_options){.dtype = dtype, .random_weights = !row->fixture});
}

static test_model open_alone(const layout_case *row, weft_dtype dtype) {
    return open_case(&(layout_case){.fixture = row->fixture, 1, 1}, "reference", dtype);
}

static weft_training settings_for(const layout_case *row) {
    weft_training settings = fast_settings();
    settings.learning_rate = 3e-4;
    settings.balance_weight = row->fixture ? 0 : 0.1;
    settings.indexer_weight = row->fixture ? 0 : 1;
    settings.recompute = row->options & RECOMPUTED;
    return settings;
}

/* The examples fill no whole number of micro-batches, and one is shorter than a group has ranks. */
static weft_step_report take_step(weft_trainer *trainer) {
    weft_example examples[] = {example_at(0, 23), example_at(30, 2), example_at(40, 19)};
    examples[2].document_starts = &(int32_t){11};
    examples[2].document_start_count = 1;
    return step_on(trainer, examples, WEFT_COUNT(examples));
}

static void trains_as_one_rank_does(void **state) {
    const layout_case *row = *state;
    /* Other suites have compiled most of the bf16 kernels. Rounding there changes which keys and
     * experts are chosen, so only the course can be compared. */
    bool is_rough = strcmp(test_device(), "cuda") == 0 && !getenv("WEFT_TEST_ALL_MODELS");
    weft_dtype dtype = is_rough ? WEFT_BF16 : WEFT_F32;
    test_model shared = open_case(row, test_device(), dtype), alone = open_alone(row, dtype);
    weft_trainer *trainer = new_trainer(shared.model, settings_for(row));
    weft_trainer *wanted = new_trainer(alone.model, settings_for(row));
    for (int step = 0; step < 2; step++) {
        weft_step_report got = take_step(trainer), due = take_step(wanted);
        assert_near(got.loss, due.loss, 1e-2);
        assert_near(got.gradient_norm, due.gradient_norm, 5e-2);
        if (!is_rough)
            assert_same_report(got, due);
    }
    weft_trainer_destroy(wanted);
    weft_trainer_destroy(trainer);
    close_model(alone);
    close_model(shared);
}

/* gpt-oss stores its experts stacked and transposed. */
static void a_checkpoint_resumes_in_any_layout(void **state) {
    (void)state;
    const layout_case stages[] = {AT("gpt_oss", 1, 3, "auto", ALL), AT("gpt_oss", 2, 1, "auto", 0),
                                  AT("gpt_oss", 1, 1, "auto", 0),
                                  AT("gpt_oss", 2, 2, "auto", SHARDED),
                                  AT("gpt_oss", 5, 1, "auto", EXPERTS | VOCABULARY)};
    test_model alone = open_alone(stages, WEFT_F32);
    weft_training settings = fast_settings();
    weft_trainer *unbroken = new_trainer(alone.model, settings);
    settings.folder = scratch_path("moving");
    settings.resume = true;
    for (const layout_case *stage = stages; stage < stages + WEFT_COUNT(stages); stage++) {
        test_model opened = open_case(stage, "reference", WEFT_F32);
        weft_trainer *trainer = new_trainer(opened.model, settings);
        assert_same_report(take_step(trainer), take_step(unbroken));
        assert_ok(weft_trainer_save(trainer));
        weft_trainer_destroy(trainer);
        close_model(opened);
    }
    weft_trainer_destroy(unbroken);
    close_model(alone);
}

int main(void) {
    bool is_reference = strcmp(test_device(), "reference") == 0;
    bool all = is_reference || getenv("WEFT_TEST_ALL_MODELS");
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_checkpoint_resumes_in_any_layout)};
    return (is_reference ? cmocka_run_group_tests(tests, NULL, NULL) : 0) +
           run_table("layouts", layouts, sizeof *layouts, all ? WEFT_COUNT(layouts) : 1,
                     trains_as_one_rank_does);
}
