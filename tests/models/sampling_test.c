/* Choosing tokens, against the distribution that sorting the vocabulary gives. */
#include "tests/models/edit.h"

#include "base/random.h"
#include "models/generation/logits.h"
#include "models/generation/sampler.h"

#include <math.h>

enum { MOST = 700 };

typedef struct settings {
    const char *name;
    double temperature;
    int64_t top_k;
    double top_p;
} settings;

static const settings cuts[] = {
    {"all tokens", 1, 0, 1},     {"hot", 3, 0, 1},
    {"top-k", 0.7, 9, 1},        {"top-k of one", 1, 1, 1},
    {"top-k of all", 1, 900, 1}, {"top-p", 1.3, 0, 0.8},
    {"tiny top-p", 1, 0, 1e-9},  {"top-k and then top-p", 1.5, 20, 0.7},
};

static const float *sorted_logits;

static int best_first(const void *a, const void *b) {
    int x = *(const int *)a, y = *(const int *)b;
    return sorted_logits[x] == sorted_logits[y]  ? x - y
           : sorted_logits[x] > sorted_logits[y] ? -1
                                                 : 1;
}

static void exact_distribution(const settings *s, const float *logits, int count, double *out) {
    int order[MOST], kept = s->top_k && s->top_k < count ? (int)s->top_k : count;
    for (int i = 0; i < count; i++)
        order[i] = i;
    sorted_logits = logits;
    qsort(order, (size_t)count, sizeof *order, best_first);
    sorted_logits = NULL;
    double total = 0, before = 0;
    for (int i = 0; i < count; i++)
        total += out[order[i]] = i < kept ? exp(logits[order[i]] / s->temperature) : 0;
    for (int i = 0; i < count; i++)
        before += out[order[i]] = before <= s->top_p * total ? out[order[i]] : 0;
    for (int i = 0; i < count; i++)
        out[i] /= before;
}

/* Pearson's test, with rare tokens pooled. The limit is five standard deviations out. */
static void assert_frequencies(const int *seen, const double *exact, int count, int draws) {
    double statistic = 0, rare_seen = 0, rare_wanted = 0;
    int cells = 1;
    for (int id = 0; id < count; id++) {
        double wanted = exact[id] * draws;
        require(wanted > 0 || seen[id] == 0);
        if (wanted < 10) {
            rare_seen += seen[id];
            rare_wanted += wanted;
        } else {
            statistic += pow(seen[id] - wanted, 2) / wanted;
            cells++;
        }
    }
    statistic += pow(rare_seen - rare_wanted, 2) / fmax(rare_wanted, 10);
    if (!(statistic <= cells + 5 * sqrt(2.0 * cells)))
        fail_at(__FILE__, __LINE__, "chi-square is %g over %d cells", statistic, cells);
}

static weft_sampling sampling_for(const settings *s, uint64_t seed) {
    return (weft_sampling){
        sizeof(weft_sampling), true, s->temperature, s->top_k, s->top_p, seed, 1};
}

/* Many logits tie, also where the cuts fall, and some are ruled out. */
static void the_sampler_follows_the_exact_distribution(void **state) {
    enum { DRAWS = 20000 };
    float logits[MOST];
    uint64_t bits = 7;
    for (int i = 0; i < MOST; i++)
        logits[i] = i % 11 ? (float)(weft_random_bits(&bits) % 150) / -8 : -INFINITY;
    double exact[MOST];
    exact_distribution(*state, logits, MOST, exact);
    weft_sampling sampling = sampling_for(*state, 0);
    weft_sampler *sampler = NULL;
    assert_ok(weft_sampler_create(&sampling, MOST, &sampler));
    int seen[MOST] = {0};
    int32_t best = (int32_t)weft_argmax(logits, MOST);
    for (uint64_t position = 0; position < DRAWS; position++)
        seen[weft_sample(sampler, logits, best, weft_uniform_at(3, 0, position))]++;
    assert_frequencies(seen, exact, MOST, DRAWS);
    weft_sampler_destroy(sampler);
}

static weft_generation *draw(weft_model *model, const weft_tokens *prompts, size_t count,
                             int64_t limit, weft_sampling sampling, const weft_cache *prefix) {
    weft_generate_options options = {
        .size = sizeof options, .sampling = &sampling, .ignore_eos = true, .prefix = prefix};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(model, prompts, count, limit, &options, &generation));
    return generation;
}

static void a_model_follows_it_over_rows_and_seeds(void **state) {
    (void)state;
    enum { ROWS = 50, SEEDS = 30, VOCABULARY = 67 };
    const settings s = {"", 1.5, 20, 0.9};
    test_model opened = open_model(fixture_model("llama_biased"));
    int32_t id = 5;
    weft_tensor input = weft_host_tensor_of("input_ids", WEFT_I32, &id, (int64_t[]){1, 1}, 2);
    weft_outputs *outputs = NULL;
    assert_ok(weft_model_run(opened.model, &input, 1, &outputs));
    double exact[VOCABULARY];
    exact_distribution(&s, output_of(outputs, "logits")->data, VOCABULARY, exact);
    weft_tokens prompts[ROWS];
    for (size_t row = 0; row < ROWS; row++)
        prompts[row] = (weft_tokens){&id, 1};
    int seen[VOCABULARY] = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        weft_generation *all = draw(opened.model, prompts, ROWS, 1, sampling_for(&s, seed), NULL);
        for (size_t row = 0; row < ROWS; row++)
            seen[weft_generation_tokens(all, row).ids[0]]++;
        weft_generation_destroy(all);
    }
    assert_frequencies(seen, exact, VOCABULARY, ROWS * SEEDS);
    weft_outputs_destroy(outputs);
    close_model(opened);
}

static void a_seed_draws_the_same_on_any_ranks_in_a_batch_and_after_a_prefix(void **state) {
    (void)state;
    const char *path = fixture_model("llama_biased");
    test_model one = open_model(path);
    test_model three = open_model_on("reference", 3, path, (weft_model_options){0});
    weft_tokens prompts[] = {{(int32_t[]){8, 9, 7}, 3}, {(int32_t[]){5, 6, 7}, 3}};
    weft_tokens heads[] = {{prompts[0].ids, 2}, {prompts[1].ids, 2}},
                tail = {prompts[1].ids + 2, 1};
    weft_cache *prefix = NULL;
    assert_ok(weft_cache_create(three.model, 2, &prefix));
    assert_ok(weft_cache_read(prefix, heads, 2, NULL, NULL));
    weft_sampling sampling = sampling_for(&cuts[1], 42);
    weft_generation *runs[] = {
        draw(one.model, &prompts[1], 1, 12, sampling, NULL),
        draw(three.model, prompts, 2, 12, sampling, NULL),
        draw(three.model, (weft_tokens[]){tail, tail}, 2, 12, sampling, prefix),
        draw(one.model, &prompts[1], 1, 12, sampling_for(&cuts[1], 43), NULL),
    };
    const int32_t *alone = weft_generation_tokens(runs[0], 0).ids;
    assert_row(runs[1], 1, alone, 12, "length");
    assert_row(runs[2], 1, alone, 12, "length");
    assert_memory_not_equal(weft_generation_tokens(runs[3], 0).ids, alone, 12 * sizeof *alone);
    for (size_t i = 0; i < WEFT_COUNT(runs); i++)
        weft_generation_destroy(runs[i]);
    weft_cache_destroy(prefix);
    close_model(three);
    close_model(one);
}

static test_model open_with_settings(const char *patch) {
    const char *folder = copy_model("mistral", "{'pad_token_id':4}");
    patch_json(text_of("%s/generation_config.json", folder), patch);
    return open_model(folder);
}

static void defaults_come_from_the_checkpoint(void **state) {
    (void)state;
    test_model opened = open_with_settings("{'pad_token_id':null,'top_k':null}");
    weft_sampling s = sampling_of(opened.model);
    assert_true(!s.do_sample && s.temperature == 1 && s.top_k == 50 && s.top_p == 1 &&
                s.repetition_penalty == 1);
    assert_int_equal(weft_model_pad_id(opened.model), 4);
    close_model(opened);

    opened = open_with_settings("{'do_sample':true,'temperature':4,'top_k':20,'top_p':0.75,"
                                "'repetition_penalty':1.25,'pad_token_id':6}");
    s = sampling_of(opened.model);
    assert_true(s.do_sample && s.temperature == 4 && s.top_k == 20 && s.top_p == 0.75 &&
                s.repetition_penalty == 1.25);
    assert_int_equal(weft_model_pad_id(opened.model), 6);
    weft_tokens prompt = {(int32_t[]){5}, 1};
    weft_generate_options options = {.size = sizeof options, .ignore_eos = true};
    weft_generation *given = draw(opened.model, &prompt, 1, 8, s, NULL), *by_default = NULL;
    assert_ok(weft_generate(opened.model, &prompt, 1, 8, &options, &by_default));
    assert_row(by_default, 0, weft_generation_tokens(given, 0).ids, 8, "length");
    weft_generation_destroy(given);
    weft_generation_destroy(by_default);
    close_model(opened);

    opened = open_with_settings("{'top_p':0}");
    assert_ok(weft_generate(opened.model, &prompt, 1, 1, NULL, &given));
    weft_generation_destroy(given);
    close_model(opened);
    opened = open_with_settings("{'do_sample':true,'top_p':1.5}");
    assert_error(weft_generate(opened.model, &prompt, 1, 8, NULL, &given), WEFT_E_RANGE,
                 "generation_config.json: top_p");
    close_model(opened);
}

static void argmax_takes_the_first_of_the_largest(void **state) {
    (void)state;
    enum { COUNT = 200 };
    for (int64_t winner = 0; winner < COUNT; winner++) {
        float logits[COUNT];
        for (int64_t i = 0; i < COUNT; i++)
            logits[i] = i == winner || (i > winner && i % 3) ? -1 : i % 2 ? -2 : -INFINITY;
        assert_int_equal(weft_argmax(logits, COUNT), winner);
        logits[COUNT - 1 - winner] = NAN;
        assert_int_equal(weft_argmax(logits, COUNT), -1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_follows_it_over_rows_and_seeds),
        cmocka_unit_test(a_seed_draws_the_same_on_any_ranks_in_a_batch_and_after_a_prefix),
        cmocka_unit_test(defaults_come_from_the_checkpoint),
        cmocka_unit_test(argmax_takes_the_first_of_the_largest),
    };
    return RUN_TABLE(cuts, the_sampler_follows_the_exact_distribution) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
