/* Whatever a graph's values, dims and nodes are called, the names stay text. */
#include "tests/support/trace_reader.h"

#include <string.h>

typedef struct odd_name {
    const char *kind, *name;
    const char *shown, *in_dot; /* Null where it is the same as the one before. */
    bool is_not_utf8;
} odd_name;

static const odd_name names[] = {
    {"quotes", "\"]; 'a' \"", .in_dot = "\\\"]; 'a' \\\""},
    {"backslashes", "\\N\\", .in_dot = "\\\\N\\\\"},
    {"new lines", "\n#error\r", "\\x0a#error\\x0d", "\\\\x0a#error\\\\x0d"},
    {"comment ends", "*/ } // ; -->"},
    {"markup", "</script><b>&lt;", .in_dot = "</script><b>&amp;lt;"},
    {"format specifiers", "%s%n%999999d"},
    {"terminal controls", "\033[2J\x7f\xc2\x9b", "\\x1b[2J\\x7f\\xc2\\x9b",
     "\\\\x1b[2J\\\\x7f\\\\xc2\\\\x9b"},
    {"a line separator", "\u2028", "\\xe2\\x80\\xa8", "\\\\xe2\\\\x80\\\\xa8"},
    {"accents", "\u00e9 e\u0301 \u4e16 \U0001f600"},
    {"invalid UTF-8", "\xff \xed\xa0\x80 \xc3", "\\xff \\xed\\xa0\\x80 \\xc3",
     "\\\\xff \\\\xed\\\\xa0\\\\x80 \\\\xc3", true},
};

/* The sum and the product fuse into one kernel, whose formula is generated. */
static weft_graph *graph_with(const char *name) {
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    int64_t dim = weft_graph_dim(graph, text_of("S%s", name), true);
    weft_value x = weft_graph_input(graph, text_of("x%s", name), WEFT_F32, &dim, 1);
    weft_graph_label(graph, name);
    weft_value sum = WEFT_APPLY(graph, "add", WEFT_IN("a", x), WEFT_IN("b", x));
    weft_graph_output(graph, text_of("y%s", name),
                      WEFT_APPLY(graph, "mul", WEFT_IN("a", sum), WEFT_IN("b", x)));
    return graph;
}

static weft_tensor vector(const char *name, float *data) {
    static int64_t length = 2;
    return (weft_tensor){name, {data, {kDLCPU}, 1, {kDLFloat, 32, 1}, &length}};
}

/* Returns the context, which has the trace. */
static weft_context *run_with(const char *name) {
    weft_context_options settings = {
        .size = sizeof settings, .device = test_device(), .trace = true, .strict = true};
    weft_compile_options options = {
        .size = sizeof options, .dims = &(weft_dim_size){text_of("S%s", name), 2}, .dim_count = 1};
    weft_context *context = NULL;
    weft_plan *plan = NULL;
    weft_graph *graph = graph_with(name);
    assert_ok(weft_context_create(&settings, &context));
    assert_ok(weft_compile(context, graph, &options, &plan));
    float x[] = {2, 3}, y[] = {0, 0};
    weft_tensor in = vector(text_of("x%s", name), x), out = vector(text_of("y%s", name), y);
    assert_ok(weft_plan_run(plan, &in, 1, &out, 1));
    require(y[0] == 8 && y[1] == 18);
    weft_plan_destroy(plan);
    weft_graph_destroy(graph);
    return context;
}

static void check_dump(const weft_graph *graph, weft_dump_format format, const char *name) {
    char *text = NULL;
    assert_ok(weft_graph_dump(graph, format, &text));
    if (format == WEFT_DUMP_TEXT) {
        assert_contains(text, text_of("input x%s: f32[S%s]\n", name, name));
        assert_contains(text, text_of("b=x%s)  # %s\noutput y%s = y%s\n", name, name, name, name));
    } else {
        assert_contains(text, text_of("label=\"x%s: f32[S%s]\"];\n", name, name));
        assert_contains(text, text_of("label=\"mul\\n%s\\ny%s\"];\n", name, name));
        assert_contains(text, text_of("label=\"y%s\"];\n", name));
    }
    weft_free(text);
}

static void stays_text(void **state) {
    const odd_name *row = *state;
    const char *shown = row->shown ? row->shown : row->name;
    weft_graph *graph = graph_with(row->name);
    check_dump(graph, WEFT_DUMP_TEXT, shown);
    check_dump(graph, WEFT_DUMP_DOT, row->in_dot ? row->in_dot : shown);
    WEFT_APPLY(graph, row->name, WEFT_IN("x", 1));
    weft_status error = weft_status_wrap(weft_graph_check(graph), "%s", row->name);
    assert_contains(weft_status_message(error), text_of("%s: ", shown));
    assert_error(error, weft_status_code(error), text_of("\"%s\"", shown));
    weft_graph_destroy(graph);

    /* The cache's key covers all that a compiler gets, so a hit shows that no name is in that. */
    weft_context *context = run_with(row->name);
    const char *compiles = trace_list(context, "compile", 0, "cache");
    require(strstr(compiles, ":hit") && !strstr(compiles, ":miss"));
    assert_contains(trace_list(context, "kernel", 0, "node"),
                    row->is_not_utf8 ? "(not UTF-8)" : row->name);
    weft_context_destroy(context);
}

int main(void) {
    weft_context_destroy(run_with("plain"));
    return RUN_TABLE(names, stays_text);
}
