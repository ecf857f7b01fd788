/* The programs in examples/, which are built against the public library beside the command. */
#include "tests/cli/samples.h"

static const char *weft;

static const char *run_example(const char *name, const char *arguments) {
    setenv("WEFT_TEST_COMMAND", text_of("%s-example-%s", weft, name), 1);
    outcome result = invoke("%s reference", arguments);
    setenv("WEFT_TEST_COMMAND", weft, 1);
    return check_success(result, __FILE__, __LINE__);
}

static void graph(void **state) {
    (void)state;
    assert_string_equal(run_example("graph", ""), "0.0 1.0 2.0 3.0 4.0\n");
}

static void pass(void **state) {
    (void)state;
    assert_string_equal(run_example("pass", ""), "rewrites: 1\ny: -0.269 0.000 1.762\n");
}

static void stream(void **state) {
    (void)state;
    write_config("model", "{\"max_position_embeddings\": 200}");
    const char *text = succeed("generate model --prompt Hello --temperature 0.7 --seed 1 "
                               "--stop '\n\n' --max-new-tokens 100 --device reference");
    assert_true(text[0] && text[1]);
    assert_string_equal(run_example("stream", "model Hello"), text);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(graph), cmocka_unit_test(pass),
                                       cmocka_unit_test(stream)};
    require(getenv("WEFT_TEST_COMMAND"));
    weft = text_of("%s", getenv("WEFT_TEST_COMMAND"));
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
