#include "tests/cli/samples.h"

#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Times are in microseconds, as in the file. */
static const char *span(const char *category, const char *name, int rank, int lane, int begin,
                        int length, const char *args) {
    return text_of("{\"name\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%d,\"cat\":\"%s\","
                   "\"dur\":%d,\"args\":{%s}}",
                   name, rank, lane, begin, category, length, args);
}

static const char *inputs(int rank, int begin, int plan, const char *title) {
    return span("io", "inputs", rank, 0, begin, 1,
                text_of("\"plan\":%d,\"title\":\"%s\"", plan, title));
}

static const char *kernel(const char *name, const char *node, int rank, int begin, int length) {
    return span("kernel", name, rank, 0, begin, length,
                text_of("\"node\":\"%s\",\"flops\":600000,\"bytes\":30000", node));
}

static const char *counter(const char *name, const char *args) {
    return text_of("{\"name\":\"%s\",\"ph\":\"C\",\"pid\":0,\"ts\":1,\"args\":{%s}}", name, args);
}

/* The list ends with null. */
static const char *trace_of(const char *const *events) {
    const char *text = text_of("{\"traceEvents\":[\n%s", *events);
    while (*++events)
        text = text_of("%s,\n%s", text, *events);
    return text_of("%s\n]}\n", text);
}

static const char *two_plans(void) {
    return trace_of((const char *[]){
        counter("memory", "\"bytes\":5000"),
        counter("memory", "\"bytes\":2000"),
        inputs(0, 100, 1, "prefill"),
        kernel("linear", "layers.0.attention", 0, 101, 10),
        /* Of this gap of 9, 4 are a wait. */
        kernel("linear", "layers.0.feed_forward.backward", 0, 120, 20),
        span("comm", "all_reduce", 0, 0, 140, 5, "\"node\":\"head\",\"exposed_ns\":5000"),
        span("comm", "all_gather", 0, 1, 101, 14,
             "\"node\":\"head.backward\",\"bytes\":28000,\"exposed_ns\":4000"),
        /* Of this pause of 55, 30 are set-up, some of it in parallel. */
        span("pass", "fuse-moe", 0, 2, 150, 10,
             "\"status\":\"rolled_back\",\"reason\":\"no room\""),
        span("compile", "dot", 0, 3, 160, 20, "\"cache\":\"miss\""),
        span("compile", "dot", 0, 4, 165, 5, "\"cache\":\"hit\""),
        inputs(0, 200, 2, "decode"),
        kernel("linear", "head", 0, 201, 60),
        inputs(0, 263, 2, "decode"),
        kernel("linear", "head", 0, 264, 60),
        NULL,
    });
}

static void accounts_for_each_plan_apart(void **state) {
    (void)state;
    static const char *const expected[][2] = {
        {"plans/0/kernel_ns", "30000"},
        {"plans/0/waiting_ns", "9000"},
        {"plans/0/unaccounted_ns", "5000"},
        {"plans/0/time_ns", "45000"},
        {"plans/0/operators/0/gflop_per_s", "40.0"},
        {"plans/0/operators/0/gb_per_s", "2.0"},
        {"plans/0/operators/2/sent_gb_per_s", "2.0"},
        {"plans/0/layers/0/name", "layers.0"},
        {"plans/0/layers/0/time_ns", "30000"},
        {"plans/0/layers/1/waiting_ns", "9000"},
        {"plans/1/runs", "2"},
        {"plans/1/ranks/0/gflop_per_s", "10.0"},
        {"plans/1/unaccounted_ns", "27000"},
        {"setup_ns", "30000"},
        {"rollbacks", "[{\"pass\":\"fuse-moe\",\"reason\":\"no room\",\"count\":1}]"},
        {"compiles/hit_ns", "5000"},
        {"compiles/misses", "1"},
        {"memory/0/peak_bytes", "5000"},
    };
    write_scratch("two.json", two_plans());
    const char *json = succeed("report two.json --json");
    for (size_t i = 0; i < WEFT_COUNT(expected); i++)
        assert_string_equal(json_at(json, expected[i][0]), expected[i][1]);
    const char *text = succeed("report two.json");
    assert_contains(text, "1   45.0 us   45.0 us   66.7%   20.0%   2.2%  11.1%    40.0    2.0\n");
    assert_contains(text, "Rolled back 1 time: fuse-moe\n    no room\n");
    assert_contains(text, "1 hit, 1 miss");
    assert_contains(text, "rank 0: 5.0 kB; of its KV caches: 0 B");
}

static void tells_prefill_from_decode(void **state) {
    (void)state;
    succeed("generate bare --ids 1,2,3,4 --max-new-tokens 4 --ignore-eos --cp 2 "
            "--device reference --trace real.json");
    const char *json = succeed("report real.json --json");
    assert_string_equal(json_at(json, "plans/0/title"), "prefill [1,4]");
    assert_string_equal(json_at(json, "plans/1/title"), "decode [1,1]");
    assert_string_equal(json_at(json, "plans/1/ranks/1/runs"), "3");
    assert_string_not_equal(json_at(json, "plans/1/ranks/1/waiting_ns"), "0");
    assert_string_equal(json_at(json, "plans/1/layers/1/name"), "layers.0");
}

static void tells_gradients_from_updates(void **state) {
    (void)state;
    invoke("train bare --batch tokens.safetensors --steps 2 --device reference --trace steps.json");
    const char *text = succeed("report steps.json");
    assert_contains(text, ": gradients [1,");
    assert_contains(text, ": update\n");
    text = succeed("report steps.json --all");
    assert_contains(text, "\n  model.layers.0 ");
    assert_null(strstr(text, "gradient.model."));
}

static void reports_on_failed_jobs(void **state) {
    (void)state;
    assert_int_equal(invoke("run absent.json --inputs x --output y --trace none.json").status, 1);
    assert_contains(succeed("report none.json --html none.html"), "The trace is empty");
    assert_string_equal(json_at(succeed("report none.json --json"), "plans"), "[]");
    setenv("WEFT_FAULT", "rewrite:simplify", 1);
    outcome failed = invoke("run graph.json --inputs tensors.safetensors --output y --strict "
                            "--device reference --trace failed.json");
    unsetenv("WEFT_FAULT");
    assert_int_equal(failed.status, 1);
    assert_contains(succeed("report failed.json"), "Nothing ran");
    assert_contains(succeed("report failed.json"), "Rolled back 1 time: simplify");
}

static int count_lines(const char *text) {
    int lines = 0;
    for (size_t length; *text; text += length + 1, lines++) {
        length = strcspn(text, "\n");
        assert_in_range(length, 0, 100);
    }
    return lines;
}

static void stays_short_for_a_large_job(void **state) {
    (void)state;
    FILE *file = fopen(scratch_path("large.json"), "w");
    require(file);
    fputs("[", file);
    for (int rank = 0; rank < 64; rank++) {
        fprintf(file, "%s,\n", inputs(rank, 1, 1, text_of("%0200d", 7)));
        for (int layer = 0; layer < 60; layer++)
            fprintf(file, "%s,\n",
                    kernel(text_of("op%d", layer % 20), text_of("%090d_.%d.x", 0, layer), rank,
                           2 + 9 * layer, rank == 41 ? 9 : 5));
    }
    fprintf(file, "%s]", counter("memory", "\"bytes\":1"));
    fclose(file);
    const char *brief = succeed("report large.json");
    assert_in_range(count_lines(brief), 30, 50);
    assert_contains(brief, "(56 more)");
    assert_contains(brief, "(60 more)");
    assert_contains(brief, "\n  41 ");
    assert_contains(brief, "--all shows");
    const char *whole = succeed("report large.json --all");
    assert_in_range(count_lines(whole), 20 + 60 + 2 * 64, 250);
    assert_contains(whole, "0_.59 ");
    assert_null(strstr(whole, " more"));
}

static void names_stay_text(void **state) {
    (void)state;
    const char *name = "</script><!--\\u001b[2J\\u009b\\u202e\\\"}";
    write_scratch("names.json",
                  trace_of((const char *[]){inputs(0, 1, 1, name), kernel(name, name, 0, 2, 1),
                                            span("pass", name, 0, 2, 9, 1,
                                                 text_of("\"status\":\"rolled_back\","
                                                         "\"reason\":\"%s\"",
                                                         name)),
                                            NULL}));
    const char *text = succeed("report names.json --all --html names.html");
    assert_contains(text, "</script><!--?[2J??\"}");
    for (const char *c = text_of("%s%s", text, succeed("report names.json --json")); *c; c++)
        require(*c == '\n' || (*c >= ' ' && *c <= '~'));
    const char *page = read_whole(scratch_path("names.html"));
    assert_contains(page, "[\"kernel\",\"\\u003c/script>\\u003c!--");
    assert_null(strstr(page, "<!--"));
}

static void the_page_holds_everything(void **state) {
    (void)state;
    write_scratch("two.json", two_plans());
    succeed("report two.json --html two.html");
    const char *page = read_whole(scratch_path("two.html"));
    assert_contains(page, "[0,0,0,100000,1000,0,0,\n0,0,1,0,10000,30000,600000,\n");
    assert_contains(page, "\"unaccounted_ns\":27000");
    assert_contains(page, "function showTimeline");
    assert_contains(page, "</html>\n");
    assert_null(strstr(page, "://"));
    assert_int_equal(invoke("report two.json --html ./two.json").status, 2);
    assert_contains(invoke("report two.json --html absent/page").err, "cannot write");
}

static void reads_a_cut_file_as_far_as_it_goes(void **state) {
    (void)state;
    const char *whole = two_plans(), *last = strrchr(whole, ',') - strlen("\"flops\":600000");
    for (const char *end = last - 20; end < last + 30; end += 7) {
        write_scratch("cut.json", text_of("%.*s", (int)(end - whole), whole));
        outcome result = invoke("report cut.json --json");
        assert_int_equal(result.status, 0);
        assert_contains(result.err, "cut off; this covers its first 11 events");
        assert_string_equal(json_at(result.out, "truncated"), "true");
    }
}

static void warns_of_events_that_it_lacks_or_skips(void **state) {
    (void)state;
    write_scratch("odd.json", trace_of((const char *[]){kernel("add", "x", 0, 1, 1),
                                                        span("Kernel", "add", 0, 0, 2, 1, ""),
                                                        "{\"ph\":\"b\",\"cat\":\"tensor\"}",
                                                        counter("dropped", "\"events\":7"), NULL}));
    outcome result = invoke("report odd.json --json");
    assert_contains(result.err, "are left out: 1\n");
    assert_contains(result.err, "dropped its oldest 7 events");
    assert_string_equal(json_at(result.out, "plans/0/title"), "unknown");
}

static void reads_what_other_tools_saved(void **state) {
    (void)state;
    json_t *trace = json_loads(two_plans(), 0, NULL);
    json_object_set_new(trace, "about", json_pack("{s[i]}", "traceEvents", 1));
    json_object_set_new(trace, "unit", json_string("ns"));
    json_object_set_new(trace, "version", json_integer(1));
    char *text = json_dumps(trace, JSON_INDENT(2) | JSON_SORT_KEYS);
    write_scratch("saved.json", text_of("\xef\xbb\xbf%s\r\n", text));
    free(text);
    json_decref(trace);
    write_scratch("two.json", two_plans());
    assert_string_equal(succeed("report saved.json"), succeed("report two.json"));
}

static void refuses_what_is_no_trace(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"", "the file is empty"},
        {"hello", "not a trace"},
        {"{\"format\":\"weft-graph/1\",\"nodes\":[]}", "not a trace"},
        {"\x1f\x8b", "compressed"},
        {"{\"traceEvents\":[{\"na", "cut off before its first event"},
        {"[\n\n1]", "line 3: an event is not a valid JSON object"},
        {"[{} {}]", "a comma must follow"},
        {"[{\"a\":{},\n{},\n{}", "line 1: an event does not end"},
        {"[{\"ph\":\"X\",\"cat\":\"cpu_op\"}]", "none of its events"},
        {text_of("%s%s", two_plans(), two_plans()), "more follows the end"},
        {text_of("[]%s", two_plans()), "more follows the end"},
        {text_of("{\"traceEvents\":[],\"unit\":1}%s", two_plans()), "more follows the end"},
        {text_of("[%s]", kernel("add", "x", -1, 0, 1)), "\"pid\" must be a number"},
        {text_of("[%s]", span("kernel", "add", 0, 0, 0, 1, "")), "\"flops\" must be a number"},
    };
    write_scratch("kept.html", "as before");
    for (size_t i = 0; i < WEFT_COUNT(cases); i++) {
        write_scratch("bad.json", cases[i][0]);
        outcome result = invoke("report bad.json --html kept.html");
        assert_int_equal(result.status, 1);
        assert_contains(result.err, cases[i][1]);
    }
    assert_string_equal(read_whole(scratch_path("kept.html")), "as before");
    glob_t drafts;
    assert_int_equal(glob(scratch_path("kept.html?*"), 0, NULL, &drafts), GLOB_NOMATCH);
    assert_contains(invoke("report absent.json").err, "absent.json: cannot open");
    assert_contains(invoke("report model").err, "model: cannot read");
    assert_int_equal(invoke("report").status, 2);
}

static void a_full_disk_is_blamed_on_the_page(void **state) {
    (void)state;
    const char *events[400] = {NULL};
    for (int i = 0; i + 1 < (int)WEFT_COUNT(events); i++)
        events[i] = kernel("add", "x", 0, i, 1);
    write_scratch("many.json", trace_of(events));
    assert_string_equal(invoke("report many.json --html /dev/full").err,
                        "weft: /dev/full: cannot write: No space left on device\n");

    struct rlimit before; /* The page's head fits in this limit, but its events do not. */
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192, before.rlim_max}), 0);
    outcome result = invoke("report many.json --html many.html");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_string_equal(result.err, "weft: many.html: cannot write: File too large\n");
    assert_false(scratch_exists("many.html"));
}

static void a_private_page_stays_private(void **state) {
    (void)state;
    write_scratch("two.json", two_plans());
    write_scratch("private.html", "");
    assert_int_equal(chmod(scratch_path("private.html"), 0600), 0);
    succeed("report two.json --html private.html");
    struct stat info;
    assert_int_equal(stat(scratch_path("private.html"), &info), 0);
    assert_int_equal(info.st_mode & 0777, 0600);
}

static void warns_of_events_out_of_order(void **state) {
    (void)state;
    write_scratch("mixed.json",
                  trace_of((const char *[]){inputs(0, 1, 1, "prefill"), inputs(0, 9, 2, "decode"),
                                            kernel("add", "x", 0, 2, 1), NULL}));
    assert_contains(invoke("report mixed.json").err, "out of order");
}

static void equal_plans_share_a_row(void **state) {
    (void)state;
    succeed("bench bare --prompt-tokens 8 --new-tokens 2 --repeats 3 --cp 2 --device reference "
            "--trace bench.json");
    const char *json = succeed("report bench.json --json");
    assert_string_equal(json_at(json, "plans/0/repeats"), "3");
    assert_string_equal(json_at(json, "plans/0/ranks/1/runs"), "4");
    assert_string_equal(json_at(json, "plans/1/runs"), "12");
    assert_contains(succeed("report bench.json"), "Plan 1 and 3 like it: prefill [1,8]");

    write_scratch("alike.json", trace_of((const char *[]){
                                    inputs(0, 1, 1, "graph"), kernel("add", "x", 0, 2, 1),
                                    inputs(0, 3, 2, "graph"), kernel("mul", "x", 0, 4, 1),
                                    inputs(0, 5, 3, "graph"), kernel("add", "x", 0, 6, 2), NULL}));
    json = succeed("report alike.json --json");
    assert_string_equal(json_at(json, "plans/0/operators/0/time_ns"), "3000");
    assert_string_equal(json_at(json, "plans/0/layers/0/calls"), "2");
    assert_string_equal(json_at(json, "plans/1/plan"), "2");
    assert_string_equal(json_at(json, "plans/1/repeats"), "0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accounts_for_each_plan_apart),
        cmocka_unit_test(tells_prefill_from_decode),
        cmocka_unit_test(tells_gradients_from_updates),
        cmocka_unit_test(reports_on_failed_jobs),
        cmocka_unit_test(stays_short_for_a_large_job),
        cmocka_unit_test(names_stay_text),
        cmocka_unit_test(the_page_holds_everything),
        cmocka_unit_test(reads_a_cut_file_as_far_as_it_goes),
        cmocka_unit_test(warns_of_events_that_it_lacks_or_skips),
        cmocka_unit_test(reads_what_other_tools_saved),
        cmocka_unit_test(refuses_what_is_no_trace),
        cmocka_unit_test(a_full_disk_is_blamed_on_the_page),
        cmocka_unit_test(a_private_page_stays_private),
        cmocka_unit_test(warns_of_events_out_of_order),
        cmocka_unit_test(equal_plans_share_a_row),
    };
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
