#include "tests/cli/samples.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>
#include <weft/generate.h>

#define SIX " --max-new-tokens 6 --ignore-eos --device reference"

/* What the library makes of the prompt 5,6,7, which the command must only pass on. */
static const char *expected_ids(double penalty) {
    weft_context_options setup = {.size = sizeof setup, .device = "reference"};
    weft_sampling sampling = {.size = sizeof sampling};
    weft_generate_options options = {
        .size = sizeof options, .sampling = &sampling, .ignore_eos = true};
    weft_context *context = NULL;
    weft_model *model = NULL;
    weft_generation *generation = NULL;
    assert_ok(weft_context_create(&setup, &context));
    assert_ok(weft_model_open(context, scratch_path("model"), NULL, &model));
    assert_ok(weft_model_sampling(model, &sampling));
    sampling.repetition_penalty = penalty;
    assert_ok(
        weft_generate(model, &(weft_tokens){(int32_t[]){5, 6, 7}, 3}, 1, 6, &options, &generation));
    weft_tokens tokens = weft_generation_tokens(generation, 0);
    const char *ids = "";
    for (size_t i = 0; i < tokens.count; i++)
        ids = text_of(i ? "%s,%d" : "%s%d", ids, tokens.ids[i]);
    weft_generation_destroy(generation);
    weft_model_destroy(model);
    weft_context_destroy(context);
    return ids;
}

static void prints_ids_without_a_tokenizer(void **state) {
    (void)state;
    assert_string_equal(succeed("generate bare --ids '5, 6,7'" SIX),
                        text_of("%s\n", expected_ids(1)));
    assert_string_not_equal(expected_ids(1), expected_ids(0.01));
    assert_string_equal(succeed("generate bare --ids 5,6,7 --repetition-penalty 0.01" SIX),
                        text_of("%s\n", expected_ids(0.01)));
}

static void reports_a_batch_as_json(void **state) {
    (void)state;
    const char *out =
        succeed("generate model --ids 9 --prompt x123 --ids 5,6,7 --greedy --json" SIX);
    assert_string_equal(json_at(out, "sequences/0/prompt_ids"), "[9]");
    assert_string_equal(json_at(out, "sequences/1/prompt_ids"),
                        json_at(succeed("tokenize model --prompt x123 --json"), "ids"));
    assert_string_equal(json_at(out, "sequences/2/new_ids"), text_of("[%s]", expected_ids(1)));
    assert_string_equal(json_at(out, "sequences/2/finish_reason"), "length");
}

static void streams_the_same_text_as_json_holds(void **state) {
    (void)state;
    const char *json = succeed("generate model --prompt one --prompt two --json" SIX);
    const char *one = json_at(json, "sequences/0/text");
    const char *two = json_at(json, "sequences/1/text");
    assert_true(*one && *two && strcmp(one, two) != 0);
    assert_string_equal(succeed("generate model --prompt one" SIX), text_of("%s\n", one));
    assert_string_equal(succeed("generate model --prompt one --prompt two" SIX),
                        text_of("==> prompt 1 <==\n%s\n==> prompt 2 <==\n%s\n", one, two));
}

static void ids_need_no_working_tokenizer(void **state) {
    (void)state;
    write_config("foreign", "{}");
    write_weights("foreign");
    write_scratch("foreign/tokenizer.json", "{\"model\": {\"type\": \"Unigram\"}}");
    succeed("generate foreign --ids 5,6,7 --json" SIX);
    outcome result = invoke("generate foreign --ids 5,6,7" SIX);
    assert_int_equal(result.status, 0);
    assert_contains(result.err, "Unigram");
    assert_string_equal(result.out, text_of("%s\n", expected_ids(1)));
}

static void stops_at_an_end_token(void **state) {
    (void)state;
    long first = strtol(expected_ids(1), NULL, 10);
    write_config("ending", text_of("{\"eos_token_id\": %ld}", first));
    const char *out =
        succeed("generate ending --checkpoint bare --ids 5,6,7 --json --device reference");
    assert_string_equal(json_at(out, "sequences/0/new_ids"), text_of("[%ld]", first));
    assert_string_equal(json_at(out, "sequences/0/finish_reason"), "eos");
}

static void stops_at_given_ids_and_strings(void **state) {
    (void)state;
    long first = strtol(expected_ids(1), NULL, 10);
    const char *out =
        succeed("generate bare --ids 5,6,7 --eos-ids %ld --json --device reference", first);
    assert_string_equal(json_at(out, "sequences/0/new_ids"), text_of("[%ld]", first));
    const char *text = succeed("generate model --prompt one" SIX);
    int before = 1;
    while ((text[before] & 0xC0) == 0x80)
        before++;
    write_scratch("stop", text_of("%.*s", (int)strlen(text + before) - 1, text + before));
    assert_string_equal(succeed("generate model --prompt one --stop \"$(cat stop)\"" SIX),
                        text_of("%.*s\n", before, text));
}

static void a_sample_can_be_repeated_from_its_seed(void **state) {
    (void)state;
    write_config("hot", "{}");
    write_weights("hot");
    write_scratch("hot/generation_config.json", "{\"do_sample\": true, \"temperature\": 50}");
    const char *first = succeed("generate hot --ids 5,6,7 --json" SIX);
    assert_string_not_equal(succeed("generate hot --ids 5,6,7 --json" SIX), first);
    assert_string_equal(
        succeed("generate bare --ids 5,6,7 --temperature 50 --seed %s --cp 2 --json" SIX,
                json_at(first, "seed")),
        first);
    static const char *const greedy[] = {"--greedy", "--top-k 1", "--top-p 0.001"};
    for (size_t i = 0; i < WEFT_COUNT(greedy); i++)
        assert_string_equal(succeed("generate hot --ids 5,6,7 %s" SIX, greedy[i]),
                            text_of("%s\n", expected_ids(1)));
}

static void says_when_the_context_is_full(void **state) {
    (void)state;
    outcome result = invoke("generate bare --ids 5 --ignore-eos --device reference");
    assert_int_equal(result.status, 0);
    assert_contains(result.err, "context length of 32");
}

static void random_weights_follow_the_seed(void **state) {
    (void)state;
    write_config("shape", "{}");
    const char *first = succeed("generate shape --ids 5 --random-weights 0" SIX);
    assert_string_equal(succeed("generate shape/config.json --ids 5 --random-weights 0" SIX),
                        first);
    assert_string_not_equal(succeed("generate shape --ids 5 --random-weights 1" SIX), first);
}

static void takes_a_cached_hub_id(void **state) {
    (void)state;
    const char *commit = "0123456789012345678901234567890123456789";
    const char *snapshot = text_of("hub/models--org--name/snapshots/%s", commit);
    write_scratch("hub/models--org--name/refs/main", commit);
    write_config(snapshot, "{}");
    write_weights(snapshot);
    assert_string_equal(succeed("generate org/name --ids 5,6,7" SIX),
                        text_of("%s\n", expected_ids(1)));
}

/* Returns once the first token has arrived, of far more than a test has time for. */
static child start_endless(void) {
    write_config("endless", "{\"max_position_embeddings\": 100000}");
    unlink(scratch_path("trace.json"));
    child running = start("generate endless --checkpoint bare --ids 5 --max-new-tokens 99999 "
                          "--ignore-eos --device reference --cp 2 --trace trace.json");
    char first = 0;
    require(read(running.out, &first, 1) == 1);
    return running;
}

static void check_clean_end(int signal) {
    child running = start_endless();
    kill(running.id, signal);
    outcome result = finish(running);
    assert_int_equal(result.status, 1);
    assert_string_equal(result.err, "weft: interrupted\n");
    assert_string_equal(strchr(result.out, '\n'), "\n");
    assert_contains(read_whole(scratch_path("trace.json")), "\"kernel\"");
}

static void ends_cleanly_on_an_interrupt(void **state) {
    (void)state;
    check_clean_end(SIGINT);
    check_clean_end(SIGTERM);
}

static void ends_quietly_on_a_closed_pipe(void **state) {
    (void)state;
    child running = start_endless();
    close(running.out);
    running.out = -1;
    check_success(finish(running), __FILE__, __LINE__);
    assert_true(scratch_exists("trace.json"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prints_ids_without_a_tokenizer),
        cmocka_unit_test(reports_a_batch_as_json),
        cmocka_unit_test(streams_the_same_text_as_json_holds),
        cmocka_unit_test(ids_need_no_working_tokenizer),
        cmocka_unit_test(stops_at_an_end_token),
        cmocka_unit_test(stops_at_given_ids_and_strings),
        cmocka_unit_test(a_sample_can_be_repeated_from_its_seed),
        cmocka_unit_test(says_when_the_context_is_full),
        cmocka_unit_test(random_weights_follow_the_seed),
        cmocka_unit_test(takes_a_cached_hub_id),
        cmocka_unit_test(ends_cleanly_on_an_interrupt),
        cmocka_unit_test(ends_quietly_on_a_closed_pipe),
    };
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
