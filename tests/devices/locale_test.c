/* A program that has chosen Turkish, with its decimal comma and its dotless i, gets the same files,
 * kernels, results and messages. */
#include "base/json.h"
#include "tests/support/sketch.h"

#include <ctype.h>
#include <locale.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/weft.h>

#define TURKISH "tr_TR.ISO-8859-9"

/* Few systems have it installed, but its source comes with the package "locales". */
static void make_locale(void) {
    char *const line[] = {
        "localedef", "-i", "tr_TR", "-f", "ISO-8859-9", (char *)scratch_path(TURKISH), NULL};
    pid_t id = 0;
    int status = 0;
    require(posix_spawnp(&id, line[0], NULL, NULL, line, environ) == 0);
    require(waitpid(id, &status, 0) == id && status == 0);
    setenv("LOCPATH", scratch_path(""), 1);
}

static void assert_turkish(void) {
    assert_string_equal(text_of("%.1f", 0.5), "0,5");
    assert_int_not_equal(tolower('I'), 'i');
}

static const char *keep(char *text) {
    const char *kept = text_of("%s", text);
    weft_free(text);
    return kept;
}

static const char *message_of(weft_status status) {
    const char *message = text_of("%s", weft_status_message(status));
    weft_status_free(status);
    return message;
}

/* Constants become part of a kernel's source, and so do those of gelu. */
static void parse_sketch(sketch *s) {
    sketch_parse("x: f32[S=3,8]; half = constant(value=0.375); scaled = mul(a=x, b=half)\n"
                 "y = activation(x=scaled, function=gelu_tanh)",
                 s);
}

static const char *graph_texts(const weft_graph *graph) {
    weft_graph *loaded = NULL;
    char *dump = NULL;
    assert_ok(weft_graph_save(graph, scratch_path("graph.json")));
    assert_ok(weft_graph_load(scratch_path("graph.json"), &loaded));
    assert_ok(weft_graph_dump(loaded, WEFT_DUMP_TEXT, &dump));
    weft_graph_destroy(loaded);
    return text_of("%s%s", read_whole(scratch_path("graph.json")), keep(dump));
}

static void graphs_are_the_same(void **state) {
    (void)state;
    sketch s;
    parse_sketch(&s);
    const char *plain = graph_texts(s.graph);
    assert_contains(plain, "0.375");
    require(setlocale(LC_ALL, TURKISH));
    assert_string_equal(graph_texts(s.graph), plain);
    assert_turkish();
    sketch_release(&s);
}

static void kernels_and_traces_are_the_same(void **state) {
    (void)state;
    sketch s;
    sketch_plan plan;
    tensor_list expected, got;
    parse_sketch(&s);
    assert_ok(sketch_run_plainly(&s, &expected));
    require(setlocale(LC_ALL, TURKISH));
    weft_context_options options = {.device = test_device(),
                                    .cache_dir = scratch_path("kernels"),
                                    .trace = true,
                                    .strict = true};
    assert_ok(sketch_compile(&s, options, &plan));
    assert_ok(sketch_execute(&s, &plan, &got));
    assert_outputs_match(&s, &got, &expected, false);
    assert_ok(weft_context_save_trace(plan.context, scratch_path("trace.json")));
    assert_turkish();
    json_t *trace = NULL;
    assert_ok(weft_json_read(scratch_path("trace.json"), &trace));
    json_decref(trace);
    sketch_plan_release(&plan);
    sketch_release(&s);
}

static const char *model_texts(void) {
    weft_model *model = NULL;
    char *description = NULL;
    assert_ok(weft_model_open(NULL, source_path("tests/fixtures/models/qwen2_window_yarn/model"),
                              NULL, &model));
    assert_ok(weft_model_describe(model, &description));
    weft_model_destroy(model);
    return text_of("%s%s", keep(description), message_of(weft_status_new(WEFT_E_RANGE, "%g", 1.5)));
}

static void models_and_messages_are_the_same(void **state) {
    (void)state;
    const char *plain = model_texts();
    require(setlocale(LC_ALL, TURKISH));
    assert_string_equal(model_texts(), plain);
    assert_turkish();
}

/* Only its extension tells that this file is JSON Lines. */
static void extensions_keep_their_case_rules(void **state) {
    (void)state;
    require(setlocale(LC_ALL, TURKISH));
    weft_tokenizer *tokenizer = NULL;
    assert_ok(weft_tokenizer_load(source_path("tests/fixtures/tokenizers/qwen.json"), &tokenizer));
    const char *input = write_scratch("SET.JSONLINES", "plain text\n");
    assert_error(weft_pack(tokenizer, &input, 1, scratch_path("set"), NULL, NULL), WEFT_E_INVALID,
                 "not valid JSON");
    weft_tokenizer_destroy(tokenizer);
}

static int leave_turkish(void **state) {
    (void)state;
    return !setlocale(LC_ALL, "C");
}

int main(void) {
    make_locale();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(graphs_are_the_same, leave_turkish),
        cmocka_unit_test_teardown(kernels_and_traces_are_the_same, leave_turkish),
        cmocka_unit_test_teardown(models_and_messages_are_the_same, leave_turkish),
        cmocka_unit_test_teardown(extensions_keep_their_case_rules, leave_turkish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
