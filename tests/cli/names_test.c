/* Names from a file reach neither the terminal nor a page as anything but text. */
#include "tests/cli/invoke.h"

#include <string.h>

#define NAME "</script><!--%s%n\\u001b[2J\\u009b\\u202e\\nweft: \\\"\\\\"
#define NODE(op, attrs)                                                                  \
    "{\"op\": \"" op "\", \"label\": \"" NAME "\", \"attrs\": {" attrs "}, \"inputs\": " \
    "{\"q\": \"x" NAME "\", \"k\": \"x" NAME "\", \"v\": \"x" NAME "\"}, \"outputs\": "  \
    "{\"out\": \"y" NAME "\"}}"
#define GRAPH(node)                                                                         \
    "{\"format\": \"weft-graph/1\", \"inputs\": [{\"name\": \"x" NAME "\", \"dtype\": "     \
    "\"f32\", \"shape\": [1, \"S\", 2, 8]}], \"sequence_dims\": [\"S\"], \"nodes\": [" node \
    "], \"outputs\": [\"y" NAME "\"]}"

static void assert_shown_as_text(const char *output) {
    assert_contains(output, "<!--%s%n");
    assert_null(strstr(output, "\nweft: "));
    for (const char *c = output; *c; c++)
        require(*c == '\n' || (*c >= ' ' && *c <= '~'));
}

static void in_errors(void **state) {
    (void)state;
    write_scratch("bad.json", GRAPH(NODE("attention", "\"" NAME "\": 1")));
    assert_shown_as_text(invoke("check bad.json --device reference").err);
    outcome absent = invoke("check \"./$(printf '<!--%%%%s%%%%n\\377\\033')\" --device reference");
    assert_shown_as_text(absent.err);
    assert_contains(absent.err, "\\xff\\x1b");
}

static void in_results(void **state) {
    (void)state;
    write_scratch("graph.json", GRAPH(NODE("attention", "")));
    const char *job = "graph.json --dim S=9 --cp 2 --cp-mode ring";
    if (WEFT_WITH_LLVM)
        assert_shown_as_text(succeed("compile %s --device cpu", job));
    assert_shown_as_text(succeed("check %s --device reference --trace trace.json", job));
    assert_shown_as_text(succeed("report trace.json --all --html page.html"));
    const char *page = read_whole(scratch_path("page.html"));
    assert_contains(page, "\\u003c/script>\\u003c!--%s%n");
    assert_null(strstr(page, "<!--"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(in_errors), cmocka_unit_test(in_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
