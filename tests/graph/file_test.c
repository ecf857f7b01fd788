/* The graph file, the dumps and the builder's errors. */
#include "tests/support/sketch.h"

#include <string.h>

typedef struct bad_file {
    const char *name;
    const char *json; /* With ' for ". */
    const char *message;
} bad_file;

#define FILE_OF(inputs, nodes, outputs) \
    "{'format':'weft-graph/1','inputs':[" inputs "],'nodes':[" nodes "],'outputs':[" outputs "]}"
#define X "{'name':'x','dtype':'f32','shape':['S',4]}"
#define NODE(fields) FILE_OF(X, "{" fields "}", "'y'")
#define GLU "'op':'glu','inputs':{'x':'x'},'outputs':{'y':'y'}"

static const bad_file cases[] = {
    {"not JSON", "{'format':", "not valid JSON at line 1"},
    {"a later format", "{'format':'weft-graph/2','more':1}", "\"format\" is \"weft-graph/2\""},
    {"no nodes", "{'format':'weft-graph/1','inputs':[],'outputs':[]}", "\"nodes\" is missing"},
    {"a misspelt field", NODE(GLU ",'atrs':{}"), "nodes[0]: unknown field \"atrs\""},
    {"a zero byte, which would cut a name", FILE_OF(X, "", "'x\\u0000y'"), "may not hold \\u0000"},
    {"a repeated field", NODE(GLU ",'op':'add'"), "duplicate"},
    {"an unknown dtype", FILE_OF("{'name':'x','dtype':'f64','shape':[]}", "", ""),
     "inputs[0]: \"dtype\": unknown dtype \"f64\""},
    {"a negative size", FILE_OF("{'name':'x','dtype':'f32','shape':[-2]}", "", ""),
     "\"shape\": entry 0 is negative"},
    {"a wildcard in an input", FILE_OF("{'name':'x','dtype':'f32','shape':[-1]}", "", ""),
     "axis 0 has the size -1"},
    {"a fractional size", FILE_OF("{'name':'x','dtype':'f32','shape':[2.5]}", "", ""),
     "must be an integer"},
    {"too many axes", FILE_OF("{'name':'x','dtype':'f32','shape':[1,1,1,1,1,1,1,1,1]}", "", ""),
     "at most 8 axes"},
    {"a reserved name", FILE_OF("{'name':'grad.x','dtype':'f32','shape':[]}", "", ""), "reserved"},
    {"a name defined twice", FILE_OF(X "," X, "", ""), "inputs[1]: value \"x\" is defined twice"},
    {"an unknown operator", NODE("'op':'conv','outputs':{}"), "unknown operator \"conv\""},
    {"an operator of the passes", NODE("'op':'all_gather','inputs':{'x':'x'},'outputs':{'y':'y'}"),
     "unknown operator"},
    {"an unknown port", NODE("'op':'glu','inputs':{'z':'x'},'outputs':{'y':'y'}"),
     "unknown input port \"z\""},
    {"an unknown result", NODE("'op':'glu','inputs':{'x':'x'},'outputs':{'z':'y'}"),
     "unknown output port \"z\""},
    {"a missing port", NODE("'op':'add','inputs':{'a':'x'},'outputs':{'y':'y'}"),
     "input \"b\" is missing"},
    {"use before definition", NODE("'op':'glu','inputs':{'x':'y'},'outputs':{'y':'y'}"),
     "no value \"y\""},
    {"an unknown attribute", NODE(GLU ",'attrs':{'beta':1}"), "unknown attribute \"beta\""},
    {"a wrong kind of attribute", NODE(GLU ",'attrs':{'interleaved':1}"), "must be true or false"},
    {"an unknown choice", NODE(GLU ",'attrs':{'activation':'tanh'}"), "must be \"silu\" or"},
    {"a missing attribute", NODE("'op':'cast','inputs':{'x':'x'},'outputs':{'y':'y'}"),
     "attribute \"dtype\" is missing"},
    {"an unknown output", FILE_OF(X, "", "'y'"), "outputs[0]: no value \"y\""},
    {"an output twice", FILE_OF(X, "", "'x','x'"), "output \"x\" is defined twice"},
    {"an unknown sequence dim",
     "{'format':'weft-graph/1','inputs':[" X "],'sequence_dims':['T'],'nodes':[],'outputs':[]}",
     "no shape has a dim \"T\""},
};

static void is_refused(void **state) {
    const bad_file *row = *state;
    char *json = (char *)text_of("%s", row->json);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    weft_graph *graph = NULL;
    weft_status status = weft_graph_load(write_scratch("bad.json", json), &graph);
    assert_null(graph);
    assert_contains(weft_status_message(status), "bad.json: ");
    assert_contains(weft_status_message(status), row->message);
    weft_status_free(status);
}

static const char *dump_of(const weft_graph *graph, weft_dump_format format) {
    char *text = NULL;
    assert_ok(weft_graph_dump(graph, format, &text));
    const char *kept = text_of("%s", text);
    weft_free(text);
    return kept;
}

static void a_written_graph_reads_back(void **state) {
    (void)state;
    sketch s;
    tensor_list expected, got;
    sketch_parse(
        "x: f32[1,S=5,8]; w: param f32[8,8] as bf16; c: state f32[2,2,4,4] split 2; table: "
        "i32[1,2] = 1,0;"
        "at: i32[1,S=5] = 0,1,2,3,4; p = linear(x=x, w=w); q = reshape(x=p, shape=[1,S,-1,4]);"
        "o,lse = attention(q=q, k=q, v=q, causal=true, window=[2,0], scale=0.1234567890123);"
        "h = cast(x=o, dtype=f16); g = glu(x=h, activation=gelu); c2 = cache_append(cache=c, x=q, "
        "page_table=table, positions=at)",
        &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_ok(weft_graph_save(s.graph, scratch_path("first.json")));
    weft_graph_destroy(s.graph);
    assert_ok(weft_graph_load(scratch_path("first.json"), &s.graph));
    assert_ok(weft_graph_save(s.graph, scratch_path("second.json")));
    assert_string_equal(read_whole(scratch_path("first.json")),
                        read_whole(scratch_path("second.json")));
    assert_contains(dump_of(s.graph, WEFT_DUMP_TEXT), "parameter w: f32[8,8] as bf16\n");
    bool sequence = false;
    assert_string_equal(weft_graph_dim_name(s.graph, 0, &sequence), "S");
    assert_true(sequence);
    assert_ok(sketch_run_plainly(&s, &got));
    assert_int_equal(got.count, expected.count);
    assert_outputs_identical(&got, &expected);
    sketch_release(&s);
}

static void dumps_show_nodes_and_escape_names(void **state) {
    (void)state;
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    weft_value x =
        weft_graph_input(graph, "x", WEFT_F32, (int64_t[]){weft_graph_dim(graph, "S", true), 4}, 2);
    weft_graph_label(graph, "a \"gate\"");
    weft_graph_output(graph, "y",
                      WEFT_APPLY(graph, "glu", WEFT_IN("x", x), WEFT_FLAG("interleaved", true)));
    assert_string_equal(
        dump_of(graph, WEFT_DUMP_TEXT),
        "input x: f32[S,4]\ny = glu(x=x) interleaved=true  # a \"gate\"\noutput y = y\n");
    assert_contains(dump_of(graph, WEFT_DUMP_DOT),
                    "n0 [label=\"glu\\na \\\"gate\\\"\\ny\"];\n  v1 -> n0");
    weft_graph_destroy(graph);
}

static void a_builder_keeps_its_first_error(void **state) {
    (void)state;
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    weft_graph_label(graph, "layers.3");
    weft_value bad = WEFT_APPLY(graph, "glu", WEFT_IN("x", 41));
    assert_int_equal(bad, WEFT_NO_VALUE);
    weft_graph_output(
        graph, "y", weft_graph_result(graph, WEFT_APPLY(graph, "nothing", WEFT_IN("x", bad)), "y"));
    assert_error(weft_graph_check(graph), WEFT_E_INVALID,
                 "layers.3: glu: input \"x\": 41 is not a value");
    assert_error(weft_graph_save(graph, scratch_path("never.json")), WEFT_E_INVALID,
                 "41 is not a value");
    weft_graph_destroy(graph);
}

static void an_old_version_of_state_cannot_be_read(void **state) {
    (void)state;
    sketch s;
    sketch_parse("c: state f32[1,1,4,4]; x: f32[1,1,1,4]; t: i32[1,1] = 0;"
                 "c2 = cache_append(cache=c, x=x, page_table=t, positions=t);"
                 "o = paged_attention(q=x, k=c, v=c2, page_table=t, positions=t)",
                 &s);
    assert_error(weft_graph_check(s.graph), WEFT_E_INVALID,
                 "input \"k\" is a version of a state that has since been updated");
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_written_graph_reads_back),
        cmocka_unit_test(dumps_show_nodes_and_escape_names),
        cmocka_unit_test(a_builder_keeps_its_first_error),
        cmocka_unit_test(an_old_version_of_state_cannot_be_read),
    };
    return RUN_TABLE(cases, is_refused) + cmocka_run_group_tests(tests, NULL, NULL);
}
