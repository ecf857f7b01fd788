/* The pitfalls of context parallelism in every mode, and what happens when a mode fails. */
#include "graph/type.h"
#include "passes/pass.h"
#include "tests/support/op_case.h"
#include "tests/support/trace_reader.h"

#include <math.h>
#include <string.h>

#define OPERANDS(shape) "q: f32" shape " grad; k: f32" shape " grad; v: f32" shape " grad;"
#define WINDOW(left)                                                                              \
    {"p4 window " #left,                                                                          \
     OPERANDS("[1,S=64,2,16]") "o = attention(q=q, k=k, v=v, causal=true, window=[" #left ",0])", \
     .ranks = 4, .cp_mode = "all"}

static const op_case cases[] = {
    {"p3 a sink counts once",
     OPERANDS(
         "[1,S=16,2,16]") "s: f32[2] = -2,3 grad;"
                          "o = attention(q=q, k=k, v=v, sink=s, softmax=learnable, causal=true)",
     .ranks = 4, .cp_mode = "all"},
    WINDOW(1),
    WINDOW(5),
    WINDOW(16),
    WINDOW(17),
    WINDOW(100),
    {"one tensor is query, key and value",
     "x: f32[1,S=21,2,16] grad; o = attention(q=x, k=x, v=x, causal=true)", .ranks = 4,
     .cp_mode = "all"},
    {"only the keys want a gradient, and the values are whole",
     "q: f32[1,S=21,2,16]; k: f32[1,S=21,2,16] grad; v: f32[1,21,2,16];"
     "o = attention(q=q, k=k, v=v, causal=true)",
     .ranks = 4, .cp_mode = "all"},
    {"whole values get a whole gradient",
     "q: f32[1,S=21,2,16]; k: f32[1,S=21,2,16] grad; v: f32[1,21,2,16] grad;"
     "o = attention(q=q, k=k, v=v, causal=true)",
     .ranks = 2, .cp_mode = "all"},
    {"the batch is what is shared out",
     OPERANDS("[B=5,7,2,16]") "o = attention(q=q, k=k, v=v, causal=true)", .ranks = 2,
     .cp_mode = "all"},
};

enum { DOCUMENTS = 4, ROWS = 37, ROW_FLOATS = 2 * 16 };
static const int lengths[DOCUMENTS] = {9, 8, 1, 12}, starts[DOCUMENTS + 1] = {0, 11, 19, 22, ROWS};
static const char *const packed_inputs[] = {"q", "k", "v", "grad.o"};
static const char *const packed_outputs[] = {"o", "grad.q", "grad.k", "grad.v"};

static float *rows_of(const tensor_list *list, const char *name, int first) {
    return (float *)tensor_list_get(list, name)->data + (ptrdiff_t)first * ROW_FLOATS;
}

/* Runs one document alone, and writes its results into its rows of `expected`. */
static void run_document(const sketch *packed, int document, const tensor_list *expected) {
    int length = lengths[document], start = starts[document];
    size_t bytes = (size_t)length * ROW_FLOATS * sizeof(float);
    sketch alone;
    tensor_list got;
    sketch_parse(text_of(OPERANDS("[1,%d,2,16]") "o = attention(q=q, k=k, v=v, causal=true)",
                         length, length, length),
                 &alone);
    for (size_t i = 0; i < WEFT_COUNT(packed_inputs); i++)
        memcpy(rows_of(&alone.inputs, packed_inputs[i], 0),
               rows_of(&packed->inputs, packed_inputs[i], start), bytes);
    assert_ok(sketch_run_plainly(&alone, &got));
    for (size_t i = 0; i < WEFT_COUNT(packed_outputs); i++)
        memcpy(rows_of(expected, packed_outputs[i], start), rows_of(&got, packed_outputs[i], 0),
               bytes);
    sketch_release(&alone);
}

static bool is_padding(int row) {
    int document = 0;
    while (starts[document + 1] <= row)
        document++;
    return row >= starts[document] + lengths[document];
}

static void p2_packed_documents_equal_their_own_runs(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    sketch s;
    tensor_list expected, got;
    sketch_parse(OPERANDS("[T=37,2,16]") "cu: i32[5] = 0,9,17,18,30; at: i32[5] = 0,11,19,22,36;"
                                         "o = attention(q=q, k=k, v=v, causal=true, layout=thd, "
                                         "cu_seqlens_q=cu, cu_seqlens_q_padded=at)",
                 &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (size_t i = 0; i < WEFT_COUNT(packed_inputs); i++)
        for (int at = 0; at < ROWS * ROW_FLOATS; at++) {
            rows_of(&expected, packed_outputs[i], 0)[at] = 0;
            if (is_padding(at / ROW_FLOATS))
                rows_of(&s.inputs, packed_inputs[i], 0)[at] = NAN;
        }
    for (int document = 0; document < DOCUMENTS; document++)
        run_document(&s, document, &expected);
    for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
        weft_context_options options = {
            .ranks = 2, .cp_mode = weft_cp_mode_names[mode], .strict = true};
        assert_ok(sketch_run(&s, options, &got));
        assert_outputs_match(&s, &got, &expected, false);
        for (size_t i = 0; i < WEFT_COUNT(packed_outputs); i++)
            for (int at = 0; at < ROWS * ROW_FLOATS; at++)
                require(!is_padding(at / ROW_FLOATS) ||
                        rows_of(&got, packed_outputs[i], 0)[at] == 0);
    }
    sketch_release(&s);
}

static void count_warning(void *user, weft_log_level level, const char *message) {
    *(int *)user += level == WEFT_LOG_WARNING && strstr(message, "rolled back to all-gather");
}

static void a_mode_that_fails_falls_back_to_all_gather(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    static const char *const faults[] = {"rewrite", "kernel", "values"};
    sketch s;
    tensor_list expected, got;
    sketch_parse(OPERANDS("[1,S=21,2,16]") "o = attention(q=q, k=k, v=v, causal=true)", &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (size_t i = 0; i < WEFT_COUNT(faults); i++) {
        int warnings = 0;
        sketch_plan p;
        weft_context_options options = {.ranks = 2,
                                        .cp_mode = "ring",
                                        .verify_passes = true,
                                        .trace = true,
                                        .log = count_warning,
                                        .user = &warnings};
        setenv("WEFT_FAULT", text_of("%s:context-parallel", faults[i]), 1);
        assert_ok(sketch_compile(&s, options, &p));
        assert_ok(sketch_execute(&s, &p, &got));
        assert_outputs_match(&s, &got, &expected, false);
        assert_int_equal(warnings, 1);
        assert_contains(trace_list(p.context, "pass", 0, "status"), "context-parallel:rolled_back");
        assert_null(strstr(trace_list(p.context, "comm", 0, NULL), "send_recv"));
        sketch_plan_release(&p);
        options.strict = true;
        assert_error(sketch_run(&s, options, &got), WEFT_E_COMPILE, "allows no fallback");
    }
    unsetenv("WEFT_FAULT");
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(p2_packed_documents_equal_their_own_runs),
        cmocka_unit_test(a_mode_that_fails_falls_back_to_all_gather),
    };
    return RUN_TABLE(cases, behaves_as_specified) + cmocka_run_group_tests(tests, NULL, NULL);
}
