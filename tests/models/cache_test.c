/* What a cache keeps, shares and gives back. tests/devices checks its kernels. */
#include "tests/models/sequence.h"

static test_model open_on(int ranks, const char *fixture) {
    return open_model_on("reference", ranks, fixture_model(fixture), (weft_model_options){0});
}

static void forks_share_pages_and_then_part(void **state) {
    (void)state;
    test_model opened = open_on(2, "qwen3_layer_types");
    sequence ways[3];
    for (size_t i = 0; i < 3; i++)
        ways[i] = make_sequence(opened.model, 160, 150, i + 1);
    weft_cache *cache = new_cache(opened.model, 1), *fork = NULL;
    read_to(cache, &ways[0], 150);
    int64_t bytes = weft_cache_bytes(cache);
    assert_ok(weft_cache_fork(cache, (size_t[]){0, 0}, 2, &fork));
    assert_int_equal(weft_cache_bytes(fork), bytes);

    /* All three write into the page that they shared. */
    read_rows(fork, ways + 1, (int64_t[]){155, 151}, 0);
    read_to(cache, &ways[0], 160);
    weft_cache_destroy(cache);
    read_rows(fork, ways + 1, (int64_t[]){160, 160}, 0);
    assert_error(weft_cache_fork(fork, (size_t[]){2}, 1, &cache), WEFT_E_RANGE, "no row 2");
    weft_cache_destroy(fork);
    for (size_t i = 0; i < 3; i++)
        weft_outputs_destroy(ways[i].scores);
    close_model(opened);
}

static void truncating_leaves_a_fork_whole(void **state) {
    test_model opened = open_on(2, *state);
    sequence first = make_sequence(opened.model, 140, 70, 1);
    sequence second = make_sequence(opened.model, 80, 70, 2);
    weft_cache *cache = new_cache(opened.model, 1), *fork = NULL;
    read_to(cache, &first, 135);
    assert_ok(weft_cache_fork(cache, NULL, 0, &fork));
    assert_error(weft_cache_truncate(cache, 0, 136), WEFT_E_RANGE, "holds 135 tokens");
    assert_error(weft_cache_truncate(cache, 0, -1), WEFT_E_RANGE, "cannot be cut");
    assert_ok(weft_cache_truncate(cache, 0, 70));
    read_to(cache, &second, 71);
    read_to(cache, &second, 80);
    read_to(fork, &first, 140);
    weft_cache_destroy(fork);
    weft_cache_destroy(cache);
    weft_outputs_destroy(first.scores);
    weft_outputs_destroy(second.scores);
    close_model(opened);
}

/* The ids that are read lie in an array that the reading moves. */
static void rows_may_read_the_tokens_of_their_own_cache(void **state) {
    (void)state;
    enum { LENGTH = 24 };
    test_model opened = open_on(1, "llama_biased");
    int32_t ids[2 * LENGTH];
    make_up_ids(ids, LENGTH, 1);
    memcpy(ids + LENGTH, ids, LENGTH * sizeof *ids);
    weft_cache *cache = new_cache(opened.model, 2);
    assert_ok(weft_cache_read(cache, (weft_tokens[]){{ids, LENGTH}, {ids, 1}}, 2, NULL, NULL));
    weft_tokens own = weft_cache_tokens(cache, 0);
    weft_tokens both[] = {own, {own.ids + 1, LENGTH - 1}};
    assert_ok(weft_cache_read(cache, both, 2, NULL, NULL));
    assert_memory_equal(weft_cache_tokens(cache, 0).ids, ids, sizeof ids);
    assert_memory_equal(weft_cache_tokens(cache, 1).ids, ids, LENGTH * sizeof *ids);
    weft_cache_destroy(cache);
    close_model(opened);
}

static void a_window_bounds_the_cache_and_how_far_it_is_cut(void **state) {
    (void)state;
    test_model opened = open_on(1, "mistral");
    sequence text = make_sequence(opened.model, 400, 0, 1);
    weft_cache *cache = new_cache(opened.model, 1);
    assert_int_equal(weft_cache_bytes(cache), 0);
    read_rows(cache, &text, &(int64_t){100}, 20);
    int64_t bytes = weft_cache_bytes(cache);
    read_rows(cache, &text, &(int64_t){399}, 20);
    assert_int_equal(weft_cache_bytes(cache), bytes);

    assert_error(weft_cache_truncate(cache, 0, 200), WEFT_E_RANGE, "dropped the earlier keys");
    read_to(cache, &text, 400);
    assert_ok(weft_cache_truncate(cache, 0, 0));
    read_to(cache, &text, 30);
    weft_cache_destroy(cache);
    weft_outputs_destroy(text.scores);
    close_model(opened);
}

static void it_grows_on_demand_and_reuses_what_is_cleared(void **state) {
    (void)state;
    test_model opened = open_on(2, "llama_biased");
    sequence text = make_sequence(opened.model, 400, 0, 1);
    weft_cache *cache = new_cache(opened.model, 1);
    read_to(cache, &text, 3);
    int64_t small = weft_cache_bytes(cache);
    read_to(cache, &text, 383);
    for (int64_t length = 384; length < 388; length++)
        read_to(cache, &text, length);
    int64_t large = weft_cache_bytes(cache);
    assert_true(small > 0 && large > small);
    weft_cache_clear(cache);
    read_to(cache, &text, 400);
    assert_int_equal(weft_cache_bytes(cache), large);
    weft_cache_destroy(cache);
    weft_outputs_destroy(text.scores);
    close_model(opened);
}

static void a_growth_that_fails_gives_back_what_it_took(void **state) {
    (void)state;
    static const int32_t ids[3900];
    test_model opened = open_model_with(
        (weft_context_options){.device = "reference", .memory_limit = 9000000},
        source_path("examples/tiny-llama.json"), (weft_model_options){.random_weights = true});
    weft_cache *cache = new_cache(opened.model, 1);
    assert_ok(weft_cache_read(cache, &(weft_tokens){ids, 3}, 1, NULL, NULL));
    int64_t bytes = weft_cache_bytes(cache);
    assert_error(weft_cache_read(cache, &(weft_tokens){ids, 3900}, 1, NULL, NULL), WEFT_E_MEMORY,
                 "the KV cache cannot grow: 8.0 MB for each rank");
    assert_int_equal(weft_cache_bytes(cache), bytes);
    assert_ok(weft_cache_read(cache, &(weft_tokens){ids, 3}, 1, NULL, NULL));
    weft_cache_destroy(cache);
    close_model(opened);
}

static bool give_up_halfway(void *user, const char *task, int64_t done, int64_t total) {
    (void)task;
    const char **seen = user;
    *seen = text_of("%s%lld/%lld ", *seen, (long long)done, (long long)total);
    return 2 * done < total;
}

static void a_cancelled_read_can_be_taken_up(void **state) {
    (void)state;
    test_model opened = open_on(2, "qwen3_layer_types");
    sequence text = make_sequence(opened.model, 40, 0, 1);
    weft_cache *cache = new_cache(opened.model, 1);
    const char *seen = "";
    weft_read_options options = {sizeof options, 10, give_up_halfway, (void *)&seen};
    assert_error(weft_cache_read(cache, &(weft_tokens){text.ids, 40}, 1, &options, NULL),
                 WEFT_E_CANCELLED, "cancelled");
    assert_string_equal(seen, "0/40 10/40 20/40 ");
    assert_error(weft_cache_read(cache, &(weft_tokens){text.ids, 500}, 1, NULL, NULL), WEFT_E_RANGE,
                 "row 0: 520 tokens exceed");
    assert_error(weft_cache_read(cache, (weft_tokens[2]){0}, 2, NULL, NULL), WEFT_E_SHAPE,
                 "1 rows");
    assert_int_equal(weft_cache_tokens(cache, 0).count, 20);
    read_to(cache, &text, 40);
    weft_cache_destroy(cache);
    weft_outputs_destroy(text.scores);
    close_model(opened);
}

static void check_tokens(weft_model *model, const weft_tokens *prompts, size_t count,
                         weft_generate_options options, const fixture_prompts *known, size_t first,
                         size_t end) {
    weft_generation *generation = NULL;
    options.size = sizeof options;
    options.ignore_eos = true;
    assert_ok(weft_generate(model, prompts, count, (int64_t)(end - first), &options, &generation));
    for (size_t row = 0; row < count; row++)
        assert_row(generation, row, known->new_ids[row] + first, end - first, "length");
    weft_generation_destroy(generation);
}

/* All are held to the tokens that transformers made for each prompt alone. */
static void cached_uncached_and_continued_runs_agree(void **state) {
    test_model opened = open_on(2, *state);
    weft_model *model = opened.model;
    fixture_prompts known;
    read_prompts(*state, &known);
    const weft_tokens *whole = known.prompts;
    check_tokens(model, whole, 1, (weft_generate_options){0}, &known, 0, 6);
    check_tokens(model, whole, 3, (weft_generate_options){.chunk_tokens = 7}, &known, 0, 6);
    check_tokens(model, whole, 3, (weft_generate_options){.no_cache = true}, &known, 0, 6);

    weft_tokens heads[3], tails[3], next[3];
    for (size_t row = 0; row < 3; row++) {
        heads[row] = (weft_tokens){whole[row].ids, whole[row].count / 2};
        tails[row] =
            (weft_tokens){whole[row].ids + heads[row].count, whole[row].count - heads[row].count};
        next[row] = (weft_tokens){&known.new_ids[row][4], 1};
    }
    weft_cache *prefix = new_cache(model, 3), *longer = NULL;
    assert_ok(weft_cache_read(prefix, heads, 3, NULL, NULL));
    check_tokens(model, tails, 3, (weft_generate_options){.prefix = prefix, .cache_out = &longer},
                 &known, 0, 4);
    check_tokens(model, next, 3, (weft_generate_options){.prefix = longer}, &known, 5, 9);
    check_tokens(model, tails, 3, (weft_generate_options){.prefix = prefix}, &known, 0, 6);
    assert_int_equal(weft_cache_tokens(prefix, 1).count, heads[1].count);
    assert_int_equal(weft_cache_tokens(longer, 1).count, whole[1].count + 4);
    weft_cache_destroy(longer);
    weft_cache_destroy(prefix);
    close_model(opened);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forks_share_pages_and_then_part),
        FOR(truncating_leaves_a_fork_whole, "llama_biased"),
        FOR(truncating_leaves_a_fork_whole, "glm_moe_dsa"),
        cmocka_unit_test(rows_may_read_the_tokens_of_their_own_cache),
        cmocka_unit_test(a_window_bounds_the_cache_and_how_far_it_is_cut),
        cmocka_unit_test(it_grows_on_demand_and_reuses_what_is_cleared),
        cmocka_unit_test(a_growth_that_fails_gives_back_what_it_took),
        cmocka_unit_test(a_cancelled_read_can_be_taken_up),
        FOR(cached_uncached_and_continued_runs_agree, "gpt2_rescaled"),
        FOR(cached_uncached_and_continued_runs_agree, "gpt_oss"),
        FOR(cached_uncached_and_continued_runs_agree, "deepseek_v3"),
        FOR(cached_uncached_and_continued_runs_agree, "glm_moe_dsa"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
