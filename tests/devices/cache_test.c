/* However tokens enter a sharded cache, the logits are those of scoring them at once on one rank.
 */
#include "tests/models/sequence.h"

typedef struct cache_case {
    const char *name, *fixture;
    int ranks;
    const char *mode;
} cache_case;

#define AT(ranks, mode, fixture) {#fixture " on " #ranks " by " mode, #fixture, ranks, mode}

/* Each costs many kernels, so CUDA runs the first, and the CPU the first three, unless
 * WEFT_TEST_ALL_MODELS is set. */
static const cache_case cases[] = {
    AT(2, "auto", qwen3_layer_types), AT(3, "auto", glm_moe_dsa),
    AT(2, "ring", gpt_oss),           AT(1, "auto", mistral),
    AT(3, "all-gather", mistral),     AT(2, "head-tail", llama_biased),
    AT(3, "ring", qwen3_layer_types), AT(2, "a2a", qwen2_window_yarn),
    AT(4, "a2a+ring", llama_biased),  AT(2, "a2a", deepseek_v3),
    AT(2, "ring", deepseek_v32_fp8),  AT(8, "head-tail", mimo_v2_flash),
    AT(9, "all-gather", mixtral),
};

enum { ROWS = 3, LENGTH = 140 };

static test_model open_on_device(const char *fixture, int ranks, const char *mode) {
    if (!ranks_available(ranks))
        skip();
    return open_model_with(
        (weft_context_options){.device = test_device(), .ranks = ranks, .cp_mode = mode},
        fixture_model(fixture), (weft_model_options){.dtype = WEFT_F32});
}

static void check_losses(weft_cache *cache, const sequence *rows, const int64_t *ends) {
    float losses[ROWS][LENGTH];
    weft_tokens tokens[ROWS];
    int64_t begins[ROWS];
    for (size_t r = 0; r < ROWS; r++) {
        begins[r] = (int64_t)weft_cache_tokens(cache, r).count;
        tokens[r] = part_of(&rows[r], begins[r], ends[r]);
    }
    weft_read_options options = {.size = sizeof options, .chunk_tokens = 12};
    assert_ok(weft_cache_score(cache, tokens, ROWS, &options,
                               (float *[]){losses[0], losses[1], losses[2]}));
    for (size_t r = 0; r < ROWS; r++)
        for (int64_t length = begins[r] + 1; length < ends[r]; length++) {
            const float *logits = logits_after(&rows[r], length);
            double sum = 0;
            for (int64_t id = 0; id < rows[r].vocabulary; id++)
                sum += exp((double)logits[id] - logits[rows[r].ids[length]]);
            require(fabs(losses[r][length - begins[r] - 1] - log(sum)) <= 5e-4);
        }
}

/* The first row crosses a rank's share and a page, in chunks and in single steps. */
static void chunks_steps_and_files_agree_with_scoring(void **state) {
    const cache_case *row = *state;
    test_model opened = open_on_device(row->fixture, row->ranks, row->mode);
    test_model reference = open_model(fixture_model(row->fixture));
    sequence rows[ROWS];
    for (size_t r = 0; r < ROWS; r++)
        rows[r] = make_sequence(reference.model, r ? 70 : LENGTH, 0, r);
    weft_cache *cache = new_cache(opened.model, ROWS), *fork = NULL, *loaded = NULL;
    read_rows(cache, rows, (int64_t[]){126, 1, 61}, 126);
    assert_ok(weft_cache_fork(cache, NULL, 0, &fork));
    for (int64_t step = 1; step <= 4; step++)
        read_rows(fork, rows, (int64_t[]){126 + step, 1 + step / 2, 61 + step}, 0);
    check_losses(cache, rows, (int64_t[]){134, 2, 66});

    assert_ok(weft_cache_save(fork, scratch_path("cache")));
    assert_ok(weft_cache_load(reference.model, scratch_path("cache"), &loaded));
    read_rows(loaded, rows, (int64_t[]){LENGTH - 1, 9, 69}, 0);
    assert_ok(weft_cache_save(loaded, scratch_path("cache")));
    weft_cache_destroy(loaded);
    assert_ok(weft_cache_load(opened.model, scratch_path("cache"), &loaded));
    read_rows(loaded, rows, (int64_t[]){LENGTH, 10, 70}, 0);

    weft_cache_destroy(loaded);
    weft_cache_destroy(fork);
    weft_cache_destroy(cache);
    for (size_t r = 0; r < ROWS; r++)
        weft_outputs_destroy(rows[r].scores);
    close_model(reference);
    close_model(opened);
}

/* Pitfall P8: seven of the ranks never hold a key. */
static void a_rank_without_keys_has_no_weight(void **state) {
    (void)state;
    enum { STEPS = 12 };
    test_model many = open_on_device("llama_biased", 8, "auto");
    test_model one = open_model(fixture_model("llama_biased"));
    weft_generate_options options = {.size = sizeof options, .ignore_eos = true};
    weft_tokens prompt = {(int32_t[]){5, 9}, 2};
    weft_generation *got = NULL, *wanted = NULL;
    assert_ok(weft_generate(one.model, &prompt, 1, STEPS, &options, &wanted));
    assert_ok(weft_generate(many.model, &prompt, 1, STEPS, &options, &got));
    assert_row(got, 0, weft_generation_tokens(wanted, 0).ids, STEPS, "length");
    weft_generation_destroy(got);
    weft_generation_destroy(wanted);
    close_model(one);
    close_model(many);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_rank_without_keys_has_no_weight)};
    size_t count = strcmp(test_device(), "cuda") == 0 ? 1 : 3;
    if (getenv("WEFT_TEST_ALL_MODELS") || strcmp(test_device(), "reference") == 0)
        count = WEFT_COUNT(cases);
    return cmocka_run_group_tests(tests, NULL, NULL) +
           run_table("cases", cases, sizeof *cases, count,
                     chunks_steps_and_files_agree_with_scoring);
}
